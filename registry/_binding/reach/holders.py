"""What holds an object: in words for a user, and as a place to write where there is one."""

import gc
from collections.abc import Collection, Iterator
from functools import partial
from types import CellType, FrameType, FunctionType, MethodType
from typing import Any, NamedTuple

from registry._binding.core.places import Attribute, Place, is_plain
from registry._binding.reach.heap import DEPTH, Heap, is_the_engines
from registry._binding.reach.inner_places import Default, InMethod, InPartial
from registry._modules import module_of, namespace, package_of

# These attributes only describe an object, and never call what they hold.
_DESCRIBING = ("__annotations__", "__orig_bases__", "__objclass__")


class Holder(NamedTuple):
    words: str  # empty if nothing is known that a user would recognise
    place: Place | None = None  # None if it cannot be rewritten
    enclosed: bool = False  # in a closure, which may be that of someone's wrapper


class Tracer:
    """Lists the holders of an object, but for a patch's own.

    Those are the objects in `own`, what the modules in `homes` define, and what only they hold.
    In the private methods, None stands for such a holder.
    """

    def __init__(self, heap: Heap, own: Collection[int], homes: Collection[str]) -> None:
        self._heap = heap
        self._own = own
        self._homes = homes
        self._path: list[int] = []

    def holders(self, value: Any) -> list[Holder]:
        return [holder for holder in self._ways(value) if holder]

    def _ways(self, value: Any) -> list[Holder | None]:
        if id(value) in self._path or len(self._path) > DEPTH:
            return []
        self._path.append(id(value))
        ways = [way for parent in self._heap.parents(value) for way in self._in(parent, value)]
        self._path.pop()
        return ways

    def _within(self, container: Any, form: str, place: Place | None = None) -> Holder | None:
        """A place in a container, whose own name goes where `form` has its last `{}`."""
        if self._is_own(container):
            return None
        ways = [way for way in self._ways(container) or [Holder("")] if way]
        if not ways:
            return None
        best = min(ways, key=lambda way: (way.enclosed, not way.words))
        name = best.words or (f"<{type(container).__name__}>" if place else "")
        words = name.join(form.rsplit("{}", 1)) if name else ""
        return Holder(words, None if best.enclosed else place, best.enclosed)

    def _in(self, parent: Any, value: Any) -> Iterator[Holder | None]:
        """The ways in which one object holds a value."""
        kind = type(parent)
        if self._is_own(parent) or self._heap.is_ours(parent):
            yield None
        elif issubclass(kind, dict):
            for key, held in list(dict.items(parent)):
                if held is value:
                    yield self._entry(parent, key, value)
        elif issubclass(kind, tuple | list | set | frozenset):
            for index, held in enumerate(list(parent)):
                if held is value:
                    yield self._item(parent, index)
        elif kind is CellType:
            yield from self._closures(parent)
        elif kind is MethodType and parent.__func__ is value:
            for way in self._ways(parent):
                yield way and _as_bound_method(way, parent)
        elif issubclass(kind, partial) and parent.func is value:
            yield self._within(parent, "the partial {}", InPartial(parent, 0))
        elif issubclass(kind, staticmethod | classmethod | property):
            for way in self._ways(parent):
                yield way and way._replace(place=None)
        elif kind not in (FrameType, MethodType, value) and not issubclass(kind, type):
            yield from self._in_instance(parent, value)

    def _in_instance(self, instance: Any, value: Any) -> Iterator[Holder | None]:
        names = [name for name, held in namespace(instance).items() if held is value]
        for name in names:
            yield self._attribute(instance, name, value)
        kind = type(instance)
        if not names and not isinstance(value, type) and kind.__module__ != "builtins":
            yield self._within(instance, "{}") and Holder(f"an instance of {_name(kind)}")

    def _entry(self, table: Any, key: Any, value: Any) -> Holder | None:
        if type(key) is str and key in _DESCRIBING:
            return None
        if module := module_of(table):
            is_own = module in self._homes or package_of(module) == "registry"
            return None if is_own else Holder(f"{module}.{key}", Place(table, key))
        owners = self._heap.parents(table)
        for owner in owners:
            if _dict_of(owner) is table:
                return self._attribute(owner, key, value)
            if type(owner) is FunctionType:
                is_default = owner.__kwdefaults__ is table
                return self._default(owner, Place(table, key)) if is_default else None
            if issubclass(type(owner), partial) and owner.keywords is table:
                return self._within(owner, "the partial {}", Place(table, key))
        # That of a class must not be written directly, and that of a wrapper only describes it.
        if not owners and ("__doc__" in table or key == "__wrapped__"):
            return Holder("")
        shown = repr(key).replace("{}", "{ }") if is_plain(key) else "..."
        return self._within(table, f"{{}}[{shown}]", Place(table, key))

    def _attribute(self, owner: Any, name: Any, value: Any) -> Holder | None:
        if self._is_own(owner) or name in _DESCRIBING:
            return None
        if name == "__wrapped__":  # functions and partials also hold it where they call it
            calls_it = type(owner) is not FunctionType and not issubclass(type(owner), partial)
            return self._within(owner, "the wrapper {}") if calls_it else None
        if issubclass(type(owner), type):
            return Holder(f"{_name(owner)}.{name}", Attribute(owner, name))
        holder = Holder(
            f"the attribute {name} of {self._known_as(owner)}", Place(vars(owner), name)
        )
        # A bound method that an object keeps is that object's, whoever holds the object.
        way = holder if type(value) is MethodType else self._within(owner, "{}")
        if way and way.enclosed:
            is_own = self._is_own(type(owner))
            return None if is_own else holder._replace(place=None, enclosed=True)
        return way and holder

    def _item(self, items: Any, index: int) -> Holder | None:
        for owner in self._heap.parents(items):
            if type(owner) is FunctionType and owner.__defaults__ is items:
                return self._default(owner, Default(owner, index))
            if issubclass(type(owner), partial) and owner.args is items:
                return self._within(owner, "the partial {}", InPartial(owner, index + 1))
            if type(owner) is FunctionType or issubclass(type(owner), type):
                return None  # annotations, or base classes
        return self._within(items, f"{{}}[{index}]")

    def _default(self, function: FunctionType, place: Place) -> Holder | None:
        words = f"a default argument of {self._known_as(function)}"
        return None if self._is_own(function) else Holder(words, place)

    def _closures(self, cell: CellType) -> Iterator[Holder | None]:
        holders = (f for cells in self._heap.parents(cell) for f in self._heap.parents(cells))
        functions: list[Any] = [f for f in holders if type(f) is FunctionType]
        if not functions:
            yield Holder("", enclosed=True)
        for function in functions:
            position = list(map(id, function.__closure__)).index(id(cell))
            if function.__code__.co_freevars[position] == "__class__" or self._is_own(function):
                yield None
            else:
                yield Holder(f"the closure of {self._known_as(function)}", enclosed=True)

    def _is_own(self, value: Any) -> bool:
        if id(value) in self._own or is_the_engines(value):
            return True
        if type(value) is FunctionType:
            return value.__globals__.get("__name__") in self._homes
        return issubclass(type(value), type) and value.__module__ in self._homes

    def _known_as(self, value: Any) -> str:
        if type(value) is not FunctionType:
            return f"a {_name(type(value))}"
        is_local = "<" in value.__qualname__
        return self._heap.global_names.get(id(value), _name(value)) if is_local else _name(value)


def _as_bound_method(way: Holder, method: MethodType) -> Holder:
    """From a holder of a bound method to one of its function."""
    words = f"{way.words}, a bound method" if way.words else ""
    return Holder(words, way.place and InMethod(way.place, method), way.enclosed)


def _dict_of(owner: Any) -> Any:
    names = namespace(owner)
    return gc.get_referents(names)[0] if issubclass(type(owner), type) else names


def _name(definition: Any) -> str:
    return f"{definition.__module__}.{definition.__qualname__}"
