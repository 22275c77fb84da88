"""Which slot each binding is in. This writes to the records only."""

from registry._binding.core.authors import homes
from registry._binding.core.binding import Binding
from registry._binding.core.journal import Journal
from registry._binding.core.locations import Found
from registry._binding.core.places import globals_of
from registry._binding.core.records import Records
from registry._binding.core.slot import Slot
from registry._binding.reach.covers import Covers
from registry._binding.reach.provenance import Provenance
from registry._modules import ABSENT, module_of, package_of

MAX_GENERATIONS = 4  # of a module that is imported again and again


class Slots:
    """The slots, as one attempt changes them."""

    def __init__(
        self, records: Records, journal: Journal, provenance: Provenance, covers: Covers
    ) -> None:
        self.dirty: dict[Slot, None] = {}  # to be composed again
        self._records = records
        self._journal = journal
        self._provenance = provenance
        self._covers = covers

    def slot_for(self, binding: Binding, found: Found) -> Slot:
        """The slot that has this place or this object already, or else a new one."""
        slot = self._slot_at(found) or self._provenance.slot_for(binding, found.place, found.value)
        return slot or Slot(found)

    def attach(self, binding: Binding, slot: Slot, found: Found) -> None:
        """Join a slot. After a reload, a binding stays in its earlier ones too."""
        journal = self._journal
        journal.set(slot, places={**slot.places, binding: found.place})
        journal.put(self._records.by_place, found.place.key, slot)
        older = [other for other in binding.slots if other is not slot]
        for old in older[: 1 - MAX_GENERATIONS]:
            if not _is_still_shown(old):
                self._forget(binding, old)
                older.remove(old)
        journal.set(binding, slots=(*older, slot))
        self._records.index(slot, journal)
        self.dirty[slot] = None

    def detach(self, binding: Binding) -> None:
        for slot in binding.slots:
            others = dict(slot.places)
            key = others.pop(binding).key
            self._journal.set(slot, places=others)
            if key not in slot.claims and all(place.key != key for place in others.values()):
                self._journal.put(self._records.by_place, key, ABSENT)
            self.dirty[slot] = None
        self._journal.set(binding, slots=())

    def _forget(self, binding: Binding, slot: Slot) -> None:
        """Let go of an old generation without reverting it, so that it can be freed."""
        others = dict(slot.places)
        del others[binding]
        self._journal.set(slot, places=others)
        if others:
            return
        for key in (slot.place.key, *slot.claims):
            if self._records.by_place.get(key) is slot:
                self._journal.put(self._records.by_place, key, ABSENT)
        self._records.index(slot, self._journal)

    def _slot_at(self, found: Found) -> Slot | None:
        """The slot that has this place. If someone overwrote it, theirs is now the original."""
        place = found.place
        slot = self._records.by_place.get(place.key)
        if slot is None:
            return None
        if not slot.claims and place.key == slot.place.key:
            # Nothing is bound, and someone may have written to the place meanwhile.
            if slot.inherits and place.read() is not ABSENT:
                self._journal.set(slot, is_own=True)
            if not slot.inherits:
                self._journal.set(slot, base=found.value)
        claim = slot.claims.get(place.key)
        if not claim or self._covers.whereabouts(slot, claim).places:
            return slot
        other_claims = dict(slot.claims)
        del other_claims[place.key]
        self._journal.set(slot, claims=other_claims)
        if all(target.key != place.key for target in slot.places.values()):
            self._journal.put(self._records.by_place, place.key, ABSENT)  # it was only an alias
            return None
        # Their function may call the value that it replaced, in a way that we cannot see. To
        # rebind their module's reference to that would make the function call itself.
        theirs = homes(found.value, slot.base)
        theirs = {module for module in theirs if package_of(module) != package_of(slot.module)}
        self._journal.set(
            slot,
            base=found.value,
            is_own=place.read() is not ABSENT,
            overwriting_modules=slot.overwriting_modules | theirs,
        )
        return slot


def _is_still_shown(slot: Slot) -> bool:
    """Whether a module in sys.modules has one of its places as a global."""
    return any(module_of(globals_of(claim.place)) for claim in slot.claims.values())
