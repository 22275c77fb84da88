"""A wrapper that has been taken off a class, and that others still hold.

Accelerate, for one, puts a model's `forward` into a closure and keeps it on the model. The wrapper
was made for its one place, so whoever holds it got it from there, and is given what is there now.
"""

import gc
import weakref
from types import CellType, FunctionType, MethodType
from typing import Any, NamedTuple

from registry._binding.core.descriptors import unwrap
from registry._binding.core.places import Cell, Place
from registry._binding.core.slot import Layers, is_made_for_slot, top
from registry._modules import namespace


class Leftover(NamedTuple):
    function: "weakref.ref[FunctionType]"
    place: Place


def leftover_of(place: Place, old: Layers, new: Layers) -> Leftover | None:
    """The function that a change takes off a class, if it was made for that place."""
    if not (place.classes and old) or any(layer.value is top(old) for layer in new.values()):
        return None
    layer = next(reversed(old.values()))
    function = unwrap(layer.value)
    if type(function) is not FunctionType or layer.built.declined or not is_made_for_slot(old):
        return None
    # A factory may also return a function that has a name, and other users.
    is_closure = function.__closure__ is not None
    is_copy = function.__code__ is getattr(layer.replacement, "__code__", None)
    return Leftover(weakref.ref(function), place) if is_closure or is_copy else None


def hand_over(leftovers: list[Leftover]) -> None:
    """Give the holders of old wrappers what their places show now.

    The change has been kept by then, so these writes are in no journal. Usually the wrappers have
    been freed, and the heap is not searched.
    """
    alive = [function for leftover in leftovers if (function := leftover.function())]
    if not alive:
        return
    successors: dict[int, Any] = {}
    for leftover in leftovers:
        successor = unwrap(leftover.place.shows())
        if callable(successor) and successor is not leftover.function():
            successors[id(leftover.function())] = successor
    methods = []
    for holder in gc.get_referrers(*alive):
        if type(holder) is MethodType and id(holder.__func__) in successors:
            methods.append(holder)
            successors[id(holder)] = MethodType(successors[id(holder.__func__)], holder.__self__)
    for method in methods:
        names = namespace(method.__self__)
        for name in [name for name, held in names.items() if held is method]:
            names[name] = successors[id(method)]
    for holder in gc.get_referrers(*alive, *methods):
        if type(holder) is CellType and id(Cell(holder).read()) in successors:
            holder.cell_contents = successors[id(holder.cell_contents)]
