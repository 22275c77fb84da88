"""From the calls of a whole source tree to one manifest."""

import re
from collections.abc import Iterator
from itertools import chain, count
from pathlib import Path
from typing import Any, NamedTuple

from registry._errors import PatchError
from registry._model import blocks
from registry._source.reader.finder import Finder
from registry._source.reader.reader import Reader, is_absent
from registry._source.reader.things import Module
from registry._source.syntax.parsing import parse
from registry._tools.migrate.calls import Call, CallCollector, Site
from registry._tools.migrate.guards import argument_defaults
from registry._tools.migrate.order import in_running_order


class Untranslated(NamedTuple):
    file: str
    line: int
    reason: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.reason}"


class Migration(NamedTuple):
    manifest: dict[str, Any]
    calls: int  # that were translated
    untranslated: list[Untranslated]


def migrate(path: Path) -> Migration:
    if not path.exists():
        raise PatchError(f"{path}: no such file or folder.")
    root = _import_root(path.resolve())
    defaults: dict[str, Any] = {}
    declared: dict[str, Any] = {}
    steps: list[tuple[Path, Call | Site]] = []
    untranslated: list[Untranslated] = []
    for file in _sources(path):
        source = file.read_bytes()
        if not re.search(rb"(?i)patch|adaptation|remove_wrappers|add_argument", source):
            continue
        inside = file.parent.resolve().relative_to(root).parts
        module = ".".join(inside if file.stem == "__init__" else (*inside, file.stem))
        calls = CallCollector(module, ".".join(inside), defaults)
        try:
            tree = parse(source)
            calls.read(tree)
            declared.update(argument_defaults(tree))
        except (SyntaxError, ValueError) as error:
            line = getattr(error, "lineno", None) or 1
            calls.untranslated.append((line, f"the file cannot be parsed: {error.args[0]}"))
        own: list[Call | Site] = [*calls.calls, *calls.sites]
        steps += ((file, step) for step in sorted(own, key=lambda step: step.line))
        untranslated += (Untranslated(str(file), *entry) for entry in calls.untranslated)
    found = in_running_order(steps)
    untranslated += _doubts(found)
    _create_missing_globals([call for _, call in found], reader_for(path))
    patches = _group(found)
    whens = (block for patch in patches.values() for block in blocks(patch.get("when")))
    used = {name for block in whens for name in block.get("options", ())}
    options = {name: value for name, value in sorted((defaults | declared).items()) if name in used}
    manifest = {"version": 1, **({"options": options} if options else {}), "patches": patches}
    translated = {(file, call.line) for file, call in found if not call.doubt}
    return Migration(manifest, len(translated), sorted(set(untranslated)))


def reader_for(path: Path) -> Reader:
    """Of the installed sources, and of the tree's own."""
    return Reader(Finder(first=[str(_import_root(path.resolve()))]))


def _doubts(found: list[tuple[Path, Call]]) -> Iterator[Untranslated]:
    first: dict[tuple[str, bool], tuple[Path, Call]] = {}
    for file, call in found:
        if call.doubt:
            text = f"{call.path} depends on {call.doubt}, so its patch is written disabled"
            yield Untranslated(str(file), call.line, text)
        elif "wrap" in call.target or "force" in call.target:
            where, other = first.setdefault((call.path, "wrap" in call.target), (file, call))
            if other.function != call.function and other.target != call.target:
                text = (
                    f"{call.path} is written after {where}:{other.line}, but either may run first"
                )
                yield Untranslated(str(file), call.line, text)


def _sources(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    files = (file for file in sorted(path.rglob("*.py")) if file.is_file())
    return [
        file
        for file in files
        if not any(p.startswith(".") or p == "site-packages" for p in file.relative_to(path).parts)
    ]


def _import_root(path: Path) -> Path:
    folder = path.parent if path.is_file() else path
    while (folder / "__init__.py").exists():
        folder = folder.parent
    return folder


def _create_missing_globals(calls: list[Call], reader: Reader) -> None:
    """MindSpeed creates these without a word. A manifest has to say so."""
    for call in calls:
        if "create" not in call.target and "[" not in call.path:
            owners = reader.resolve(call.path.rpartition(".")[0], module=True)
            in_module = all(isinstance(owner, Module) for owner in owners)
            if in_module and is_absent(reader.resolve(call.path)):
                call.target["create"] = True


def _group(found: list[tuple[Path, Call]]) -> dict[str, Any]:
    """A patch for each run of calls under one guard."""
    patches: dict[str, Any] = {}
    last: Any = None
    # A forced replacement goes after the others, whichever file registers it.
    for file, call in sorted(_merge_repeats(found), key=lambda pair: "force" in pair[1].target):
        run = (file, call.function, call.when, call.doubt, call.reason)
        if run != last or call.path in patches[next(reversed(patches))]["targets"]:
            stem = file.parent.name if file.stem == "__init__" else file.stem
            name = re.sub(r"[\W_]+", "-", stem).strip("-") or "patch"
            ids = chain([name], (f"{name}-{number}" for number in count(2)))
            patch_id = next(id_ for id_ in ids if id_ not in patches)
            reason = call.reason or f"Migrated from {file}:{call.line}."
            patch: dict[str, Any] = {"reason": reason}
            if call.doubt:
                patch = {"reason": f"{reason} It depends on {call.doubt}.", "enabled": False}
            patches[patch_id] = {
                **patch,
                **({"when": call.when} if call.when else {}),
                "targets": {},
            }
        last = run
        short = call.target["replace"] if list(call.target) == ["replace"] else call.target
        patches[next(reversed(patches))]["targets"][call.path] = short
    return patches


def _merge_repeats(found: list[tuple[Path, Call]]) -> list[tuple[Path, Call]]:
    """MindSpeed stacks a wrapper once, however many features register it."""
    merged: dict[object, tuple[Path, Call]] = {}
    for index, (file, call) in enumerate(found):
        key = (call.path, call.target["wrap"], call.doubt) if "wrap" in call.target else index
        if key in merged:
            file, first = merged[key]
            choices = first.when["any"] if list(first.when) == ["any"] else [first.when]
            when = first.when if call.when in choices else {"any": [*choices, call.when]}
            call = first._replace(when=when if first.when and call.when else {})
        merged[key] = file, call
    return list(merged.values())
