"""Keeping the kind of a class member: static, class method, property."""

from functools import cached_property
from types import ClassMethodDescriptorType, FunctionType
from typing import Any

from registry._binding.journal import ABSENT, Attribute, Place

_DESCRIPTORS = (staticmethod, classmethod, property, cached_property)


def unwrap(raw: Any) -> Any:
    """The plain function inside a descriptor: what a wrapper is given."""
    kind = type(raw)
    if issubclass(kind, staticmethod | classmethod):
        return raw.__func__
    if issubclass(kind, property):
        return raw.fget
    if issubclass(kind, cached_property):
        return raw.func
    return raw


def keep_kind(new: Any, raw: Any, place: Place) -> Any:
    """What to bind so that `new` is called as `raw` was. A descriptor brings its own kind."""
    if not (isinstance(place, Attribute) and issubclass(type(place.owner), type)):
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
    # A builtin or a partial on a class never gets `self`, but a function in its place would.
    unbound = raw is not ABSENT and callable(raw) and not hasattr(type(raw), "__get__")
    if isinstance(raw, staticmethod) or (unbound and isinstance(new, FunctionType)):
        return staticmethod(new)
    return new
