"""The way from what a module or class holds under a name to the function that was written there."""

import inspect
from contextlib import suppress
from functools import cached_property, singledispatchmethod
from types import DynamicClassAttribute, FunctionType, MethodType
from typing import Any

from registry._source.edit.edits import EditError

_LINKS = (
    ((property, DynamicClassAttribute), "fget"),
    ((cached_property, singledispatchmethod), "func"),
    ((MethodType, staticmethod, classmethod), "__func__"),
)


def function_behind(obj: object, name: str) -> FunctionType:
    """The function to edit, for an object that is held under `name`. A property has its getter."""
    chains = _chains(obj, name)
    reached = [chain[-1] for chain in chains]
    inner = reached[0]
    named = [one for one in reached if type(one) is FunctionType and _is_named(one, name)]
    if len(named) == 1:
        return named[0]
    if named:
        raise EditError(
            f"Its decorators hold {len(named)} functions of its name. Replace or wrap it."
        )
    if type(inner) is FunctionType and not _looks_like_wrapper(inner):
        return inner  # written under another name
    if issubclass(type(inner), type):
        raise EditError(
            "It is a class, and only a function can be edited. Name one of its methods."
        )
    if inspect.isbuiltin(inner) or type(inner).__name__.endswith("_descriptor"):
        raise EditError("It is built in, so it has no source to edit. Replace or wrap it.")
    what = f"{inner.__code__.co_name}()" if type(inner) is FunctionType else type(inner).__name__
    raise EditError(
        f"It is {what!r}, which is no `def {name}` and leaves no way to one. Replace or wrap it."
    )


def objects_behind(obj: object, name: str) -> list[Any]:
    """The wrappers on the way to the function, and all else that they hold."""
    return [one for chain in _chains(obj, name) for one in chain]


def _chains(obj: object, name: str) -> list[list[Any]]:
    """The chain of wrappers that begins with the object, and those in their closures."""
    chains = [_chain(obj, name)]
    for chain in chains:  # which grows meanwhile
        for held in _enclosed(chain[-1]):
            further = _chain(held, name)
            if all(further[-1] is not known[-1] for known in chains):
                chains.append(further)
    return chains


def _chain(obj: Any, name: str) -> list[Any]:
    """An object, and then each that the one before says it wraps."""
    seen: list[object] = []
    while not any(obj is other for other in seen):
        seen.append(obj)
        link = next((link for kinds, link in _LINKS if issubclass(type(obj), kinds)), "__wrapped__")
        with suppress(AttributeError):
            inner = object.__getattribute__(obj, link)  # `getattr` would wake lazy objects
            if not _only_borrows_from(obj, inner, name):
                obj = inner
    return seen


def _only_borrows_from(obj: Any, other: object, name: str) -> bool:
    """`@wraps(Base.cuda) def cuda` takes a docstring. An edit of it must not change the base."""
    if type(obj) is not FunctionType:
        return False
    is_held = any(other is held for held in _enclosed(obj))
    return not _is_nested(obj) or (_is_named(obj, name) and not is_held)


def _enclosed(obj: Any) -> list[Any]:
    """What is in the closure of a function, or of the method that calling an object runs."""
    methods = [vars(type(obj)).get(name) for name in ("__call__", "forward")]
    held = []
    for function in (obj, *methods):
        if type(function) is FunctionType:
            for cell in function.__closure__ or ():
                with suppress(ValueError):  # an empty cell
                    held.append(cell.cell_contents)
    return held


def _looks_like_wrapper(function: FunctionType) -> bool:
    takes_anything = function.__code__.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
    others = (one for one in _enclosed(function) if one is not function)
    holds_callable = any(callable(one) and not issubclass(type(one), type) for one in others)
    return _is_nested(function) and bool(takes_anything or holds_callable)


def _is_nested(function: FunctionType) -> bool:
    return bool(function.__code__.co_flags & inspect.CO_NESTED)


def _is_named(function: FunctionType, name: str) -> bool:
    written = function.__code__.co_name
    return name == written or (written.startswith("__") and name.endswith(written))  # or mangled
