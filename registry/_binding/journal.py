"""Places that hold a value, and the journal through which every write to one goes."""

import sys
from collections.abc import Hashable
from enum import Enum
from typing import Any

from registry._model import same
from registry._modules import ABSENT, direct_subclasses, is_module, namespace

_NO_KEY = object()  # a record's attribute may be ABSENT itself
Key = tuple[int, Hashable]

_PLAIN = (type(None), type(...), int, float, complex, str, bytes, tuple, frozenset, range, Enum)


def is_plain(value: object) -> bool:
    """Whether unrelated names may share this very object, so that identity says nothing."""
    return issubclass(type(value), _PLAIN) or value is ABSENT or value is NotImplemented


class Place:
    """An entry of a mapping. Writing ABSENT removes it."""

    classes: tuple[type, ...] = ()  # for a class's attribute: the class and its bases

    def __init__(self, owner: Any, name: Any) -> None:
        self.owner = owner
        self.name = name
        self.key: Key = (id(owner), name)
        self.spreads: bool = owner is sys.modules  # whether an import can copy what it holds

    def read(self) -> Any:
        return self.owner.get(self.name, ABSENT)

    def write(self, value: Any) -> None:
        if value is ABSENT:
            del self.owner[self.name]
        else:
            self.owner[self.name] = value


class TableEntry(Place):
    """An entry of a table that is no plain dict, and may be lazy or lie over another."""

    def __init__(self, owner: Any, name: Any) -> None:
        super().__init__(owner, name)
        self.first = self.read()

    def read(self) -> Any:
        return self.owner[self.name] if self.name in self.owner else ABSENT  # noqa: SIM401

    def write(self, value: Any) -> None:
        if value is self.first is not ABSENT and not isinstance(self.owner, dict):
            super().write(ABSENT)  # in a ChainMap, that alone uncovers the original
            if self.read() is value:
                return
        super().write(value)


class Item(Place):
    """An item of a list."""

    def read(self) -> Any:
        return self.owner[self.name] if self.name < len(self.owner) else ABSENT


class Attribute(Place):
    """An attribute in its owner's own `__dict__`.

    It is read raw: `getattr` would unwrap a staticmethod, and take an inherited member for an
    own one, so that undoing the write would not restore the class.
    """

    def __init__(self, owner: Any, name: str) -> None:
        self.owner = owner
        self.name = name
        self.spreads = is_module(owner)
        # The alias sweep knows a module's attribute as an entry of its dict.
        self.key = (id(namespace(owner) if self.spreads else owner), name)
        if issubclass(type(owner), type):
            self.classes = owner.__mro__

    def read(self) -> Any:
        return namespace(self.owner).get(self.name, ABSENT)

    def write(self, value: Any) -> None:
        if value is not ABSENT:
            setattr(self.owner, self.name, value)
            return
        delattr(self.owner, self.name)
        if self.name == "__new__" and self.classes:
            _inherit_allocator(self.owner)


class Managed(Attribute):
    """An attribute that its owner stores in its own way: a property, a slot, `__setattr__`."""

    def read(self) -> Any:
        return getattr(self.owner, self.name, ABSENT)


def spelling(place: Place) -> str:
    """A place, for a message."""
    owner = place.owner
    if place.classes:
        return f"{owner.__module__}.{owner.__qualname__}.{place.name}"
    names = namespace(owner) if isinstance(place, Attribute) else owner
    module = names.get("__name__") if isinstance(names, dict) else None
    return f"{module}.{place.name}" if module else str(place.name)


class _Notes(list[Any]):
    """A class of ours, so that a search for the holders of a value can tell it from theirs."""


class Journal:
    """What was there before each write. The engine's own records go through it too."""

    def __init__(self) -> None:
        # Three items for each write: None and a place, or a dict and its key; then the old value.
        self._before = _Notes()

    def write(self, place: Place, value: Any) -> None:
        # Noted first: an interrupt may land between the write and the next line.
        self._before += None, place, place.read()
        place.write(value)

    def put(self, records: dict[Any, Any], key: Hashable, value: Any) -> None:
        """Set an entry of one of the engine's own dicts, or remove it with ABSENT."""
        self._before += records, key, records.get(key, _NO_KEY)
        if value is ABSENT:
            records.pop(key, None)
        else:
            records[key] = value

    def set(self, record: object, **attributes: Any) -> None:
        """Set attributes of one of the engine's own records."""
        fields = record.__dict__
        for name, value in attributes.items():
            if fields[name] is not value:
                self._before += fields, name, fields[name]
                fields[name] = value

    def undo(self) -> None:
        """Put everything back, newest first. One place that refuses does not keep the rest.

        An entry goes only once it is undone, so a second call finishes an interrupted one.
        """
        refusal: Exception | None = None
        while self._before:
            records, key, before = self._before[-3:]
            try:
                if records is None:
                    if not same(key.read(), before):
                        key.write(before)
                elif before is _NO_KEY:
                    records.pop(key, None)
                else:
                    records[key] = before
            except Exception as error:
                refusal = refusal or error
            del self._before[-3:]
        if refusal:
            raise refusal


def _inherit_allocator(cls: type) -> None:
    """Give a class that lost its own `__new__` the C allocator of its base again.

    CPython keeps dispatching through the slot that the assignment installed, and `object.__new__`
    then refuses every constructor argument. No Python-level call resets that slot.
    """
    import ctypes

    tp_new = 65  # Py_tp_new, in the stable ABI
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_int)
    get_slot = prototype(("PyType_GetSlot", ctypes.pythonapi))
    definer = next(base for base in cls.__mro__ if "__new__" in vars(base))
    if isinstance(vars(definer)["__new__"], staticmethod):
        return  # written in Python, so the dispatching slot is the right one
    words = ctypes.c_void_p * (type.__basicsize__ // ctypes.sizeof(ctypes.c_void_p))
    fields = words.from_address(id(cls))
    fields[fields[:].index(get_slot(cls, tp_new))] = get_slot(cls.__base__, tp_new)
    for subclass in direct_subclasses(cls):
        _inherit_allocator(subclass)
