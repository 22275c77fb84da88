"""Writing a slot's new value to its places and aliases, or giving them their old ones back."""

import sys
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

from registry._binding.composer import Composer
from registry._binding.core.authors import author, defining_module
from registry._binding.core.binding import Binding, copied_as
from registry._binding.core.journal import Journal, Refusal
from registry._binding.core.places import Key, ModuleEntry, Place, describe_place, is_plain
from registry._binding.core.records import Records
from registry._binding.core.slot import Claim, Layers, Slot, is_deep, top
from registry._binding.core.warnings import Warnings
from registry._binding.reach import aliases
from registry._binding.reach.covers import Covers, Whereabouts
from registry._binding.reach.leftovers import Leftover, leftover_of
from registry._binding.reach.provenance import Provenance
from registry._binding.reach.wrapping import ways_to
from registry._errors import TargetError, describe
from registry._model import same
from registry._modules import ABSENT, namespace


class Writer:
    """Carries out the writes of one attempt. `fresh` is a module whose first import is ending."""

    def __init__(
        self,
        records: Records,
        journal: Journal,
        composer: Composer,
        covers: Covers,
        fresh: str | None,
    ) -> None:
        self.provenance = Provenance(records)
        self.warnings = Warnings()
        self.stale_code = False  # whether something that may have been compiled has changed
        self.written: list[Place] = []  # for the change to take, and to follow up
        self.leftovers: list[Leftover] = []
        self._records = records
        self._journal = journal
        self._composer = composer
        self._covers = covers
        self._fresh = fresh
        self._deep: dict[Slot, Layers] = {}  # with the layers that each had before

    def write_batch(self, batch: Mapping[Slot, Layers]) -> None:
        """Write slots that may have aliases, with one sweep for all of them."""
        found = self._sweep(batch)
        unclaimed = {}
        for object_id, holders in found.items():
            unclaimed[object_id] = [h for h in holders if h.place.key not in self._records.by_place]
        # Who copied a value is decided first: the answer rests on records that the writes change.
        copies = {}
        for slot, layers in batch.items():
            if slot.base is not ABSENT or (layers and top(layers) is not slot.value):
                holders = unclaimed.get(id(slot.value), [])
                copies[slot] = self.provenance.copies(slot, layers, holders)
        for slot, layers in batch.items():
            old = slot.value
            followers = aliases.followers(slot, layers, found) if layers else []
            self.write(slot, layers, followers, copies.get(slot, []))
            if slot.value is not old:
                holding = {alias.place.key for alias in found.get(id(slot.value), ())}
                others = frozenset(holding - slot.claims.keys())
                self._journal.set(slot, held_replacement_before=others)

    def _sweep(self, batch: Mapping[Slot, Layers]) -> aliases.Aliases:
        """Every global that holds an original, an old value or a new one."""
        wanted: set[int] = set()
        all_are_new = bool(self._fresh)
        for slot, layers in batch.items():
            objects = _objects_to_find(slot, layers)
            wanted.update(map(id, objects))
            if objects and all_are_new:
                finds_base = objects[0] is slot.base
                maker = defining_module(slot.base) if finds_base else slot.module
                all_are_new = self._is_new(slot) and maker in self._recent
        if not wanted:
            return {}
        if all_are_new:
            # What was made during this import can only be held by modules imported in it.
            modules = dict(self._recent)
            for slot, layers in batch.items():
                self._journal.set(slot, bound_at_import=True)
                modules.update({home: sys.modules.get(home) for home in slot.homes(layers)})
        else:
            modules = sys.modules.copy()
        found = aliases.sweep(wanted, modules)
        bindings = [b for slot, layers in batch.items() for b in (*slot.layers, *layers)]
        if aliases.reach(bindings) == "all":
            aliases.sweep_further(wanted, self._records.bindings(), found)
        return found

    @cached_property
    def _recent(self) -> dict[str, Any]:
        return aliases.imported_since(self._fresh) if self._fresh else {}

    def _is_new(self, slot: Slot) -> bool:
        """Whether it is bound for the first time, in a module that this import has brought."""
        return not slot.claims and slot.module in self._recent

    def write(
        self,
        slot: Slot,
        layers: Layers,
        followers: Iterable[Place] = (),
        copies: Iterable[Place] = (),
    ) -> None:
        """Bind the top layer in each place that the slot claims. With no layers, give them back.

        `followers` are aliases of the original, and `copies` places that have taken the slot's
        value since it was last written. Both are claimed now.
        """
        self._composer.current = next(iter(layers or slot.layers or slot.places), None)
        if is_deep(slot.layers) or is_deep(layers):
            self._deep.setdefault(slot, slot.layers)
        targets = _target_places(slot, layers)
        claims = {**slot.claims, **_claims_on_copies(slot, copies)}
        patched: set[Key] = set()
        if layers:
            for place in (*targets.values(), *followers):
                is_free = place.key in targets or place.key not in self._records.by_place
                if is_free and place.key not in claims:
                    claims[place.key] = self._first_claim(slot, place)
            other_names = claims.keys() - targets.keys()
            patched = claims.keys() - _keeping_original(slot, layers, other_names)

        # All are looked for before any is written, as one may lie inside another's wrapper.
        whereabouts = {key: self._covers.whereabouts(slot, claims[key]) for key in claims}
        kept = {}
        for key, claim in claims.items():
            if key in patched:
                kept[key] = self._bind(slot, claim, whereabouts[key], top(layers))
            else:
                self._give_back(slot, claim, whereabouts[key], is_reverted=not layers)
            is_ours = key in patched or key in targets
            if is_ours != (self._records.by_place.get(key) is slot):
                self._journal.put(self._records.by_place, key, slot if is_ours else ABSENT)
        if leftover := leftover_of(slot.place, slot.layers, layers):
            self.leftovers.append(leftover)
        self._journal.set(slot, claims=kept, layers=layers, value=top(layers))
        self._records.index(slot, self._journal)

    def _first_claim(self, slot: Slot, place: Place) -> Claim:
        is_covered = slot.beneath and not slot.claims and place.key == slot.place.key
        now = slot.beneath.read() if slot.beneath and is_covered else place.read()
        is_copy = now is slot.value and now is not ABSENT and place.can_have_aliases
        return Claim(place, before=slot.base if is_copy else now, after=now)

    def _bind(self, slot: Slot, claim: Claim, whereabouts: Whereabouts, value: Any) -> Claim:
        """Write the new value, unless someone has overwritten the old one."""
        if not whereabouts.places:
            return claim
        if value is not claim.after:
            for place in whereabouts.places:
                try:
                    self._store(slot, place, value)
                except Exception as error:
                    raise self._cannot_write(claim.place, error) from error
        return claim._replace(after=value)

    def _give_back(
        self, slot: Slot, claim: Claim, whereabouts: Whereabouts, *, is_reverted: bool
    ) -> None:
        """Write what the place held before. One that no longer takes it does not stop a revert."""
        before, places = claim.before, whereabouts.places
        if whereabouts.is_in_wrapper and before is ABSENT:
            before = slot.base  # which the place only inherited, and the wrapper has to call
            if before is ABSENT:
                places = []
        now = claim.place.read()
        if is_reverted and not places and not same(now, before):
            self._warn(f"these were overwritten by {author(now)}, whose value stays", claim.place)
        if before is claim.after:
            return
        for place in places:
            try:
                self._store(slot, place, before)
            except Refusal as refusal:
                text = f"these keep the patch, as they refuse a write ({refusal})"
                self._warn(text, claim.place)
            except Exception as error:
                raise self._cannot_write(claim.place, error) from error

    def _store(self, slot: Slot, place: Place, value: Any) -> None:
        self._journal.write(place, value)
        self.written.append(place)
        if slot.module and not self._is_new(slot):  # an environment variable has no module
            self.stale_code = True

    def _cannot_write(self, place: Place, error: Exception) -> TargetError:
        cause = error if isinstance(error, Refusal) else describe(error)
        text = f"cannot write {describe_place(place)}: {cause}"
        binding = self._composer.current
        return TargetError(binding.say(text) if binding else text)

    def _warn(self, heading: str, place: Place) -> None:
        if binding := self._composer.current:
            label = binding.activation.patch.label()
            self.warnings.add(f"{label}: {heading}", describe_place(place))

    def write_deep(self) -> None:
        """For `aliases: deep`: claim the places inside other objects, and write them too."""
        if not self._deep:
            return
        from registry._binding.reach.deep import Search  # imported by now: see `Binder.prepare`

        search = Search(self._deep)
        for slot, earlier in list(self._deep.items()):
            if slot.base is ABSENT:
                continue
            claims, remarks = search.claim(slot, taken=self._records.by_place)
            self._journal.set(slot, claims={**slot.claims, **{c.place.key: c for c in claims}})
            binding: Binding = next(iter(slot.layers or earlier))
            for remark in remarks:
                self.warnings.add(binding.say(remark))
            self.write(slot, slot.layers)


