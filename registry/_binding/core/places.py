"""The places that hold a value, each of which can be read and written in the same way."""

import sys
from collections.abc import Hashable, Iterator
from enum import Enum
from types import CellType, FunctionType
from typing import Any, NamedTuple

from registry._modules import ABSENT, direct_subclasses, inherited, is_module, namespace

# Equal for two Place objects that stand for the same place.
Key = tuple[int, Hashable]

_PLAIN = (type(None), type(...), int, float, complex, str, bytes, tuple, frozenset, range, Enum)


def is_plain(value: object) -> bool:
    """Whether unrelated names may share this very object, so that identity says nothing."""
    return issubclass(type(value), _PLAIN) or value is ABSENT or value is NotImplemented


class Place:
    """An entry of a dict, and the base of other places. An empty place holds ABSENT."""

    classes: tuple[type, ...] = ()  # for a class's attribute: the class and its bases

    def __init__(self, owner: Any, name: Any) -> None:
        self.owner = owner
        self.name = name
        self.key: Key = (id(owner), name)
        self.can_have_aliases = False  # whether an import can copy what it holds

    @property
    def depth(self) -> int:
        """Places are written in the order of this, so that a base class comes before its heirs."""
        return len(self.classes)

    def read(self) -> Any:
        return self.owner.get(self.name, ABSENT)

    def write(self, value: Any) -> None:
        if value is ABSENT:
            del self.owner[self.name]
        else:
            self.owner[self.name] = value

    def shows(self) -> Any:
        """What it holds, or else what its class inherits."""
        return inherited(self.classes, self.name) if self.classes else self.read()


class TableEntry(Place):
    """An entry of a table that is no plain dict, and may be lazy or lie over another table."""

    def read(self) -> Any:
        if self.name in self.owner:
            return self.owner[self.name]
        return ABSENT

    def write(self, value: Any) -> None:
        if self._lies_below(value):
            super().write(ABSENT)  # as in a ChainMap, that uncovers it
        elif self.read() is ABSENT and not hasattr(type(self.owner), "__delitem__"):
            raise TypeError("its table has no __delitem__, so a new entry could not be reverted")
        else:
            super().write(value)

    def _lies_below(self, value: Any) -> bool:
        """Whether the table still has this value, in a dict that the present entry hides."""
        if value is ABSENT or self.read() is value or self.read() is ABSENT:
            return False
        if isinstance(self.owner, dict) or not hasattr(type(self.owner), "__delitem__"):
            return False
        return any(inner.get(self.name) is value for inner in _dicts_inside(self.owner))


def _dicts_inside(table: object) -> Iterator[dict[Any, Any]]:
    """The dicts that a table or its classes have as attributes, or in a list that is one."""
    for owner in (table, *type(table).__mro__):
        for attribute in namespace(owner).values():
            for inner in attribute if type(attribute) is list else [attribute]:
                if isinstance(inner, dict):
                    yield inner


class ModuleEntry(Place):
    """A module's entry in sys.modules."""

    def __init__(self, name: str) -> None:
        super().__init__(sys.modules, name)
        self.can_have_aliases = True

    def in_package(self) -> "Attribute | None":
        """The attribute of its package under which a submodule is known too."""
        parent, _, child = self.name.rpartition(".")
        return Attribute(sys.modules[parent], child) if parent in sys.modules else None


class Item(Place):
    """An item of a list."""

    def read(self) -> Any:
        return self.owner[self.name] if self.name < len(self.owner) else ABSENT


class Cell(Place):
    """A variable in a closure."""

    def __init__(self, cell: CellType) -> None:
        super().__init__(cell, "a closure")

    def read(self) -> Any:
        try:
            return self.owner.cell_contents
        except ValueError:  # the variable has no value yet
            return ABSENT

    def write(self, value: Any) -> None:
        self.owner.cell_contents = value


