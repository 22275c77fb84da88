"""What still has a slot's original: one search for `aliases: deep`, the status and the audit."""

from collections.abc import Iterable, Iterator, Mapping
from types import FunctionType
from typing import Any

from registry._binding.heap import Heap, Holder, Tracer, is_frozen
from registry._binding.journal import is_plain
from registry._binding.kinds import unwrap
from registry._binding.records import Layers, Slot, top
from registry._binding.references import InMethod


class Search:
    """For some slots, each with the layers that it had before this change, if it is in one."""

    def __init__(self, slots: Mapping[Slot, Layers]) -> None:
        self._earlier = slots
        # During a change, also who has the old value and who has the new one for its own sake.
        wanted = [slot.base for slot in slots if slot.layers]
        wanted += (top(layers) for layers in slots.values() if layers)
        wanted += (
            s.value for s in slots if s.is_deep() and [*s.layers][-1].target.action != "wrap"
        )
        objects = [*{id(v): v for v in map(unwrap, wanted) if not is_plain(v)}.values()]
        wanted.clear()  # or it would be found as a holder
        known = {id(part) for slot in slots for part in _own_parts(slot)}
        fields = next((vars(slot).keys() for slot in slots), None)
        self._heap = Heap(
            objects,
            lambda o: id(o) in known or (type(o) is dict and o.keys() == fields),
        )
        self.is_blind = is_frozen()

    def holders(self, slot: Slot, value: Any) -> list[Holder]:
        stacks = slot.layers, self._earlier[slot]
        results = [layer.result for layers in stacks for layer in layers.values()]
        own = {id(form) for result in results for form in (result, unwrap(result))}
        homes = slot.displacers.union(*map(slot.homes, stacks))
        found = Tracer(self._heap, own, homes).holders(unwrap(value))
        if slot.inherits and value is slot.base:  # the base class's own, but for these
            return [holder for holder in found if slot.place.owner in _receiving(holder)]
        return found

    def copies(self, slot: Slot, others: Iterable[Slot]) -> tuple[list[Holder], list[Holder]]:
        """Who took a slot's old value from it; and who has it, but perhaps from `others`."""
        old = top(self._earlier[slot])
        sharing = [s for s in others if unwrap(top(self._earlier.get(s, s.layers))) is unwrap(old)]
        certain, unsure = [], []
        for holder in self.holders(slot, old):
            if holder.place and holder.place.key not in slot.deep_bystanders:
                # A bound method is from the nearest of its object's classes that has the patch.
                by_class = ([s for s in sharing if s.place.owner is c] for c in _receiving(holder))
                sources = next(filter(None, by_class), sharing)
                if sources == [slot]:
                    certain.append(holder)
                elif slot in sources:
                    unsure.append(holder)
        return certain, unsure

    def words(self, slot: Slot, holders: Iterable[Holder]) -> list[str]:
        """These holders for a user, and what else keeps the original."""
        found = sorted({holder.words for holder in holders} - {""})
        found += (f"subclass {name}" for name in slot.stranded_subclasses())
        if count := sum(type(o) is slot.base for o in self._heap.parents(slot.base)):
            found.append(f"{count} live instance{'s' * (count > 1)}")
        if self.is_blind:
            found.append("possibly objects that gc.freeze() hides from this search")
        return found


def remaining(slots: Iterable[Slot]) -> dict[Slot, list[str]]:
    """For each slot that has replaced an object, what still holds that."""
    patched: dict[Slot, Layers] = {slot: {} for slot in slots if slot.has_new_object()}
    search = Search(patched)
    return {slot: search.words(slot, search.holders(slot, slot.base)) for slot in patched}


def _own_parts(slot: Slot) -> Iterator[object]:
    """Where a slot's functions usually keep the original."""
    if slot.base is not unwrap(slot.base):
        yield slot.base
    for function in (unwrap(layer.result) for layer in slot.layers.values()):
        if type(function) is FunctionType:
            yield from (vars(function), *(function.__closure__ or ()))


def _receiving(holder: Holder) -> tuple[type, ...]:
    """The classes of the object to which a held method is bound."""
    if not isinstance(holder.place, InMethod):
        return ()
    receiver: Any = holder.place.method.__self__
    return receiver.__mro__ if issubclass(type(receiver), type) else type(receiver).__mro__
