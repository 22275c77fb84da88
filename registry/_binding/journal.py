"""Places that hold a value, and the journal through which every write to one goes."""

from collections.abc import Hashable
from enum import Enum
from typing import Any

from registry._modules import is_module, namespace

ABSENT: Any = object()
Key = tuple[int, Hashable]

_PLAIN = (type(None), type(...), int, float, complex, str, bytes, tuple, frozenset, range, Enum)


def is_plain(value: object) -> bool:
    """Whether unrelated names may share this very object, so that identity says nothing."""
    return issubclass(type(value), _PLAIN) or value is ABSENT or value is NotImplemented


def same(one: object, other: object) -> bool:
    """Identity; or equality for scalars, which `os.environ` and properties rebuild on each read."""
    kind = type(one)
    return one is other or (kind is type(other) and kind in (str, int, float) and one == other)


class Place:
    """An entry of a mapping. Writing ABSENT removes it."""

    __slots__ = ("key", "name", "owner")

    def __init__(self, owner: Any, name: Any) -> None:
        self.owner = owner
        self.name = name
        self.key: Key = (id(owner), name)

    def read(self) -> Any:
        return self.owner.get(self.name, ABSENT)

    def write(self, value: Any) -> None:
        if value is ABSENT:
            del self.owner[self.name]
        else:
            self.owner[self.name] = value


class Item(Place):
    """An item of a list."""

    __slots__ = ()

    def read(self) -> Any:
        return self.owner[self.name] if self.name < len(self.owner) else ABSENT


class Attribute(Place):
    """An attribute in its owner's own `__dict__`.

    It is read raw: `getattr` would unwrap a staticmethod, and take an inherited member for an
    own one, so that undoing the write would not restore the class.
    """

    __slots__ = ()

    def __init__(self, owner: Any, name: str) -> None:
        super().__init__(owner, name)
        if is_module(owner):  # the alias sweep knows the same place as an entry of this dict
            self.key = (id(namespace(owner)), name)

    def read(self) -> Any:
        return namespace(self.owner).get(self.name, ABSENT)

    def write(self, value: Any) -> None:
        if value is not ABSENT:
            setattr(self.owner, self.name, value)
            return
        delattr(self.owner, self.name)
        if self.name == "__new__" and isinstance(self.owner, type):
            from registry._binding.cpython import inherit_allocator

            inherit_allocator(self.owner)


class Managed(Attribute):
    """An attribute that its owner stores in its own way: a property, a slot, `__setattr__`."""

    __slots__ = ()

    def read(self) -> Any:
        return getattr(self.owner, self.name, ABSENT)


class Journal:
    """What was there before each write. The engine's own records go through it too."""

    def __init__(self) -> None:
        self._before: list[tuple[Place, Any]] = []

    def write(self, place: Place, value: Any) -> None:
        before = place.read()
        if before is not value:
            # Noted first: an interrupt may land between the write and the next line.
            self._before.append((place, before))
            place.write(value)

    def put(self, mapping: Any, key: Hashable, value: Any) -> None:
        """Set an entry of a mapping, or remove it with ABSENT."""
        self.write(Place(mapping, key), value)

    def set(self, record: object, name: str, value: Any) -> None:
        """Set an attribute of one of the engine's own records."""
        self.write(Place(record.__dict__, name), value)

    def undo(self) -> None:
        """Put everything back, newest first. One place that refuses does not keep the rest."""
        refusal: BaseException | None = None
        while self._before:
            place, before = self._before.pop()
            try:
                if not same(place.read(), before):
                    place.write(before)
            except BaseException as error:
                refusal = refusal or error
        if refusal:
            raise refusal
