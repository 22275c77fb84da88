"""One manifest out of a file and those that it includes."""

import filecmp
import os
from collections.abc import Iterable, Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

from registry._bundle import BUILTIN_MANIFEST, chosen_manifest, file_of, is_in_package
from registry._errors import ManifestError, suggest, suggester
from registry._manifest import lockfile, schema
from registry._manifest.document import Document
from registry._manifest.lockfile import Lock, LockedTarget, lock_path
from registry._manifest.validate import plain, validate
from registry._model import (
    Manifest,
    Patch,
    Profile,
    Settings,
    Target,
    ambiguity,
    is_dotted,
    meanings,
)
from registry._patterns import is_pattern

MAX_INCLUDE_DEPTH = 32


def load(manifest: str | os.PathLike[str] | None) -> Manifest:
    """Read and check a manifest. All of its problems are raised as one ManifestError."""
    chosen = chosen_manifest(manifest)
    merger = _Merger()
    top = merger.read(file_of(chosen), (), has_neighbours=not is_in_package(chosen))
    merger.resolve_references()
    problems = [p for file in merger.files.values() for p in sorted(set(file.document.problems))]
    if problems or merger.unreadable:
        raise ManifestError("\n".join([*map(str, problems), *merger.unreadable]))
    return Manifest(
        top.path,
        merger.options,
        merger.profiles,
        merger.patches,
        tuple(dict.fromkeys(merger.folders)),
        top.package,
        merger.packages,
        merger.overrides,
    )


def _has_bundled_lock(file: str) -> bool:
    """That lock, or a clone's copy, is of one release, and its patches fit all in their ranges."""
    lock = lock_path(file)
    return os.path.isfile(lock) and filecmp.cmp(lock, lock_path(BUILTIN_MANIFEST), shallow=False)


class _File(NamedTuple):
    document: Document
    path: str  # real
    package: str | None  # its `name`, or that of the manifest that it is a part of
    reaches: set[str]  # that package, and those that it includes
    has_neighbours: bool  # whether replacement modules may lie beside it

    def long(self, name: str) -> str:
        return f"{self.package}/{name}" if self.package and "/" not in name else name


class _Reference(NamedTuple):
    """A list of names, such as a profile's `extends`, that is resolved once all files are read."""

    file: _File
    path: tuple[str, str, str]  # section, name as written, key
    owner: str  # the long name
    names: list[str]


