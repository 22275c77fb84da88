"""What still has a slot's original: one search for `aliases: deep`, the status and the audit."""

from collections.abc import Container, Iterable, Iterator, Mapping
from types import FunctionType
from typing import Any

from registry._binding.core.descriptors import unwrap
from registry._binding.core.places import Key, is_plain
from registry._binding.core.slot import Claim, Layers, Slot, is_deep, is_made_for_slot, top
from registry._binding.reach.heap import Heap, is_frozen
from registry._binding.reach.holders import Holder, Tracer
from registry._binding.reach.inner_places import InMethod, Unwrapped


class Search:
    """For some slots, each with the layers that it had before this change, if it is in one."""

    def __init__(self, slots: Mapping[Slot, Layers]) -> None:
        self._earlier = slots
        own_parts = {id(part) for slot in slots for part in _own_parts(slot)}
        slot_fields = next((vars(slot).keys() for slot in slots), None)

        def is_ours(holder: Any) -> bool:
            is_slot = type(holder) is dict and holder.keys() == slot_fields
            return is_slot or id(holder) in own_parts

        self._heap = Heap(_searched_objects(slots), is_ours)
        self.is_blind = is_frozen()

    def holders(self, slot: Slot, value: Any) -> list[Holder]:
        """What holds one of a slot's values, apart from the slot's own patches."""
        own: set[int] = set()
        homes = set(slot.overwriting_modules)
        for layers in (slot.layers, self._earlier[slot]):
            homes |= slot.homes(layers)
            for layer in layers.values():
                own |= {id(layer.value), id(unwrap(layer.value))}
        found = Tracer(self._heap, own, homes).holders(unwrap(value))
        if slot.inherits and value is slot.base:  # it is the base class's own, but for these
            return [holder for holder in found if slot.place.owner in _receiving(holder)]
        return found

    def claim(self, slot: Slot, taken: Container[Key]) -> tuple[list[Claim], list[str]]:
        """The places inside other objects that are to follow a slot, and remarks on the others."""
        claims: list[Claim] = []
        remarks: list[str] = []

        def follow(holders: list[Holder], value: Any) -> None:
            for holder in holders:
                if holder.place and holder.place.key not in taken:
                    claims.append(Claim(Unwrapped(holder.place, value), slot.base, value))

        earlier = self._earlier[slot]
        old = top(earlier)
        if is_deep(earlier) and old is not slot.value and old is not slot.base:
            holders = self.holders(slot, old)
            if is_made_for_slot(earlier):
                follow(holders, old)
            elif new := [h.words for h in holders if h.place and h.place.key not in taken]:
                remarks.append(
                    "these keep the replacement, as they may have taken it by its own name: "
                    f"{'; '.join(new)}."
                )
            if self.is_blind:
                remarks.append("objects that gc.freeze() hides may keep the replacement.")
        if is_deep(slot.layers) and slot.has_new_object():
            holders = self.holders(slot, slot.base)
            follow(holders, slot.base)
            left = self.words(slot, [holder for holder in holders if not holder.place])
            if left and old is not slot.value:
                remarks.append(f"these keep the original, even with `deep`: {'; '.join(left)}.")
        return claims, remarks

    def words(self, slot: Slot, holders: Iterable[Holder]) -> list[str]:
        """These holders for a user, and what else keeps the original."""
        found = sorted({holder.words for holder in holders} - {""})
        found += [f"subclass {name}" for name in slot.stranded_subclasses()]
        if count := sum(type(parent) is slot.base for parent in self._heap.parents(slot.base)):
            found.append(f"{count} live instance{'s' if count > 1 else ''}")
        if self.is_blind:
            found.append("possibly objects that gc.freeze() hides from this search")
        return found


def remaining(slots: Iterable[Slot]) -> dict[Slot, list[str]]:
    """For each slot that has replaced an object, what still holds that."""
    patched: dict[Slot, Layers] = {slot: {} for slot in slots if slot.has_new_object()}
    search = Search(patched)
    found = {}
    for slot in patched:
        holders = search.holders(slot, slot.base)
        found[slot] = search.words(slot, [one for one in holders if not _lends(one, slot)])
    return found


def _lends(holder: Holder, slot: Slot) -> bool:
    """Whether this is the `def` of a module's function that a class has taken as its member."""
    function = unwrap(slot.base)
    if not (slot.place.classes and holder.place and type(function) is FunctionType):
        return False
    return holder.place.owner is function.__globals__ and holder.place.name == function.__qualname__


def _searched_objects(slots: Mapping[Slot, Layers]) -> list[Any]:
    """The originals of the slots that are patched, and the values that they had before."""
    by_id = {}
    for slot, earlier in slots.items():
        for value in (slot.base if slot.layers else None, top(earlier)):
            if not is_plain(value):
                by_id[id(unwrap(value))] = unwrap(value)
    return list(by_id.values())


def _own_parts(slot: Slot) -> Iterator[object]:
    """Where a slot's functions usually keep the original."""
    if slot.base is not unwrap(slot.base):
        yield slot.base
    for layer in slot.layers.values():
        function = unwrap(layer.value)
        if type(function) is FunctionType:
            yield vars(function)
            yield from function.__closure__ or ()


def _receiving(holder: Holder) -> tuple[type, ...]:
    """The classes of the object to which a held method is bound."""
    if not isinstance(holder.place, InMethod):
        return ()
    receiver: Any = holder.place.method.__self__
    return receiver.__mro__ if issubclass(type(receiver), type) else type(receiver).__mro__
