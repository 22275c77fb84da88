"""What rewritten code calls before it writes an attribute. Most writes go on untouched."""

import sys
from collections.abc import Callable
from types import FrameType, FunctionType
from typing import Any

from registry._modules import ABSENT, IMMUTABLE, inherited, is_module, namespace, package_of

# Libraries that write on behalf of whoever calls them.
HELPERS = ("unittest.mock", "mock", "wrapt", "_pytest.monkeypatch")

# It is given the frame, the owner and the name before a write, and returns what to call after it.
Observer = Callable[[FrameType, Any, str], Callable[[], None] | None]
observer: Observer | None = None
# Becomes torch's `is_dynamo_compiling`, so that Dynamo traces no further and breaks no graph.
is_compiling: Callable[[], bool] = bool


def owner(value: Any, name: str, through: Any = setattr) -> Any:
    """`value` itself, or a proxy if a write to it could be a patch.

    In a call of `setattr` or `delattr`, `name` is empty, and `through` is what is being called.
    """
    if observer is None or is_compiling():
        return value
    if through is not setattr and through is not delattr:
        return value
    try:
        if _can_be_patched(value, name):
            if not belongs_to(value, package_running(sys._getframe(1))):
                return _Proxy(value, observer)
    except Exception:
        if not _refuses_a_look(value, name):  # then the job's signal handler has raised a timeout
            raise
    return value


def _refuses_a_look(value: Any, name: str) -> bool:
    """Such an object must still get its write."""
    try:
        _can_be_patched(value, name)
        module_of_owner(value)
    except Exception:
        return True
    return False


class _Hook:
    """What rewritten code knows as `__watch__`."""

    owner = staticmethod(owner)

    def __reduce__(self) -> tuple[Any, ...]:
        """A function that is pickled by value may be loaded where this package is not installed."""
        idle = "__import__('types').SimpleNamespace(owner=lambda value, *rest: value)"
        return eval, (f"__builtins__.get('__watch__') or {idle}", {})


hook = _Hook()


def _can_be_patched(value: Any, name: str) -> bool:
    if issubclass(type(value), type):
        return not value.__flags__ & IMMUTABLE
    if is_module(value):
        return True
    # Of other objects, only the methods of one that is as good as a module, such as `os.environ`.
    return type(inherited(type(value).__mro__, name)) is FunctionType and bool(name_of_owner(value))


def module_of_owner(value: Any) -> str:
    """A module's name, or that of a class's module. Asking a class itself could run its code."""
    if is_module(value):
        name = namespace(value).get("__name__")
    else:
        cls = value if issubclass(type(value), type) else type(value)
        name = namespace(cls).get("__module__")
    return name if type(name) is str else ""


def name_of_owner(value: Any) -> str:
    """An object that is no module or class has one only as a global of its class's module."""
    module = module_of_owner(value)
    if is_module(value):
        return module
    if issubclass(type(value), type):
        return f"{module}.{value.__qualname__}"
    for name, held in list(namespace(sys.modules.get(module)).items()):
        if held is value:
            return f"{module}.{name}"
    return ""


def belongs_to(value: Any, package: str) -> bool:
    """`_pytest` is `pytest`'s, as `_csv` is `csv`'s."""
    return package_named(module_of_owner(value)).lstrip("_") == package.lstrip("_")


def package_running(frame: FrameType) -> str:
    return package_named(str(frame.f_globals.get("__name__", "")))


def package_named(module: str) -> str:
    """Under `python -m`, the main module is part of its package."""
    if module in ("__main__", "__mp_main__"):
        spec = namespace(sys.modules.get(module)).get("__spec__")
        return package_of(spec.name) if spec else "__main__"
    return package_of(module)


class _Proxy:
    """Takes one write, and passes it on to the real owner."""

    def __init__(self, real: Any, observer: Observer) -> None:
        vars(self).update(real=real, observer=observer)

    def __setattr__(self, name: str, value: Any = ABSENT) -> None:
        real = vars(self)["real"]
        after = vars(self)["observer"](sys._getframe(1), real, name)
        try:
            if value is ABSENT:
                delattr(real, name)
            else:
                setattr(real, name, value)
        except BaseException as error:
            if error.__traceback__:  # leave this frame out of it
                error.__traceback__ = error.__traceback__.tb_next
            raise
        if after:
            after()

    __delattr__ = __setattr__