class _Merger:
    def __init__(self) -> None:
        self.options: dict[str, Any] = {}
        self.profiles: dict[str, Profile] = {}
        self.patches: dict[str, Patch] = {}
        self.packages: dict[str, Settings] = {}
        self.overrides: dict[str, dict[str, Any]] = {}
        self.folders: list[str] = []
        self.files: dict[str, _File] = {}
        self.unreadable: list[str] = []
        self._complete = True  # false once an include is lost, whose names others may use
        self._references: list[_Reference] = []
        self._locked: dict[str, LockedTarget] = {}
        self._suggest = suggester()

    def read(
        self,
        name: str,
        including: tuple[str, ...],
        has_neighbours: bool,
        part_of: str | None = None,
    ) -> _File:
        real, document = os.path.realpath(name), Document(name)
        model, broken = validate(document)
        package = model.name or part_of
        file = self.files[real] = _File(document, real, package, set(), has_neighbours)
        self._complete &= not any(path in (("patches",), ("profiles",)) for path in broken)
        self._complete &= not any(path[0] in ("include", "name") for path in broken)
        if has_neighbours and real != BUILTIN_MANIFEST:
            self.folders += (os.path.dirname(real), os.path.realpath(os.path.dirname(name)))
        if not _has_bundled_lock(real):
            self._locked = {**(lockfile.read(lock_path(real)) or Lock()).targets, **self._locked}
        outside = set(self.profiles)
        file.reaches.update([package] if package else ())
        for index, included in enumerate(model.include):
            self._include(file, index, included, (*including, real))
        self.options.update(model.options)
        for other in file.reaches:
            settings = self.packages.get(other, Settings())
            self.packages[other] = settings.updated(model.options, is_own=other == package)
        for key, patch in model.patches.items():
            self._add_patch(file, key, patch, model.tested_up_to, ("patches", key) in broken)
        for key, profile in model.profiles.items():
            # A file may redefine a profile that it includes. Two unrelated files may not.
            if (long := file.long(key)) in outside:
                text = f"profile {long!r} is already defined at {self.profiles[long].where}."
                document.complain(("profiles", key), text)
            self._add_profile(file, key, profile)
        return file

    def _include(self, file: _File, index: int, name: str, chain: tuple[str, ...]) -> None:
        folder = os.path.dirname(file.document.file)
        is_part = name != "builtin" and not is_in_package(name, folder)
        try:
            path = file_of(name, folder)
            if not os.path.isfile(path):
                near = suggest(name, ["builtin", *os.listdir(folder or ".")])
                raise ManifestError(f"there is no file {path} to include.{near}")
            if (real := os.path.realpath(path)) in chain:
                steps = (self.files[s].document.file for s in (*chain[chain.index(real) :], real))
                raise ManifestError(f"the includes form a cycle: {' -> '.join(steps)}.")
            if len(chain) >= MAX_INCLUDE_DEPTH:
                text = f"includes are nested over the limit of {MAX_INCLUDE_DEPTH} files."
                raise ManifestError(text)
        except ManifestError as problem:
            file.document.complain(("include", index), str(problem))
            self._complete = False
            return
        try:
            part_of = file.package if is_part else None
            known = self.files.get(real)
            included = known or self.read(path, chain, is_part and file.has_neighbours, part_of)
            file.reaches.update(included.reaches)
        except ManifestError as error:
            self.unreadable.append(str(error))
            self._complete = False

    def _add_profile(self, file: _File, key: str, model: schema.Profile) -> None:
        name = file.long(key)
        for field in ("extends", "conflicts", "patches"):
            path = ("profiles", key, field)
            self._references.append(_Reference(file, path, name, getattr(model, field)))
        self.profiles[name] = Profile(
            name,
            model.description,
            options=model.options,
            file=file.path,
            where=file.document.where("profiles", key),
            package=file.package,
            reaches=frozenset(file.reaches),
        )

    def _add_patch(
        self, file: _File, key: str, model: schema.Patch, tested: Mapping[str, str], broken: bool
    ) -> None:
        document, path, name = file.document, ("patches", key), file.long(key)
        fields = {field: getattr(model, field) for field in model.model_fields_set - {"targets"}}
        if "when" in fields:
            fields["when"] = plain(model.when)
        if "env" in fields:
            defaults = {k: v["default"] for k, v in model.env.items() if isinstance(v, dict)}
            fields.update(env=model.env | defaults, env_defaults=tuple(defaults))
        lists = ("after", "before_import", "after_import")
        fields |= {key: tuple(fields[key]) for key in lists if key in fields}
        overridden = None if model.targets else self._overridden(file, key)
        package, slash, _ = key.partition("/")
        if slash and not (model.targets or model.env or package in self.packages):
            overridden = key  # of a package that is not included, and may apply it later
        if "after" in fields and (not overridden or overridden in self.patches):
            self._references.append(
                _Reference(file, (*path, "after"), overridden or name, model.after)
            )
        if overridden:
            if known := self.patches.get(overridden):
                self.patches[overridden] = known._replace(**fields)
            if "/" in overridden:
                self.overrides.setdefault(overridden, {}).update(fields)
            return
        if known := self.patches.get(name):
            text = f"patch {name!r} is already defined at {known.where}. Give this one another id,"
            document.complain(path, f"{text} or leave out `targets` to override that one.")
        elif not (model.targets or model.env or broken) and self._complete:
            text = f"patch {key!r} has no targets, and there is no included patch to override."
            document.complain(path, text + self._suggest(key, self.patches))
        targets = tuple(self._target(document, key, *entry) for entry in model.targets.items())
        self.patches[name] = Patch(name, targets, **fields)._replace(
            package=file.package, tested_up_to=tested, file=file.path, where=document.where(*path)
        )

    def _overridden(self, file: _File, key: str) -> str | None:
        """The patch that an entry without targets changes, if there is one."""
        found = meanings(key, self.patches, file.package)
        found = [n for n in found if n == key or self.patches[n].package in file.reaches]
        if len(found) > 1:
            file.document.complain(("patches", key), ambiguity(key, found))
        return found[0] if found else None

    def _target(self, document: Document, patch: str, path: str, model: schema.Target) -> Target:
        key = ("patches", patch, "targets", path)
        (action,) = model.actions
        if action == "module" and not is_dotted(path):
            document.complain(key, f"patch {patch!r}: {path!r} is not the name of a module.")
        elif action != "module" and "." not in path:
            text = f"patch {patch!r}: {path!r} names no attribute. Write it as pkg.mod.{path},"
            document.complain(key, f"{text} or use `module:` to replace a module.")
        if model.create and (is_pattern(path) or model.like):
            text = f"patch {patch!r}: a pattern or `like` matches what exists, and cannot `create`."
            document.complain(key, text)
        edits = tuple((edit.find, edit.with_ or "", edit.count) for edit in model.edit)
        locked = lockfile.entry_of(self._locked, path, model.like or None) or LockedTarget(
            "unknown"
        )
        return Target(
            path,
            action,
            edits or getattr(model, action),
            model.create,
            model.force,
            model.optional,
            model.aliases,
            plain(model.when),
            document.where(*key),
            None if edits else locked.signature,  # an edit that still fits takes any parameters
            like=model.like or None,
            locked_reference=locked.reference,
            tested_references=tuple(model.tested_references),
            variants={one: name for name, digests in model.variants.items() for one in digests},
            compare=model.compare.model_dump(exclude_unset=True) if model.compare else None,
            using=model.using,
        )

    def resolve_references(self) -> None:
        if self._complete:
            for reference in self._references:
                section, _, key = reference.path
                names = tuple(self._resolve(reference))
                owners: Any = getattr(self, section)
                owners[reference.owner] = owners[reference.owner]._replace(**{key: names})
        self._refuse_cycle("extends", {n: profile.extends for n, profile in self.profiles.items()})
        self._refuse_cycle("after", {n: p.after for n, p in self.patches.items() if p.after})

    def _resolve(self, reference: _Reference) -> Iterator[str]:
        file, (_, owner, key), _, names = reference
        kind = "profile" if key in ("extends", "conflicts") else "patch"
        known = self.profiles if kind == "profile" else self.patches
        for index, name in enumerate(names):
            found = meanings(name, known, file.package)
            if len(found) == 1:
                yield found[0]
            elif found:
                file.document.complain((*reference.path, index), ambiguity(name, found))
            else:
                text = f"`{key}` of {owner!r} names the unknown {kind} {name!r}."
                file.document.complain((*reference.path, index), text + self._suggest(name, known))

    def _refuse_cycle(self, key: str, graph: Mapping[str, Iterable[str]]) -> None:
        try:
            TopologicalSorter(graph).prepare()
        except CycleError as error:
            cycle = error.args[1][::-1]
            first = next(
                r for r in reversed(self._references) if (r.owner, r.path[2]) == (cycle[0], key)
            )
            first.file.document.complain(
                first.path, f"`{key}` forms a cycle: {' -> '.join(cycle)}."
            )
