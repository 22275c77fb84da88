"""Which slot each binding is in. This writes to the records only."""

from collections.abc import Iterable
from typing import Any

from registry._binding.journal import Attribute, Journal, Place
from registry._binding.locate import Found
from registry._binding.records import Binding, Records, Slot
from registry._binding.sources import homes
from registry._binding.writer import Writer
from registry._modules import ABSENT, module_of, namespace, package_of

MAX_GENERATIONS = 4  # of a module that is imported again and again


class Slots:
    """The slots, as one attempt changes them."""

    def __init__(self, records: Records, journal: Journal, writer: Writer) -> None:
        self.dirty: dict[Slot, None] = {}  # to be composed again
        self.moving: set[Binding] = set()  # those that leave their old object, if they move
        self._records = records
        self._journal = journal
        self._writer = writer

    def attach(self, binding: Binding, found: Found) -> None:
        """Join the slot of this place. After a reload, a binding stays in its earlier ones too."""
        place, provenance = found.place, self._writer.provenance
        slot = (
            self._slot_at(place, found.value)
            or provenance.slot_for(binding, place, found.value)
            or Slot(place, found.value, found.module)
        )
        if binding in self.moving and slot not in binding.slots:
            self.detach(binding)
        self._journal.set(slot, spellings={**slot.spellings, binding: place})
        self._journal.put(self._records.by_place, place.key, slot)
        older = [other for other in binding.slots if other is not slot]
        if len(older) >= MAX_GENERATIONS:
            recent = older[1 - MAX_GENERATIONS :]
            older = [s for s in older if s in recent or not self._forget(binding, s)]
        self._journal.set(binding, slots=(*older, slot), route=found.route, module=found.module)
        provenance.note(slot)
        self.dirty[slot] = None

    def _forget(self, binding: Binding, slot: Slot) -> bool:
        """Let go of an old generation, so that it can be freed. Not if a module still shows it."""
        if any(_is_current(claim.place) for claim in slot.claims.values()):
            return False
        self._journal.set(slot, spellings={b: p for b, p in slot.spellings.items() if b != binding})
        for key in () if slot.spellings else (slot.place.key, *slot.claims):
            if self._records.by_place.get(key) is slot:
                self._journal.put(self._records.by_place, key, ABSENT)
        return True

    def _slot_at(self, place: Place, value: Any) -> Slot | None:
        """The slot that has this place. If someone overwrote it, theirs is now the original."""
        slot = self._records.by_place.get(place.key)
        claim = slot and slot.claims.get(place.key)
        if slot and not slot.claims and not slot.inherits and place.key == slot.place.key:
            self._journal.set(slot, base=value)  # nothing is bound yet, and it may have changed
        if not slot or not claim or self._writer.holder_of(claim):
            return slot
        self._journal.set(slot, claims={k: c for k, c in slot.claims.items() if c is not claim})
        if all(spelled.key != place.key for spelled in slot.spellings.values()):
            self._journal.put(self._records.by_place, place.key, ABSENT)
            return None
        # Another library overwrote our binding, and its function may call the value that it
        # replaced. Rebinding that library's saved reference would make the function call itself.
        theirs = {m for m in homes(value, slot.base) if package_of(m) != package_of(slot.module)}
        inherits = slot.inherits and place.read() is ABSENT
        self._journal.set(slot, base=value, inherits=inherits, displacers=slot.displacers | theirs)
        return slot

    def detach(self, binding: Binding) -> None:
        for slot in binding.slots:
            others = dict(slot.spellings)
            key = others.pop(binding).key
            self._journal.set(slot, spellings=others)
            if key not in slot.claims and all(place.key != key for place in others.values()):
                self._journal.put(self._records.by_place, key, ABSENT)
            self.dirty[slot] = None
        self._journal.set(binding, slots=())
        self.dismiss(binding.current_parts())

    def dismiss(self, parts: Iterable[Binding]) -> None:
        """End parts that their binding no longer has."""
        for part in parts:
            self.detach(part)
            self._journal.set(part, place=None)


def _is_current(place: Place) -> bool:
    """Whether this is a global of a module that is in sys.modules."""
    return bool(module_of(namespace(place.owner) if isinstance(place, Attribute) else place.owner))