def _objects_to_find(slot: Slot, layers: Layers) -> list[Any]:
    """The objects whose aliases matter as a slot gets these layers. The original comes first."""
    targets = [binding.target for binding in (*slot.layers, *layers)]
    if all(target.is_temporary and target.aliases == "none" for target in targets):
        return []  # as with `mock.patch`, whoever copies the value meanwhile keeps it
    values = [value for value in (slot.value, top(layers)) if value is not ABSENT]
    if all(value is slot.base for value in values):
        return []  # as under an edit, which leaves the object where it is
    objects = [value for value in values if not is_plain(value)]
    if layers and slot.base is not ABSENT:
        if not is_plain(slot.base) or aliases.listed_names(layers):
            objects.insert(0, slot.base)
    return objects


def _target_places(slot: Slot, layers: Layers) -> dict[Key, Place]:
    """The places that the bindings name, as opposed to the aliases that follow them."""
    places = {place.key: place for place in slot.places.values()}
    if layers and isinstance(slot.place, ModuleEntry) and (link := slot.place.in_package()):
        # The package may have something else under its submodule's name.
        if any(link.read() is known for known in (ABSENT, slot.base, slot.value)):
            places[link.key] = link
    return places


def _claims_on_copies(slot: Slot, copies: Iterable[Place]) -> dict[Key, Claim]:
    claims = {}
    for place in copies:
        below = next(iter(slot.layers.values())).below
        # A name that a patch created has no original, and its importers keep what they got.
        claims[place.key] = Claim(place, slot.value if below is ABSENT else below, slot.value)
        for binding in slot.layers:
            if binding.alias_names():
                copied_as.setdefault(binding.target.path, set()).add(place.name)
    return claims


def _keeping_original(slot: Slot, layers: Layers, other_names: set[Key]) -> set[Key]:
    """The aliases that keep the original, as the patch calls it through them.

    Those are in the replacement's own module, or are named in the replacement's code.
    """
    if not other_names:
        return set()
    modules = set(slot.overwriting_modules)
    named: set[Key] = set()
    if not aliases.listed_names(layers):
        # What `patched` is given is usually a closure of its caller, whose aliases are to follow.
        modules |= slot.homes({b: layers[b] for b in layers if not b.target.is_temporary})
        for layer in layers.values():
            for held in (slot.base, slot.value):  # an earlier patch may have claimed the alias
                if layer.value is not held:
                    named.update(place.key for place in ways_to(held, layer.value))
    module_ids = {id(namespace(sys.modules.get(module))) for module in modules}
    return {key for key in other_names if key in named or key[0] in module_ids}
