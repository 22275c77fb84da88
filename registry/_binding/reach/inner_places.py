"""Places inside other objects: default arguments, partials and bound methods."""

from types import MethodType
from typing import Any

from registry._binding.core.descriptors import unwrap
from registry._binding.core.places import Place
from registry._modules import ABSENT


class Default(Place):
    """A default argument of a function, by its index."""

    def __init__(self, owner: Any, name: int) -> None:
        super().__init__(owner, name)
        self._first = owner.__defaults__

    def read(self) -> Any:
        defaults = self.owner.__defaults__ or ()
        return defaults[self.name] if self.name < len(defaults) else ABSENT

    def write(self, value: Any) -> None:
        defaults = list(self.owner.__defaults__)
        defaults[self.name] = value
        is_as_at_first = list(map(id, defaults)) == list(map(id, self._first))
        self.owner.__defaults__ = self._first if is_as_at_first else tuple(defaults)


class InPartial(Place):
    """The function of a partial, which has the index 0, or one of its arguments."""

    def read(self) -> Any:
        return (self.owner.func, *self.owner.args)[self.name]

    def write(self, value: Any) -> None:
        items = [self.owner.func, *self.owner.args]
        items[self.name] = value
        self.owner.__setstate__((items[0], tuple(items[1:]), self.owner.keywords, vars(self.owner)))


class Sealed(Place):
    """An entry that only shows what its object holds elsewhere, so that a write would not count."""

    def write(self, value: Any) -> None:
        raise TypeError("another library has wrapped it in a way that cannot be rewritten")


class _Through(Place):
    """Another place, seen through a translation."""

    def __init__(self, place: Place) -> None:
        super().__init__(place.owner, place.name)
        self.key = place.key
        self.classes = place.classes
        self.place = place


class InMethod(_Through):
    """The function of the bound method that a place holds."""

    def __init__(self, place: Place, method: MethodType) -> None:
        super().__init__(place)
        self.method = method

    def read(self) -> Any:
        held = self.place.read()
        is_same = type(held) is MethodType and held.__self__ is self.method.__self__
        return held.__func__ if is_same else held

    def write(self, value: Any) -> None:
        is_first = value is self.method.__func__
        self.place.write(self.method if is_first else MethodType(value, self.method.__self__))


class Unwrapped(_Through):
    """A place that holds the plain function of a slot's value, which may be a static method."""

    def __init__(self, place: Place, raw: Any) -> None:
        super().__init__(place)
        self._raw = raw

    def read(self) -> Any:
        held = self.place.read()
        return self._raw if held is unwrap(self._raw) else held

    def write(self, value: Any) -> None:
        self.place.write(unwrap(value))
        self._raw = value
