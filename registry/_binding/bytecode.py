"""Where a module got its globals from, read off the statements that bound them."""

import dis
import sys
from importlib.util import resolve_name
from types import CodeType, FrameType
from typing import Any

from registry._modules import is_module, namespace


def origins(names: dict[str, Any]) -> dict[str, list[tuple[Any, str]]]:
    """For each global bound by `from m import x` or `g = m.x`: the module and name it came from."""
    code = _code(names)
    found: dict[str, list[tuple[Any, str]]] = {}
    imported: Any = None
    value: Any = None
    origin: tuple[Any, str] | None = None
    steps = [s for s in dis.get_instructions(code) if s.opname != "EXTENDED_ARG"] if code else []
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
