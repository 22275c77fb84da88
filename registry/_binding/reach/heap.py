"""The objects that refer to some others, as the garbage collector knows them."""

import gc
import sys
from collections.abc import Callable
from functools import cached_property, partial
from types import FrameType, FunctionType, MethodType
from typing import Any

from registry._binding.reach.aliases import sweep
from registry._modules import is_module, module_of, package_of

# From an object to a name takes up to three steps: a cell, the closure, and the function.
DEPTH = 3


class Heap:
    """The referrers of some objects and of their containers, at one pass for each step.

    It never lists the whole heap: a reference to a tuple that another thread is still filling
    makes that thread raise a SystemError.
    """

    def __init__(self, objects: list[Any], is_ours: Callable[[Any], bool]) -> None:
        """It stops at referrers that are ours, which often saves the later passes."""
        self.is_ours = is_ours
        self._objects: dict[int, Any] = {}
        self._parents: dict[int, list[int]] = {}
        searched = set(map(id, objects))
        level = objects
        for _ in range(DEPTH):
            if level:
                new = self._add_referrers(level, objects)
                level = [one for one in new if not is_ours(one) and _is_nameless(one, searched)]
                new.clear()  # or it would be found as a holder

    def _add_referrers(self, level: list[Any], first_level: list[Any]) -> list[Any]:
        """Note who refers to these objects. Returns the referrers that were not known before."""
        children = set(map(id, level))
        arguments = tuple(level)  # which Python 3.13 counts among the referrers
        own_containers = {id(arguments), id(level), id(first_level), id(self._objects)}
        new = []
        for parent in gc.get_referrers(*arguments):
            if id(parent) in own_containers:
                continue
            if id(parent) not in self._objects:
                self._objects[id(parent)] = parent
                new.append(parent)
            for child in children.intersection(map(id, gc.get_referents(parent))):
                self._parents.setdefault(child, []).append(id(parent))
        return new

    def parents(self, value: Any) -> list[Any]:
        return [self._objects[parent] for parent in self._parents.get(id(value), ())]

    @cached_property
    def global_names(self) -> dict[int, str]:
        """Of the functions that were met: a lambda is best known by the global that holds it."""
        functions = [key for key, one in self._objects.items() if type(one) is FunctionType]
        found = sweep(functions, sys.modules.copy())
        return {key: f"{first.module}.{first.place.name}" for key, (first, *_) in found.items()}


def is_frozen() -> bool:
    """Whether `gc.freeze()` hides objects. Python 3.12 counts a few as frozen from its start."""
    return bool(gc.get_freeze_count()) and all(o is not sys.modules for o in gc.get_referrers(sys))


def is_the_engines(value: Any) -> bool:
    if type(value) is partial and type(value.func) is MethodType:
        value = value.func.__self__
    is_function = type(value) is FunctionType
    module = value.__globals__.get("__name__") if is_function else type(value).__module__
    return package_of(str(module)) == "registry"


def _is_nameless(value: Any, searched: set[int]) -> bool:
    """Whether only its own holders can tell a user which object this is."""
    kind = type(value)
    if kind in (FunctionType, FrameType) or issubclass(kind, type) or is_module(value):
        return False
    is_instance_of_searched = id(kind) in searched
    return not (is_the_engines(value) or module_of(value) or is_instance_of_searched)
