"""What a module imports and where it got its globals from, read off its statements."""

import dis
import os
import sys
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec
from importlib.util import resolve_name
from types import CodeType, FrameType
from typing import Any

from registry._modules import is_module, namespace, package_of, spec_of


def origins(names: dict[str, Any]) -> dict[str, list[tuple[Any, str]]]:
    """For each global bound by `from m import x` or `g = m.x`: the module and name it came from."""
    code = _code(names)
    if code is None:
        return {}
    found: dict[str, list[tuple[Any, str]]] = {}
    imported: Any = None
    value: Any = None
    origin: tuple[Any, str] | None = None
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for index, step in enumerate(steps):
        if step.opname in ("STORE_NAME", "STORE_GLOBAL") and origin and is_module(origin[0]):
            found.setdefault(step.argval, []).append(origin)
        previous, value, origin = value, None, None
        if step.opname == "IMPORT_NAME":
            imported = _module("." * steps[index - 2].argval + step.argval, names)
        elif step.opname == "IMPORT_FROM":
            origin = imported, step.argval
        elif step.opname in ("LOAD_NAME", "LOAD_GLOBAL"):
            value = names.get(step.argval)
        elif step.opname == "LOAD_ATTR":
            origin = previous, step.argval
            value = namespace(previous).get(step.argval)
    return found


def wanted_names(modules: Sequence[str], packages: Container[str]) -> Iterator[tuple[str, str]]:
    """The names that importing these modules, and their neighbours, would take from `packages`."""
    todo, folders = list(modules), set()
    for name in todo:
        spec = None if name in sys.modules else spec_of(name)
        if not (spec and spec.origin):
            continue
        folder = os.path.dirname(spec.origin)
        if package_of(name) == package_of(modules[0]):
            folders.add(folder)
        if folder not in folders:
            continue
        for module, taken in _imports(spec):
            if module in packages:
                yield from ((module, one) for one in taken if one != "*")
            else:
                todo += {module, *(f"{module}.{one}" for one in taken)}.difference(todo)


def _imports(spec: ModuleSpec) -> Iterator[tuple[str, Sequence[str]]]:
    """Each module that a module imports as it runs, with the names that it takes from there."""
    with suppress(Exception):  # no code, or a fault in it: the import itself will say
        code = spec.loader.get_code(spec.name)  # type: ignore[union-attr]
        steps = [
            s for s in dis.get_instructions(code) if s.opname not in ("EXTENDED_ARG", "TO_BOOL")
        ]
        resume = 0
        for index, step in enumerate(steps):
            if step.argval == "TYPE_CHECKING" and "IF_FALSE" in steps[index + 1].opname:
                resume = steps[index + 1].argval
            elif step.opname == "IMPORT_NAME" and step.offset >= resume:
                level, taken = steps[index - 2].argval, steps[index - 1].argval
                yield resolve_name("." * level + step.argval, spec.parent), taken or ()


def _module(name: str, importer: dict[str, Any]) -> Any:
    try:
        return sys.modules.get(resolve_name(name, importer.get("__package__")))
    except ImportError:  # a relative import that failed when it ran, too
        return None


def _code(names: dict[str, Any]) -> CodeType | None:
    """The module's code: from the stack while it runs, as a script does, else from its loader."""
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_globals is names and frame.f_code.co_name == "<module>":
            return frame.f_code
        frame = frame.f_back
    try:
        code: CodeType | None = names["__spec__"].loader.get_code(names["__spec__"].name)
    except Exception:  # no loader, no such method, or a file that has changed: all mean unknown
        return None
    return code
