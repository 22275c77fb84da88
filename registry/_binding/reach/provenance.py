"""Through which patch a module's global got its value.

A replacement also has a name of its own. A module that is imported during a patch may hold it
under that name or through the target, and only the second kind is to be reverted.
"""

import sys
from typing import Any

from registry._binding.core.authors import defining_module
from registry._binding.core.binding import Binding, Role
from registry._binding.core.places import Attribute, Key, Place, globals_of, is_plain
from registry._binding.core.records import Records
from registry._binding.core.slot import Layers, Slot
from registry._binding.reach.aliases import Alias, listed_names, reach
from registry._modules import inherited, module_of, namespace, package_of


class Provenance:
    """Answers for one attempt at a change."""

    def __init__(self, records: Records) -> None:
        self._records = records
        self._origins: dict[int, dict[str, list[tuple[Any, str]]]] = {}

    def slots_of(self, value: Any) -> list[Slot]:
        """The slots that can have aliases, and have this object as their original or value."""
        if is_plain(value):
            return []
        slots = self._records.by_object.get(id(value), ())
        return [slot for slot in slots if slot.places]

    def slot_for(self, binding: Binding, place: Place, value: Any) -> Slot | None:
        """The slot that patches this same object under another name, if the two would meet."""
        if not place.can_have_aliases:
            return None
        for slot in self.slots_of(value):
            if value is slot.base:
                if any(_meet(binding, other, slot) for other in slot.places):
                    return slot
            elif self.is_copy(slot, place):
                return slot
        return None

    def copies(self, slot: Slot, layers: Layers, unclaimed: list[Alias]) -> list[Place]:
        """Those of these holders of a slot's value that got it through the patch."""
        if not slot.layers or slot.value is slot.base or is_plain(slot.value):
            return []
        if reach([*slot.layers, *layers]) != "all":
            unclaimed = [alias for alias in unclaimed if alias.module]
        return [place for place, _ in unclaimed if self.is_copy(slot, place)]

    def is_copy(self, slot: Slot, place: Place, seen: tuple[Key, ...] = ()) -> bool:
        """Whether this holder of the slot's value got it through the patch."""
        claimant = self._records.by_place.get(place.key)
        if claimant is not None and place.key in claimant.claims:
            return claimant is slot
        if place.key in slot.held_replacement_before or place.key in seen:
            return False
        # What a wrapper made has no other way in. A replacement can be imported for itself.
        is_wrapped = any(binding.role is Role.WRAPS for binding in slot.layers)
        has_own_name = bool(slot.held_replacement_before) or not is_wrapped
        if has_own_name:
            for module, name in reversed(self._origins_of(place)):
                if namespace(module).get(name) is slot.value:
                    return self.is_copy(slot, Attribute(module, name), (*seen, place.key))
        listed = listed_names(slot.layers)
        if place.name in listed or any(name == place.name for _, name in slot.claims):
            return True
        if has_own_name and (listed or (slot.bound_at_import and _is_older(place, slot.module))):
            return False
        return self._is_only_source(slot, place.name)

    def _is_only_source(self, slot: Slot, name: str) -> bool:
        """With no better evidence: whether nothing else could have given the value to `name`."""
        rivals = self._records.by_object.get(id(slot.value), {})
        # A pattern's matches share one replacement, and a guess could restore another's original.
        is_match = any(binding.anchor for binding in slot.layers)
        if is_match and any(s.value is slot.value and s.base is not slot.base for s in rivals):
            return False
        for rival in self.slots_of(slot.value):
            if any(taken == name for _, taken in (*rival.claims, *rival.held_replacement_before)):
                return False
        return True

    def unpatched(self, place: Place, value: Any) -> Any:
        """What a place that shows this value would show with no patches."""
        own = self._records.by_place.get(place.key)
        if own and not own.inherits:
            return own.base
        if own:
            value = inherited(place.classes[1:], place.name)
        for slot in self._records.member_slots(place.classes[1:], place.name):
            if slot.inherits:
                value = slot.base
            elif slot.value is value:
                return slot.base
        if place.can_have_aliases:
            for slot in self.slots_of(value):
                if slot.value is value and self.is_copy(slot, place):
                    return slot.base
        return value

    def _origins_of(self, place: Place) -> list[tuple[Any, str]]:
        """The modules and names from which its module's statements took this global."""
        from registry._binding.imports.bytecode import origins

        names = globals_of(place)
        if id(names) not in self._origins:
            self._origins[id(names)] = origins(names)
        return self._origins[id(names)].get(place.name, [])


def _is_older(place: Place, module: str) -> bool:
    """Whether a global is of a module whose import ended before this one's."""
    holder = module_of(globals_of(place))
    first = next((name for name in list(sys.modules) if name in (holder, module)), None)
    return holder != module and first == holder


def _meet(one: Binding, other: Binding, slot: Slot) -> bool:
    """Whether either of two bindings would rebind the other's name, as an alias of its own."""
    maker = package_of(defining_module(slot.base) or "")
    for leader, follower in ((one, other), (other, one)):
        if reach([leader]) == "all" or follower.names[-1] in leader.alias_names():
            return True
        if reach([leader]) == "auto" and leader.names[0] in (maker, follower.names[0]):
            return True
    return False
