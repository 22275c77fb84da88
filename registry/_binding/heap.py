"""What holds an object, found through the garbage collector, and put into words."""

import gc
import sys
from collections.abc import Callable, Collection, Iterator
from functools import cached_property, partial
from types import CellType, FrameType, FunctionType, MethodType
from typing import Any, NamedTuple

from registry._binding.aliases import spotter, sweep
from registry._binding.journal import Attribute, Place, is_plain
from registry._binding.references import Default, InMethod, InPartial
from registry._modules import is_module, module_of, namespace, package_of

# From an object to a name takes up to three steps: a cell, the closure, and the function.
DEPTH = 3
_DESCRIBING = ("__annotations__", "__orig_bases__", "__objclass__")


class Holder(NamedTuple):
    words: str  # empty if nothing is known that a user would recognise
    place: Place | None = None  # None if it cannot be rewritten
    enclosed: bool = False  # in a closure, which may be that of someone's wrapper


class Heap:
    """The referrers of some objects and of their containers, at one pass for each step."""

    def __init__(self, objects: list[Any], is_known: Callable[[Any], bool]) -> None:
        """It stops at referrers that are known to be ours, which often saves the later passes."""
        self.is_known = is_known
        self._objects: dict[int, Any] = {}
        self._parents: dict[int, list[int]] = {}
        level = objects
        for _ in range(DEPTH):
            ids, known = set(map(id, level)), len(self._objects)
            for parent in _referrers(level):
                if id(parent) not in (id(level), id(objects), id(self._objects)):
                    self._objects[id(parent)] = parent
                    for child in ids.intersection(map(id, gc.get_referents(parent))):
                        self._parents.setdefault(child, []).append(id(parent))
            level = [
                o
                for o in list(self._objects.values())[known:]
                if not is_known(o) and _is_nameless(o, objects)
            ]
            if not level:
                break

    def parents(self, value: Any) -> list[Any]:
        return [self._objects[parent] for parent in self._parents.get(id(value), ())]

    @cached_property
    def global_names(self) -> dict[int, str]:
        """Of the functions that were met: a lambda is best known by the global that holds it."""
        functions = {key: o for key, o in self._objects.items() if type(o) is FunctionType}
        found = sweep(functions, sys.modules.copy())
        return {key: f"{module}.{place.name}" for key, ((place, module), *_) in found.items()}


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
        ways = [None] if self._is_own(container) else self._ways(container) or [Holder("")]
        best = min(filter(None, ways), key=lambda w: (w.enclosed, not w.words), default=None)
        if best is None:
            return None
        name = best.words or (f"<{type(container).__name__}>" if place else "")
        words = name and name.join(form.rsplit("{}", 1))
        return Holder(words, None if best.enclosed else place, best.enclosed)

    def _in(self, parent: Any, value: Any) -> Iterator[Holder | None]:
        kind = type(parent)
        if self._is_own(parent) or self._heap.is_known(parent):
            yield None
        elif issubclass(kind, dict):
            yield from (
                self._entry(parent, k, v) for k, v in list(dict.items(parent)) if v is value
            )
        elif issubclass(kind, tuple | list | set | frozenset):
            yield from (self._item(parent, n) for n, item in enumerate([*parent]) if item is value)
        elif kind is CellType:
            yield from self._closures(parent)
        elif kind is MethodType and parent.__func__ is value:
            for way in self._ways(parent):
                place = way and way.place and InMethod(way.place, parent)
                yield way and Holder(
                    way.words and f"{way.words}, a bound method", place, way.enclosed
                )
        elif issubclass(kind, partial) and parent.func is value:
            yield self._within(parent, "the partial {}", InPartial(parent, 0))
        elif issubclass(kind, staticmethod | classmethod | property):
            yield from (way and way._replace(place=None) for way in self._ways(parent))
        elif kind not in (FrameType, MethodType, value) and not issubclass(kind, type):
            names = [name for name, held in namespace(parent).items() if held is value]
            yield from (self._attribute(parent, name, value) for name in names)
            if not (names or isinstance(value, type)) and kind.__module__ != "builtins":
                yield self._within(parent, "{}") and Holder(f"an instance of {_name(kind)}")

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
                return (
                    self._default(owner, Place(table, key))
                    if owner.__kwdefaults__ is table
                    else None
                )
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
            name = function.__code__.co_freevars[[*map(id, function.__closure__)].index(id(cell))]
            is_own = name == "__class__" or self._is_own(function)
            yield (
                None if is_own else Holder(f"the closure of {self._known_as(function)}", None, True)
            )

    def _is_own(self, value: Any) -> bool:
        if id(value) in self._own or _is_the_engines(value):
            return True
        if type(value) is FunctionType:
            return value.__globals__.get("__name__") in self._homes
        return issubclass(type(value), type) and value.__module__ in self._homes

    def _known_as(self, value: Any) -> str:
        if type(value) is not FunctionType:
            return f"a {_name(type(value))}"
        is_local = "<" in value.__qualname__
        return self._heap.global_names.get(id(value), _name(value)) if is_local else _name(value)


def is_frozen() -> bool:
    """Whether `gc.freeze()` hides objects. Python 3.12 counts a few as frozen from its start."""
    return bool(gc.get_freeze_count()) and all(o is not sys.modules for o in gc.get_referrers(sys))


def _referrers(objects: list[Any]) -> list[Any]:
    if len(objects) <= 150:
        arguments = tuple(objects)  # which Python 3.13 counts among the referrers
        return [parent for parent in gc.get_referrers(*arguments) if parent is not arguments]
    # That compares each reference with each object. For many objects, a set is quicker.
    heap = gc.get_objects()  # first, or what is made here would be in it
    has_any, are_callable = spotter(objects), all(map(callable, objects))
    found: list[Any] = []
    for group in _groups(heap, 256):
        if are_callable:  # functions have a third of all references, and none to a callable
            group = [o for o in group if type(o) is not FunctionType]
        if not has_any(gc.get_referents(*group)):
            continue
        for few in _groups(group, 16):
            if has_any(gc.get_referents(*few)):
                found += (o for o in few if has_any(gc.get_referents(o)))
    return found


def _groups(items: list[Any], size: int) -> Iterator[list[Any]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def _is_nameless(value: Any, searched: list[Any]) -> bool:
    """Whether only its own holders can tell a user which object this is."""
    kind = type(value)
    if kind in (FunctionType, FrameType) or issubclass(kind, type) or is_module(value):
        return False
    return not (_is_the_engines(value) or module_of(value) or id(kind) in map(id, searched))


def _is_the_engines(value: Any) -> bool:
    if type(value) is partial and type(value.func) is MethodType:
        value = value.func.__self__
    is_function = type(value) is FunctionType
    module = value.__globals__.get("__name__") if is_function else type(value).__module__
    return package_of(str(module)) == "registry"


def _dict_of(owner: Any) -> Any:
    names = namespace(owner)
    return gc.get_referents(names)[0] if issubclass(type(owner), type) else names


def _name(definition: Any) -> str:
    return f"{definition.__module__}.{definition.__qualname__}"
