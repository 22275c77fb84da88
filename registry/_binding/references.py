"""Places inside other objects, which only `aliases: deep` writes to."""

from types import MethodType
from typing import Any

from registry._binding.journal import Place
from registry._binding.kinds import unwrap
from registry._modules import ABSENT


class Default(Place):
    """A default argument of a function, by its index."""

    def __init__(self, owner: Any, name: int) -> None:
        super().__init__(owner, name)
        self._first = owner.__defaults__

    def read(self) -> Any:
        return dict(enumerate(self.owner.__defaults__ or ())).get(self.name, ABSENT)

    def write(self, value: Any) -> None:
        new = (
            *self.owner.__defaults__[: self.name],
            value,
            *self.owner.__defaults__[self.name + 1 :],
        )
        self.owner.__defaults__ = self._first if [*map(id, new)] == [*map(id, self._first)] else new


class InPartial(Place):
    """The function of a partial, which has the index 0, or one of its arguments."""

    def read(self) -> Any:
        return (self.owner.func, *self.owner.args)[self.name]

    def write(self, value: Any) -> None:
        items = [self.owner.func, *self.owner.args]
        items[self.name] = value
        self.owner.__setstate__((items[0], tuple(items[1:]), self.owner.keywords, vars(self.owner)))


class _Through(Place):
    """Another place, seen through a translation."""

    def __init__(self, place: Place) -> None:
        super().__init__(place.owner, place.name)
        self.key, self.classes, self.spreads, self._place = place.key, place.classes, False, place


class InMethod(_Through):
    """The function of the bound method that a place holds."""

    def __init__(self, place: Place, method: MethodType) -> None:
        super().__init__(place)
        self.method = method

    def read(self) -> Any:
        held = self._place.read()
        is_same = type(held) is MethodType and held.__self__ is self.method.__self__
        return held.__func__ if is_same else held

    def write(self, value: Any) -> None:
        is_first = value is self.method.__func__
        self._place.write(self.method if is_first else MethodType(value, self.method.__self__))


class Unwrapped(_Through):
    """A place that holds the plain function of a slot's value, which may be a static method."""

    def __init__(self, place: Place, raw: Any) -> None:
        super().__init__(place)
        self._raw = raw

    def read(self) -> Any:
        held = self._place.read()
        return self._raw if held is unwrap(self._raw) else held

    def write(self, value: Any) -> None:
        self._place.write(unwrap(value))
        self._raw = value
