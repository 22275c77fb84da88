"""Which module an object comes from."""

from functools import partial
from types import FunctionType, MethodType
from typing import Any

from registry._binding.core.descriptors import unwrap
from registry._modules import is_module, namespace


def defining_module(value: Any) -> str | None:
    """Where a function, class or module says it comes from. Instances and closures do not say."""
    if is_module(value):
        name = namespace(value).get("__name__")
    elif callable(value) and "<locals>" not in str(getattr(value, "__qualname__", "<locals>")):
        name = getattr(value, "__module__", None)
    else:
        name = None
    return name if isinstance(name, str) else None


def homes(replacement: Any, original: Any) -> set[str]:
    """The names of the modules that define a replacement."""
    function = unwrap(replacement.func if isinstance(replacement, partial) else replacement)
    found: set[Any] = {getattr(function, "__globals__", {}).get("__name__")}
    named = getattr(function, "__module__", None)
    # functools.wraps copies `__module__`, which then names the original's home.
    if named != getattr(original, "__module__", None):
        found.add(named)
    return found - {None}


def author(value: Any) -> str:
    """Whose code a value is, for a message: a module's name, or else `someone else`."""
    value = unwrap(value)
    if issubclass(type(value), partial):
        value = value.func
    if type(value) is MethodType:
        value = value.__func__
    if type(value) is FunctionType:
        name = value.__globals__.get("__name__")
    else:
        name = defining_module(value) or type(value).__module__
    return "someone else" if name in (None, "builtins") else str(name)