class Attribute(Place):
    """An attribute in its owner's own `__dict__`.

    It is read raw: `getattr` would unwrap a staticmethod, and take an inherited member for an
    own one, so that undoing the write would not restore the class.
    """

    def __init__(self, owner: Any, name: str) -> None:
        super().__init__(owner, name)
        self.can_have_aliases = is_module(owner)
        if is_module(owner):
            # The search for aliases knows a module's attribute as an entry of its dict.
            self.key = (id(namespace(owner)), name)
        elif issubclass(type(owner), type):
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


class Inside(Attribute):
    """A class's method, inside a wrapper that has to stay outermost.

    Transformers puts one around each layer's `forward`. It does the gradient checkpointing, but
    only if it finds itself on the layer's class.
    """

    def __init__(self, owner: type, name: str, wrapper: "OuterWrapper") -> None:
        super().__init__(owner, name)
        self.wrapper = wrapper

    def read(self) -> Any:
        own = super().read()
        return self.wrapper.inner.read() if own is self.wrapper.function else own

    def write(self, value: Any) -> None:
        if type(value) is not FunctionType:  # a descriptor, or nothing
            super().write(value)
            return
        self.wrapper.inner.write(value)
        if super().read() is not self.wrapper.function:
            super().write(self.wrapper.function)

    def shows(self) -> Any:
        own = self.read()
        return super().shows() if own is ABSENT else own


class OuterWrapper(NamedTuple):
    function: FunctionType
    inner: Cell  # the variable through which it calls the method


def outer_wrapper(member: Any, name: str) -> OuterWrapper | None:
    """None unless the member wraps a function, and tests `type(self).<name>` for being itself."""
    if type(member) is not FunctionType or "__wrapped__" not in vars(member):
        return None
    if not {"type", name} <= set(member.__code__.co_names):
        return None
    cells = [Cell(cell) for cell in member.__closure__ or ()]
    others = [
        cell for cell in cells if type(cell.read()) is FunctionType and cell.read() is not member
    ]
    holds_itself = any(cell.read() is member for cell in cells)
    return OuterWrapper(member, others[0]) if holds_itself and len(others) == 1 else None


class Code(Managed):
    """The code of a function. `wrappers` are the decorators' objects in front of it."""

    def __init__(self, function: Any, wrappers: tuple[Any, ...] = ()) -> None:
        super().__init__(function, "__code__")
        self.wrappers = wrappers


def describe_place(place: Place) -> str:
    """A place as a dotted name, for a message."""
    owner = place.owner
    if place.classes:
        return f"{owner.__module__}.{owner.__qualname__}.{place.name}"
    names = globals_of(place)
    module = names.get("__name__") if isinstance(names, dict) else None
    return f"{module}.{place.name}" if module else str(place.name)


def globals_of(place: Place) -> Any:
    """The dict in which a place is. For a module's global, that is the module's dict."""
    return namespace(place.owner) if isinstance(place, Attribute) else place.owner


def _inherit_allocator(cls: type) -> None:
    """Give a class that lost its own `__new__` the C allocator of its base again.

    CPython keeps dispatching through the slot that the assignment installed, and `object.__new__`
    then refuses every constructor argument. No Python-level call resets that slot.
    """
    import ctypes

    definer = next(base for base in cls.__mro__ if "__new__" in vars(base))
    if isinstance(vars(definer)["__new__"], staticmethod):
        return  # written in Python, so the dispatching slot is the right one
    tp_new = 65  # Py_tp_new, in the stable ABI
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_int)
    get_slot = prototype(("PyType_GetSlot", ctypes.pythonapi))
    words = ctypes.c_void_p * (type.__basicsize__ // ctypes.sizeof(ctypes.c_void_p))
    fields = words.from_address(id(cls))
    position = fields[:].index(get_slot(cls, tp_new))
    fields[position] = get_slot(cls.__base__, tp_new)
    for subclass in direct_subclasses(cls):
        _inherit_allocator(subclass)
