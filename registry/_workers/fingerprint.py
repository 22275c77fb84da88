"""What a process selected, described in a way that does not depend on what it has imported."""

import ast
import hashlib
import os
from collections.abc import Iterator, Sequence
from functools import partial
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from registry._model import Patch, Target, blocks, split_path
from registry._modules import find_spec
from registry._plan import versions
from registry._plan.options import UNSET, comparable, keyword_only
from registry._registration import name_of
from registry._transaction import Transaction
from registry._workers.state import can_travel


def describe_process(transactions: Sequence[Transaction]) -> dict[str, str]:
    """Facts by name, such as `package torch`: `2.7.1`."""
    facts: dict[str, str] = {}
    packages: set[str] = set()
    digests: dict[str, str] = {}
    order: dict[str, None] = {}
    for transaction in transactions:
        for decision in transaction._decisions:
            if decision.state != "pending":
                continue
            patch = decision.to_bind
            subject = f"patch {patch.id!r}"
            order[patch.id] = None
            facts[subject] = "failed" if transaction._failure else "selected"
            facts.update((f"{subject}, ${name}", value) for name, value in patch.env.items())
            for target in patch.targets:
                what = _describe_source(target, digests)
                facts[f"{subject}, target {target.path}"] = f"{target.action} {what}"
                for name in _parameters(target):
                    facts[f"{subject}, option {name}"] = _show(transaction._options.get(name))
                names = split_path(target.path)[0]
                packages |= {names[0], "-".join(names[:2])}
            packages.update(
                name for when in _conditions(patch) for name in when.get("packages", ())
            )
    for name in packages:
        if (found := versions.installed(name)) and found.version:
            facts[f"package {versions.canonical(name)}"] = found.version
    return facts | {"order": ", ".join(order)}


def option_names(patch: Patch) -> set[str]:
    """The options that a patch's conditions and wrappers read."""
    names = {name for target in patch.targets for name in _parameters(target)}
    for when in _conditions(patch):
        names.update(when.get("options", ()))
        if "call" in when:
            names |= _parameters(Target("", "wrap", when["call"]))
    return names


def _conditions(patch: Patch) -> Iterator[Any]:
    for when in (patch.when, *(target.when for target in patch.targets)):
        yield from blocks(when)


def _parameters(target: Target) -> set[str]:
    """A wrapper's keyword-only parameters. A named one is read, not imported."""
    if target.action != "wrap":
        return set()
    if not target.reference:
        return set(keyword_only(target.source))
    name = target.reference.rpartition(".")[2]
    texts = (file.read_bytes() for file in _files(target.reference) if file.suffix == ".py")
    return {
        parameter.arg
        for text in texts
        if f"def {name}".encode() in text
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.FunctionDef) and node.name == name
        for parameter in node.args.kwonlyargs
    }


def _describe_source(target: Target, digests: dict[str, str]) -> str:
    source = target.source
    if not (target.reference or callable(source)):
        return _show(source)
    if name := target.reference or name_of(source):
        files = _files(name)
        key = str(files[:1])
        if key not in digests:
            digests[key] = _digest(b"".join(file.read_bytes() for file in files))
        return f"{name} (source {digests[key]})"
    function = source.func if isinstance(source, partial) else source
    kind = function if hasattr(function, "__qualname__") else type(function)
    return f"{kind.__qualname__} (code {_digest(repr(_code(kind)).encode())})"


def _code(value: Any) -> Any:
    """What a function or class that has no importable name does, free of addresses and paths."""
    if isinstance(value, type):
        return [(name, _code(member)) for name, member in vars(value).items() if callable(member)]
    code = getattr(value, "__code__", value)
    if hasattr(code, "co_code"):
        return code.co_code, code.co_names, [_code(constant) for constant in code.co_consts]
    return sorted(map(repr, value)) if isinstance(value, frozenset) else _show(value)


def _files(reference: str) -> list[Path]:
    """The file of the deepest module on a dotted name. For a package, which re-exports: all."""
    top, *rest = reference.split(".")
    if reference.startswith("registry.patches."):  # its folder is known only to itself
        from registry import patches

        spec = PathFinder.find_spec(rest[1], list(patches.__path__))
    else:
        spec = None if top == "__main__" else find_spec(top)
        for name in rest:
            folders = list(spec.submodule_search_locations or ()) if spec else []
            deeper = PathFinder.find_spec(name, folders)
            if deeper is None:
                break
            spec = deeper
    if spec is None or not os.path.isfile(spec.origin or ""):
        return []
    file = Path(spec.origin or "")
    return sorted(file.parent.rglob("[!.]*.py")) if file.name == "__init__.py" else [file]


def _digest(content: bytes) -> str:
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()[:12]


def _show(value: Any) -> str:
    if value is UNSET:
        return "unset"
    value = comparable(value)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return repr(value) if can_travel(value) else f"a {type(value).__name__}"
