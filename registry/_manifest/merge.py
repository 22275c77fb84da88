"""One manifest out of a file and those that it includes."""

import filecmp
import os
from collections.abc import Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any

from registry._bundle import BUILTIN_MANIFEST, find_manifest
from registry._errors import ManifestError, suggest, suggester
from registry._manifest import schema
from registry._manifest.document import Document
from registry._manifest.lockfile import lock_path, locked_signatures
from registry._manifest.validate import plain, validate
from registry._model import Manifest, Patch, Profile, Target, is_dotted

MAX_INCLUDE_DEPTH = 32


def load(manifest: str | os.PathLike[str] | None) -> Manifest:
    """Read and check a manifest. All of its problems are raised as one ManifestError."""
    file = find_manifest(manifest)
    merger = _Merger()
    merger.read(file, ())
    merger.check_references()
    problems = [p for document in merger.documents.values() for p in sorted(set(document.problems))]
    if problems or merger.unreadable:
        raise ManifestError("\n".join([*map(str, problems), *merger.unreadable]))
    folders = tuple(dict.fromkeys(merger.folders))
    return Manifest(
        os.path.realpath(file), merger.options, merger.profiles, merger.patches, folders
    )


def _has_bundled_lock(file: str) -> bool:
    """That lock, or a clone's copy, is of one release, and its patches fit all in their ranges."""
    lock = lock_path(file)
    return os.path.isfile(lock) and filecmp.cmp(lock, lock_path(BUILTIN_MANIFEST), shallow=False)


class _Merger:
    def __init__(self) -> None:
        self.options: dict[str, Any] = {}
        self.profiles: dict[str, Profile] = {}
        self.patches: dict[str, Patch] = {}
        self.folders: list[str] = []
        self.documents: dict[str, Document] = {}
        self.unreadable: list[str] = []
        self._complete = True  # false once an include is lost, whose names others may use
        self._references: list[tuple[Document, str, str, str, list[str]]] = []
        self._signatures: dict[str, str] = {}
        self._suggest = suggester()

    def read(self, file: str, including: tuple[str, ...]) -> None:
        real = os.path.realpath(file)
        document = self.documents[real] = Document(file)
        model, broken = validate(document)
        self._complete &= not any(path in (("patches",), ("profiles",)) for path in broken)
        self._complete &= not any(path[0] == "include" for path in broken)
        if real != BUILTIN_MANIFEST:
            self.folders += (os.path.dirname(real), os.path.realpath(os.path.dirname(file)))
        if not _has_bundled_lock(real):
            self._signatures = locked_signatures(real) | self._signatures
        outside = set(self.profiles)
        for index, included in enumerate(model.include):
            self._include(document, index, included, (*including, real))
        self.options.update(model.options)
        for name, patch in model.patches.items():
            self._add_patch(document, real, name, patch, broken=("patches", name) in broken)
            if model.tested_up_to and self.patches[name].file == real:
                self.patches[name] = self.patches[name]._replace(tested_up_to=model.tested_up_to)
        for name, profile in model.profiles.items():
            # A file may redefine a profile that it includes. Two unrelated files may not.
            if name in outside:
                text = f"profile {name!r} is already defined at {self.profiles[name].where}."
                document.complain(("profiles", name), text)
            lists = {key: getattr(profile, key) for key in ("extends", "conflicts", "patches")}
            self._references += ((document, "profiles", name, *entry) for entry in lists.items())
            self.profiles[name] = Profile(
                name,
                profile.description,
                options=profile.options,
                file=real,
                where=document.where("profiles", name),
                **{key: tuple(names) for key, names in lists.items()},
            )

    def _include(self, document: Document, index: int, name: str, chain: tuple[str, ...]) -> None:
        folder = os.path.dirname(document.file)
        file = os.path.join(folder, os.path.expanduser(name))
        file = BUILTIN_MANIFEST if name == "builtin" else file
        if not os.path.isfile(file):
            near = suggest(name, ["builtin", *os.listdir(folder or ".")])
            problem = f"there is no file {file} to include.{near}"
        elif (real := os.path.realpath(file)) in chain:
            files = (self.documents[step].file for step in (*chain[chain.index(real) :], real))
            problem = f"the includes form a cycle: {' -> '.join(files)}."
        elif len(chain) >= MAX_INCLUDE_DEPTH:
            problem = f"includes are nested over the limit of {MAX_INCLUDE_DEPTH} files."
        else:
            try:
                if real not in self.documents:
                    self.read(file, chain)
            except ManifestError as error:
                self.unreadable.append(str(error))
                self._complete = False
            return
        document.complain(("include", index), problem)
        self._complete = False

    def _add_patch(
        self, document: Document, file: str, name: str, model: schema.Patch, *, broken: bool
    ) -> None:
        path = ("patches", name)
        fields = {key: getattr(model, key) for key in model.model_fields_set - {"targets"}}
        if "when" in fields:
            fields["when"] = plain(model.when)
        if "after" in fields:
            fields["after"] = tuple(model.after)
            self._references.append((document, *path, "after", model.after))
        known = self.patches.get(name)
        if known and not model.targets:
            self.patches[name] = known._replace(**fields)
            return
        if known:
            text = f"patch {name!r} is already defined at {known.where}. Give this one another id,"
            document.complain(path, f"{text} or leave out `targets` to override that one.")
        elif not (model.targets or model.env or broken) and self._complete:
            text = f"patch {name!r} has no targets, and there is no included patch to override."
            document.complain(path, text + self._suggest(name, self.patches))
        targets = tuple(self._target(document, name, *entry) for entry in model.targets.items())
        self.patches[name] = Patch(name, targets, file=file, where=document.where(*path), **fields)

    def _target(self, document: Document, patch: str, path: str, model: schema.Target) -> Target:
        key = ("patches", patch, "targets", path)
        (action,) = model.actions
        if action == "module" and not is_dotted(path):
            document.complain(key, f"patch {patch!r}: {path!r} is not the name of a module.")
        elif action != "module" and "." not in path:
            text = f"patch {patch!r}: {path!r} names no attribute. Write it as pkg.mod.{path},"
            document.complain(key, f"{text} or use `module:` to replace a module.")
        return Target(
            path,
            action,
            getattr(model, action),
            model.create,
            model.force,
            model.optional,
            model.aliases,
            plain(model.when),
            document.where(*key),
            self._signatures.get(path),
        )

    def check_references(self) -> None:
        for document, section, name, key, names in self._references if self._complete else ():
            kind = "profile" if key in ("extends", "conflicts") else "patch"
            known = self.profiles if kind == "profile" else self.patches
            for index, other in enumerate(names):
                if other not in known:
                    text = f"`{key}` of {name!r} names the unknown {kind} {other!r}."
                    text += self._suggest(other, known)
                    document.complain((section, name, key, index), text)
        self._refuse_cycle("extends", {n: profile.extends for n, profile in self.profiles.items()})
        self._refuse_cycle("after", {n: p.after for n, p in self.patches.items() if p.after})

    def _refuse_cycle(self, key: str, graph: Mapping[str, Iterable[str]]) -> None:
        try:
            TopologicalSorter(graph).prepare()
        except CycleError as error:
            cycle = error.args[1][::-1]
            document, *path, _ = next(
                entry for entry in reversed(self._references) if entry[2:4] == (cycle[0], key)
            )
            document.complain(tuple(path), f"`{key}` forms a cycle: {' -> '.join(cycle)}.")
