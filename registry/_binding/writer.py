"""Writing a slot's new value to its spellings and aliases, or giving them their old ones back."""

import os
import sys
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from registry._binding import aliases, mocks
from registry._binding.journal import Attribute, Journal, Key, Place, is_plain, spelling
from registry._binding.layers import Composer
from registry._binding.records import Binding, Claim, Layers, Records, Slot, copied_as, top
from registry._errors import TargetError, describe
from registry._model import same
from registry._modules import ABSENT, namespace

if TYPE_CHECKING:
    from registry._binding.heap import Holder
    from registry._binding.holders import Search


class Writer:
    """Carries out the writes of one attempt. `fresh` is a module whose first import is ending."""

    def __init__(
        self, records: Records, journal: Journal, composer: Composer, fresh: str | None
    ) -> None:
        self.provenance = aliases.Provenance(records)
        self.warnings: list[str] = []
        self.stale_code = False  # whether something that may have been compiled has changed
        self.redirected: list[Binding] = []  # whose replacement followed another patch
        self._records = records
        self._journal = journal
        self._composer = composer
        self._fresh = fresh
        self._deep: dict[Slot, Layers] = {}  # with the layers that each had before

    @cached_property
    def _recent(self) -> dict[str, Any]:
        return aliases.imported_since(self._fresh) if self._fresh else {}

    @cached_property
    def _saved(self) -> list[tuple[Key, Place]]:
        return mocks.saved_places()

    def holder_of(self, claim: Claim) -> Place | None:
        """Where what we wrote is now: in its place, or with a mock that will put it back there."""
        if same(claim.place.read(), claim.after):
            return claim.place
        saved = (place for key, place in self._saved if key == claim.place.key)
        return next((place for place in saved if same(place.read(), claim.after)), None)

    def write_batch(self, batch: Mapping[Slot, Layers]) -> None:
        """Write slots that may have aliases, with one sweep for all of them."""
        holders = self._sweep(batch)
        # Who copied a value is decided first: the answer rests on records that the writes change.
        copies = {
            slot: self.provenance.copies(slot, layers, holders)
            for slot, layers in batch.items()
            if slot.base is not ABSENT or (layers and top(layers) is not slot.value)
        }
        for slot, layers in batch.items():
            old = slot.value
            followers = aliases.followers(slot, layers, holders) if layers else ()
            self.write(slot, layers, followers, copies.get(slot, ()))
            if slot.value is not old and (slot.bystanders or id(slot.value) in holders):
                others = {place.key for place, _ in holders.get(id(slot.value), ())}
                self._journal.set(slot, bystanders=frozenset(others - slot.claims.keys()))
            self.provenance.note(slot)

    def _sweep(self, batch: Mapping[Slot, Layers]) -> aliases.Holders:
        wanted: dict[int, Any] = {}
        narrow = bool(self._fresh)
        for slot, layers in batch.items():
            base, new = slot.base, top(layers)
            if all(value is base or value is ABSENT for value in (slot.value, new)):
                continue  # as under an edit, which leaves the object where it is
            for value in (base if layers else None, slot.value, new):
                if not is_plain(value):
                    wanted[id(value)] = value
            if id(base) not in wanted and base is not ABSENT and aliases.listed_names(layers):
                wanted[id(base)] = base
            # What was made during this import can only be held by modules imported in it.
            if narrow:
                maker = aliases.defining_module(base) if id(base) in wanted else slot.module
                narrow = self._is_new(slot) and maker in self._recent
        if not wanted:
            return {}
        modules: dict[str, Any] = sys.modules.copy()
        if narrow:
            own = {home for slot, layers in batch.items() for home in slot.homes(layers)}
            modules = self._recent | {home: modules.get(home) for home in own}
        holders = aliases.sweep(wanted, modules)
        if aliases.reach(b for s, layers in batch.items() for b in (*s.layers, *layers)) == "all":
            aliases.sweep_further(wanted, self._records.bindings(), holders)
        return holders

    def _is_new(self, slot: Slot) -> bool:
        return not slot.claims and slot.module in self._recent

    def write(
        self,
        slot: Slot,
        layers: Layers,
        followers: Iterable[Place] = (),
        copies: Iterable[Place] = (),
    ) -> None:
        """Bind the top layer in each place that the slot claims. With no layers, give them back."""
        journal, by_place, value = self._journal, self._records.by_place, top(layers)
        self._composer.current = binding = next(iter(layers or slot.layers or slot.spellings), None)
        may_be_compiled = slot.place.owner is not os.environ and not self._is_new(slot)
        if slot.is_deep() or slot.is_deep(layers):
            self._deep.setdefault(slot, slot.layers)
        spelled = {place.key: place for place in slot.spellings.values()}
        if layers and slot.place.owner is sys.modules:
            spelled.update(_parent_link(slot))

        claims = dict(slot.claims)
        for place in copies:
            # A name that a patch created has no original, and its importers keep what they got.
            below = next(iter(slot.layers.values())).below
            claims[place.key] = Claim(place, slot.value if below is ABSENT else below, slot.value)
            for named in (other for other in slot.layers if other.alias_names()):
                copied_as.setdefault(named.target.path, set()).add(place.name)
        for place in (*spelled.values(), *followers) if layers else ():
            if place.key not in claims and (place.key in spelled or place.key not in by_place):
                now = place.read()
                copied = now is slot.value and now is not ABSENT and place.spreads
                claims[place.key] = Claim(place, slot.base if copied else now, now)

        keepers = _keepers(slot, layers) if layers and len(claims) > len(spelled) else ()
        kept: dict[Key, Claim] = {}
        for key, claim in claims.items():
            place, before, after = claim
            stays = bool(layers) and (key in spelled or key[0] not in keepers)
            holder, wanted = self.holder_of(claim), value if stays else before
            if holder is place or (holder and wanted is not ABSENT):
                if wanted is not after:
                    self._store(binding, holder, wanted)
                    self.stale_code |= may_be_compiled
                after = wanted
            elif not layers and binding and not same(place.read(), before):
                text = f"{spelling(place)} was overwritten by someone else. Their value stays."
                self.warnings.append(binding.say(text))
            if stays:
                kept[key] = Claim(place, before, after)
            if (stays or key in spelled) != (by_place.get(key) is slot):
                journal.put(by_place, key, slot if stays or key in spelled else ABSENT)
        journal.set(slot, claims=kept, layers=layers, value=value)

    def write_deep(self) -> None:
        """For `aliases: deep`: claim the references inside other objects, and write them too."""
        if not self._deep:
            return
        from registry._binding.holders import Search

        search = Search(self._deep)
        for slot, earlier in list(self._deep.items()):
            if slot.base is not ABSENT:
                self._claim_holders(search, slot, earlier)
                self.write(slot, slot.layers)

    def _claim_holders(self, search: "Search", slot: Slot, earlier: Layers) -> None:
        from registry._binding.references import Unwrapped

        binding, old, by_place = (
            next(iter(slot.layers or earlier), None),
            top(earlier),
            self._records.by_place,
        )
        claims, remarks = dict(slot.claims), []

        def claim(holders: Iterable["Holder"], value: Any) -> None:
            for place in (h.place for h in holders if h.place and h.place.key not in by_place):
                claims[place.key] = Claim(Unwrapped(place, value), slot.base, value)

        if slot.is_deep(earlier) and old is not slot.value and old is not slot.base:
            certain, unsure = search.copies(slot, {*by_place.values(), *self._deep})
            claim(certain, old)
            if names := "; ".join(
                h.words for h in unsure if h.place and h.place.key not in by_place
            ):
                remarks.append(f"these keep the replacement, which several targets share: {names}.")
            if search.is_blind:
                remarks.append("objects that gc.freeze() hides may keep the replacement.")
        if slot.is_deep() and slot.has_new_object():
            holders = search.holders(slot, slot.base)
            claim(holders, slot.base)
            if old is not slot.value:
                if left := "; ".join(search.words(slot, (h for h in holders if not h.place))):
                    remarks.append(f"these keep the original, even with `deep`: {left}.")
                others = {h.place.key for h in search.holders(slot, slot.value) if h.place}
                self._journal.set(slot, deep_bystanders=frozenset(others - claims.keys()))
        self._journal.set(slot, claims=claims)
        self.warnings += map(binding.say, remarks) if binding else ()

    def _store(self, binding: Binding | None, place: Place, value: Any) -> None:
        try:
            self._journal.write(place, value)
            if not same(place.read(), value):
                raise AttributeError("its owner did not keep the value")
        except Exception as error:
            text = f"cannot write {spelling(place)}: {describe(error)}"
            raise (binding.error(TargetError, text) if binding else TargetError(text)) from error
        if type(place.owner) is Binding:
            self.redirected.append(place.owner)


def _parent_link(slot: Slot) -> dict[Key, Place]:
    """A submodule is also an attribute of its package, unless something else has that name."""
    parent, _, child = slot.place.name.rpartition(".")
    link = Attribute(sys.modules.get(parent), child)
    is_free = any(link.read() is known for known in (ABSENT, slot.base, slot.value))
    return {link.key: link} if parent in sys.modules and is_free else {}


def _keepers(slot: Slot, layers: Layers) -> set[int]:
    """The globals that keep the original in order to call it, such as the replacement's own."""
    own = () if aliases.listed_names(layers) else slot.homes(layers)
    return {id(namespace(sys.modules.get(home))) for home in (*own, *slot.displacers)}
