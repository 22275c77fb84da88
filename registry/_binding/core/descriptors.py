"""Keeping the kind of a class member: static method, class method, property."""

import sys
from functools import cached_property, partial, partialmethod, singledispatchmethod, wraps
from types import (
    BuiltinMethodType,
    ClassMethodDescriptorType,
    GetSetDescriptorType,
    MethodType,
)
from typing import Any

from registry._binding.core.places import Place

_DESCRIPTORS = (staticmethod, classmethod, property, cached_property)


def unwrap(raw: Any) -> Any:
    """The plain function inside a descriptor. Anything else is returned as it is."""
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
    return binds(value) and not callable(value)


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
        return staticmethod(new) if _has_its_class(new) else classmethod(new)
    if isinstance(raw, property):
        return raw.getter(new)
    if isinstance(raw, GetSetDescriptorType):
        return property(new, raw.__set__)
    if isinstance(raw, staticmethod):
        return staticmethod(new)
    # A builtin or a bound method on a class never gets `self`, and a function always does.
    if callable(raw) and not binds(raw) and binds(new):
        return staticmethod(new)
    if binds(raw) and _is_bare_callable(new):
        return _as_method(new)
    return new


def binds(value: Any) -> bool:
    """Whether a class member of this type is told the instance through which it is read."""
    # On some Pythons, bound methods and partials have a `__get__` that binds nothing.
    if type(value) is MethodType:
        return False
    if issubclass(type(value), partial):
        return sys.version_info >= (3, 14)
    return hasattr(type(value), "__get__")


def _has_its_class(function: Any) -> bool:
    """Whether this is a class method as it is read from its class, with `cls` filled in."""
    is_bound = isinstance(function, MethodType | BuiltinMethodType)
    return is_bound and isinstance(function.__self__, type)


def _is_bare_callable(value: Any) -> bool:
    if isinstance(value, partial):
        return True
    return not (binds(value) or isinstance(value, type | MethodType))


def _as_method(function: Any) -> Any:
    @wraps(function)
    def method(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    return method
