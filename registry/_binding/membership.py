"""Which slot a binding belongs to, and which imports it hears of."""

from typing import Any

from registry._binding import aliases
from registry._binding.copies import Copies
from registry._binding.journal import ABSENT, Journal, Place, same
from registry._binding.locate import Found
from registry._binding.records import Binding, Records, Slot
from registry._binding.sources import homes
from registry._modules import package_of, prefixes


class Membership:
    def __init__(self, records: Records, journal: Journal) -> None:
        self.records = records
        self.journal = journal
        self.copies = Copies(records)
        self.dirty: dict[Slot, None] = {}  # those to compose again

    def attach(self, binding: Binding, found: Found, *, moving: bool) -> None:
        """With `moving` it leaves its earlier slots. After a reload, it stays in those too."""
        journal, place = self.journal, found.place
        slot = self._slot_at(place, found.value) or self._slot_of_object(binding, found)
        if slot is None:
            slot = Slot(place, found.value, found.module)
        if moving and slot not in binding.slots:
            self.detach(binding)
        journal.set(slot, layers={**slot.layers, binding: place})
        journal.put(self.records.by_place, place.key, slot)
        older = [other for other in binding.slots if other is not slot]
        journal.set(binding, slots=(*older, slot), route=found.route, module=found.module)
        if place.spreads:
            self.records.index(slot, journal)
        self.dirty[slot] = None

    def _slot_at(self, place: Place, value: Any) -> Slot | None:
        """The slot that has this place. If someone overwrote it, theirs is now the original."""
        slot = self.records.by_place.get(place.key)
        held = slot.held.get(place.key) if slot else None
        if slot is None or held is None or same(place.read(), held.after):
            return slot
        self.journal.set(slot, held={k: h for k, h in slot.held.items() if h is not held})
        if all(spelled.key != place.key for spelled in slot.layers.values()):
            self.journal.put(self.records.by_place, place.key, ABSENT)
            return None
        # They may have kept what they found there, to call it. That must not lead back to them.
        theirs = {
            name for name in homes(value, slot.base) if package_of(name) != package_of(slot.module)
        }
        inherits = slot.inherits and place.read() is ABSENT
        self.journal.set(slot, base=value, inherits=inherits, displacers=slot.displacers | theirs)
        return slot

    def _slot_of_object(self, binding: Binding, found: Found) -> Slot | None:
        """The slot that patches this same object under another spelling, if the two would meet."""
        if not found.place.spreads:
            return None
        for slot in self.records.by_object.get(id(found.value), ()):
            if found.value is not slot.base:
                if self.copies.is_copy(slot, found.place):
                    return slot
                continue
            maker = package_of(aliases.defining_module(slot.base) or "")
            for other in slot.layers:
                for one, two in ((binding, other), (other, binding)):
                    mode = one.target.aliases
                    if two.names[-1] in one.alias_names:
                        return slot
                    if mode == "all" or (mode == "auto" and one.names[0] in (maker, two.names[0])):
                        return slot
        return None

    def detach(self, binding: Binding) -> None:
        for slot in binding.slots:
            layers = dict(slot.layers)
            key = layers.pop(binding).key
            self.journal.set(slot, layers=layers)
            if key not in slot.held and all(place.key != key for place in layers.values()):
                self.journal.put(self.records.by_place, key, ABSENT)
            self.dirty[slot] = None
        self.journal.set(binding, slots=())

    def watch(self, binding: Binding) -> None:
        """Hear of each module on its path, and of the one that the path led to."""
        if not binding.activation.live or binding.target.action == "env":
            return
        path = binding.names if binding.is_module else binding.names[:-1]
        names = tuple(
            dict.fromkeys(filter(None, (*(binding.watched or prefixes(path)), binding.module)))
        )
        watchers = self.records.watchers
        for name in names[len(binding.watched) :]:
            if name not in watchers:
                self.journal.put(watchers, name, {})
            self.journal.put(watchers[name], binding, None)
        self.journal.set(binding, watched=names)

    def unwatch(self, binding: Binding) -> None:
        watchers = self.records.watchers
        for name in binding.watched:
            self.journal.put(watchers[name], binding, ABSENT)
            if not watchers[name]:
                self.journal.put(watchers, name, ABSENT)
        self.journal.set(binding, watched=())
