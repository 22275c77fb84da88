"""Keeping the kind of a class member: static, class method, property."""

from functools import cached_property, partial, partialmethod, singledispatchmethod, wraps
from types import ClassMethodDescriptorType, GetSetDescriptorType, MethodType
from typing import Any

from registry._binding.journal import Place

_DESCRIPTORS = (staticmethod, classmethod, property, cached_property)


def unwrap(raw: Any) -> Any:
    """The plain function inside a descriptor."""
    kind = type(raw)
    if issubclass(kind, staticmethod | classmethod):
        return raw.__func__
    if issubclass(kind, property):
        return raw.fget
    if issubclass(kind, cached_property):
        return raw.func
    if kind is GetSetDescriptorType:  # a property written in C
        return raw.__get__
    return raw


def as_function(raw: Any) -> Any:
    """What a wrapper is given. Some descriptors have no function inside that does all they do."""
    if type(raw) not in (partialmethod, singledispatchmethod) or not callable(raw.func):
        return unwrap(raw)

    def method(self: object, /, *args: Any, **kwargs: Any) -> Any:
        return raw.__get__(self, type(self))(*args, **kwargs)

    return method


def is_other_descriptor(value: Any) -> bool:
    """Whether this is a descriptor that cannot be called, so that a function cannot stand in."""
    return hasattr(type(value), "__get__") and not callable(value)


def keep_kind(new: Any, raw: Any, place: Place) -> Any:
    """What to bind so that `new` is called as `raw` was. A descriptor brings its own kind."""
    if not place.classes:
        return unwrap(new) if isinstance(new, staticmethod | classmethod) else new
    if isinstance(raw, cached_property) and callable(new):
        new = cached_property(new)
    if isinstance(new, cached_property) and new.attrname is None:
        new.__set_name__(place.owner, place.name)
    if isinstance(new, _DESCRIPTORS) or not callable(new):
        return new
    if isinstance(raw, classmethod | ClassMethodDescriptorType):
        return classmethod(new)
    if isinstance(raw, property):
        return raw.getter(new)
    if isinstance(raw, GetSetDescriptorType):
        return property(new, raw.__set__)
    # A builtin or a partial on a class never gets `self`, and a function always does.
    was_method, is_method = hasattr(type(raw), "__get__"), hasattr(type(new), "__get__")
    if isinstance(raw, staticmethod) or (is_method and callable(raw) and not was_method):
        return staticmethod(new)
    is_bare = isinstance(new, partial) or not (is_method or isinstance(new, type | MethodType))
    return _as_method(new) if was_method and is_bare else new


def _as_method(function: Any) -> Any:
    @wraps(function)
    def method(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    return method
