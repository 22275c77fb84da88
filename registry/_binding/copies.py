"""Telling a name that got a replacement through its patch from one that imported it itself."""

from typing import Any

from registry._binding.journal import Attribute, Key, Place
from registry._binding.records import Records, Slot, listed_names
from registry._modules import namespace


class Copies:
    def __init__(self, records: Records) -> None:
        self.records = records
        self._origins: dict[int, dict[str, list[tuple[Any, str]]]] = {}

    def is_copy(self, slot: Slot, place: Place, seen: tuple[Key, ...] = ()) -> bool:
        """Whether this holder of the slot's value got it through the patch."""
        owner = self.records.by_place.get(place.key)
        if owner is not None and place.key in owner.held:
            return owner is slot
        if place.key in slot.bystanders or place.key in seen:
            return False
        names = namespace(place.owner) if isinstance(place, Attribute) else place.owner
        # What a wrapper made has no other way in. A replacement can be imported for itself.
        is_named = slot.bystanders or all(layer.target.action != "wrap" for layer in slot.steps)
        if is_named:
            for module, name in reversed(self._origins_of(names).get(place.name, ())):
                if namespace(module).get(name) is slot.value:
                    return self.is_copy(slot, Attribute(module, name), (*seen, place.key))
        listed = listed_names(slot.steps)
        if place.name in listed or any(name == place.name for _, name in slot.held):
            return True
        if listed and is_named:
            return False
        rivals = self.records.by_object.get(id(slot.value), ())
        taken = (key for rival in rivals for key in (*rival.held, *rival.bystanders))
        return all(name != place.name for _, name in taken)

    def _origins_of(self, names: Any) -> dict[str, list[tuple[Any, str]]]:
        from registry._binding.provenance import origins

        if id(names) not in self._origins:
            self._origins[id(names)] = origins(names)
        return self._origins[id(names)]
