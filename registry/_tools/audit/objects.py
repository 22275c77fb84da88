"""Looking into the arguments and results of a call, without running any of their code."""

import io
from collections import deque
from enum import Enum
from functools import partial
from types import FunctionType, MemberDescriptorType, MethodType, NoneType, SimpleNamespace
from typing import Any, NamedTuple

from registry._modules import IMMUTABLE, namespace
from registry._tools.audit.isolation import is_a

SCALARS = (NoneType, int, float, complex, str, bytes, Enum)
COMPILED_CALL = "_compiled_call_impl"  # if a torch layer has this, a call runs it and no hook


class Call(NamedTuple):
    """The arguments of one call."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    names: tuple[str, ...]  # of the function's positional parameters, as far as they are known

    def by_name(self) -> dict[str, Any]:
        """All arguments, the positional ones first."""
        named = {}
        for index, value in enumerate(self.args):
            name = self.names[index] if index < len(self.names) else f"args[{index}]"
            named[name] = value
        for name, value in self.kwargs.items():
            named[f"kwargs[{name!r}]" if name in named else name] = value
        return named


def is_tensor(value: object) -> bool:
    return is_a(value, "torch", "Tensor")


def is_layer(value: object) -> bool:
    return is_a(value, "torch.nn", "Module")


def is_array(value: object) -> bool:
    return is_tensor(value) or is_a(value, "numpy", "ndarray") or is_a(value, "numpy", "number")


def is_its_attributes(value: object) -> bool:
    """Whether an object has no state but its attributes, as one of a class written in Python."""
    if type(value) is SimpleNamespace:
        return True
    classes = type(value).__mro__[:-1]
    return bool(classes) and not any(cls.__flags__ & IMMUTABLE for cls in classes)


def attributes(value: object) -> dict[str, Any]:
    """What an object keeps in its `__dict__` and its slots."""
    found = dict(namespace(value))
    for cls in type(value).__mro__:
        if "__slots__" not in vars(cls):
            continue
        for name, member in vars(cls).items():
            if isinstance(member, MemberDescriptorType) and hasattr(value, name):
                found[name] = getattr(value, name)
    if is_layer(value):
        found.pop(COMPILED_CALL, None)  # it is bound to this very layer
    return found


def label(key: Any, position: int) -> str:
    """How a path names the entry of a dict. A key that is an object is another one in each copy."""
    if issubclass(type(key), SCALARS):
        return f"[{key!r}]"
    if type(key) is tuple and all(issubclass(type(item), SCALARS) for item in key):
        return f"[{key!r}]"
    return f"[entry {position}]"


def parts(value: Any) -> dict[str, Any] | None:
    """What a value holds, each under its piece of a path: `[0]`, `['key']` or `.name`.

    None if the value cannot be looked into, as most objects that are written in C.
    """
    kind = type(value)
    if kind is FunctionType:
        return _captured(value)
    if kind is MethodType:
        return {".__func__": value.__func__, ".__self__": value.__self__}
    if kind is partial:
        return {".func": value.func, ".args": value.args, ".keywords": value.keywords}
    if kind in (io.BytesIO, io.StringIO):
        return {".getvalue()": value.getvalue()}

    found: dict[str, Any] = {}
    if issubclass(kind, dict):
        for position, (key, item) in enumerate(dict.items(value)):
            found[label(key, position)] = item
    elif issubclass(kind, list | tuple | deque):
        for position, item in enumerate(value):
            found[f"[{position}]"] = item
    elif issubclass(kind, set):
        objects = 0
        for item in value:
            objects += not issubclass(type(item), (*SCALARS, tuple))
            found[label(item, objects)] = None
    elif is_tensor(value):
        found[".grad"] = value.grad if value.is_leaf else None
    elif not is_its_attributes(value):
        return None
    for name, item in attributes(value).items():
        found[f".{name}"] = item
    return found


def _captured(function: FunctionType) -> dict[str, Any]:
    found = {".__defaults__": function.__defaults__, ".__kwdefaults__": function.__kwdefaults__}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        found[f".<{name}>"] = cell.cell_contents
    return found
