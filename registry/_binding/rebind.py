"""Writing a slot's new value to its spellings and aliases, or giving them their old ones back."""

import sys
from collections.abc import Mapping
from typing import Any

from registry._binding import aliases
from registry._binding.aliases import Holder, Holders
from registry._binding.copies import Copies
from registry._binding.journal import (
    ABSENT,
    Attribute,
    Journal,
    Key,
    Place,
    is_plain,
    same,
    spelling,
)
from registry._binding.layers import Composer
from registry._binding.records import (
    Binding,
    Held,
    Records,
    Slot,
    Steps,
    copied_as,
    listed_names,
    result_of,
)
from registry._binding.sources import homes
from registry._errors import TargetError, describe
from registry._modules import namespace, package_of


class Rebinder:
    """Carries out the writes of one attempt at a change."""

    def __init__(self, records: Records, journal: Journal, composer: Composer) -> None:
        self.records = records
        self.journal = journal
        self.composer = composer
        self.warnings: list[str] = []
        self.stale_code = False  # whether something that may have been compiled has changed
        self.redirected: list[Binding] = []  # whose replacement followed another patch
        self.copies = Copies(records)

    def flush(self, slots: Mapping[Slot, Steps], fresh: str | None) -> None:
        """Write a batch, with one sweep. `fresh` is a module whose first import is just ending."""
        recent = aliases.imported_since(fresh) if fresh else {}
        ids: set[int] = set()
        narrow = bool(fresh)
        for slot, steps in slots.items():
            is_new = not slot.held and slot.module in recent
            self.stale_code |= not is_new
            if slot.place.spreads:
                values = (slot.base if steps else None, slot.value, result_of(steps))
                ids.update(id(value) for value in values if not is_plain(value))
                if slot.base is not ABSENT and listed_names(steps):
                    ids.add(id(slot.base))
                # What was made during this import can only be held by modules imported in it.
                made_here = id(slot.base) not in ids or aliases.defining_module(slot.base) in recent
                narrow = narrow and is_new and made_here
        if narrow:
            for slot, steps in slots.items():
                recent.update((home, sys.modules.get(home)) for home in _homes(slot, steps))
        modules = recent if narrow else sys.modules.copy()
        holders = aliases.sweep(ids, modules.items()) if ids else {}
        if ids and any(_reach(slot.steps, steps) == "all" for slot, steps in slots.items()):
            aliases.sweep_classes(ids, holders)
            for binding in self.records.bindings:
                if id(binding.source) in ids:
                    place = Place(vars(binding), "source")
                    holders.setdefault(id(binding.source), []).append(Holder(place, ""))
        # Who copied a value is decided first: the answer rests on records that the writes change.
        late = {
            slot: self._copies(slot, steps, holders) for slot, steps in slots.items() if slot.steps
        }
        for slot, steps in slots.items():
            self._rebind(slot, steps, holders, late.get(slot, []))

    def _copies(self, slot: Slot, steps: Steps, holders: Holders) -> list[Holder]:
        if slot.base is ABSENT and (not steps or result_of(steps) is slot.value):
            return []
        if slot.value is slot.base or is_plain(slot.value) or not slot.place.spreads:
            return []
        everywhere = _reach(slot.steps, steps) == "all"
        return [
            holder
            for holder in holders.get(id(slot.value), ())
            if holder.place.key not in self.records.by_place
            and (holder.module or everywhere)
            and self.copies.is_copy(slot, holder.place)
        ]

    def _followers(self, slot: Slot, steps: Steps, holders: Holders) -> list[Holder]:
        """The holders of the original that are to follow the patch."""
        candidates = holders.get(id(slot.base), [])
        if not slot.place.spreads or all(h.place.key == slot.place.key for h in candidates):
            return []
        reach = _reach(steps)
        if reach == "none" or is_plain(slot.base):
            names = listed_names(steps)
            return [holder for holder in candidates if holder.module and holder.place.name in names]
        if reach == "all":
            own = {id(vars(layer)) for layer in slot.layers}
            return [holder for holder in candidates if id(holder.place.owner) not in own]
        candidates = [holder for holder in candidates if holder.module]
        packages = {package_of(layer.target.path) for layer in steps}
        if any(aliases.belongs_to(slot.base, package, candidates) for package in packages):
            return candidates
        return [holder for holder in candidates if package_of(holder.module) in packages]

    def _rebind(self, slot: Slot, steps: Steps, holders: Holders, copies: list[Holder]) -> None:
        journal, by_place = self.journal, self.records.by_place
        self.composer.current = layer = next(iter(steps or slot.steps or slot.layers), None)
        value = result_of(steps)
        spelled = {place.key: place for place in slot.layers.values()}
        if steps and slot.place.owner is sys.modules:
            parent, _, child = slot.place.name.rpartition(".")
            if parent in sys.modules:
                link = Attribute(sys.modules[parent], child)
                if any(link.read() is known for known in (ABSENT, slot.base, slot.value)):
                    spelled[link.key] = link

        claims = dict(slot.held)
        for holder in copies:
            # A name that a patch created has no original, and its importers keep what they got.
            below = next(iter(slot.steps.values())).below
            before = slot.value if below is ABSENT else below
            claims[holder.place.key] = Held(holder.place, before, slot.value)
            for named in (layer for layer in slot.steps if layer.alias_names):
                copied_as.setdefault(named.target.path, set()).add(holder.place.name)
        followers = self._followers(slot, steps, holders) if steps else ()
        newcomers = [h.place for h in followers if h.place.key not in by_place]
        for place in (*spelled.values(), *newcomers) if steps else ():
            if place.key not in claims:
                now = place.read()
                copied = now is slot.value and now is not ABSENT and place.spreads
                claims[place.key] = Held(place, slot.base if copied else now, now)

        keepers = _keepers(slot, steps) if steps and len(claims) > len(spelled) else ()
        held: dict[Key, Held] = {}
        for key, claim in claims.items():
            place = claim.place
            stays = bool(steps) and (key in spelled or key[0] not in keepers)
            now = place.read()
            if same(now, claim.after):
                self._write(layer, place, value if stays else claim.before)
                claim = Held(place, claim.before, value)
            elif not steps and layer and not same(now, claim.before):
                self.warnings.append(
                    f"{layer.label}: {spelling(place)} was overwritten by someone else while "
                    f"{layer.target.path} was patched. Their value stays."
                )
            if stays:
                held[key] = claim
            if stays or key in spelled:
                journal.put(by_place, key, slot)
            elif by_place.get(key) is slot:
                journal.put(by_place, key, ABSENT)

        if value is not slot.value:
            others = (holder.place.key for holder in holders.get(id(value), ()))
            journal.set(slot, bystanders=frozenset(key for key in others if key not in held))
        journal.set(slot, held=held, steps=steps, value=value)
        if slot.place.spreads:
            self.records.index(slot, journal)

    def _write(self, layer: Binding | None, place: Place, value: Any) -> None:
        try:
            changes = place.read() is not value
            self.journal.write(place, value)
            if not same(place.read(), value):
                raise AttributeError("its owner did not keep the value")
        except Exception as error:
            text = f"cannot write {spelling(place)}: {describe(error)}"
            raise (layer.error(TargetError, text) if layer else TargetError(text)) from error
        if changes and place.name == "source" and type(place) is Place:
            self.redirected += (b for b in self.records.bindings if vars(b) is place.owner)


def _reach(*groups: Steps) -> str:
    modes = {layer.target.aliases for steps in groups for layer in steps}
    return "all" if "all" in modes else "auto" if "auto" in modes else "none"


def _keepers(slot: Slot, steps: Steps) -> set[int]:
    """A replacement's own module keeps the original, so that it can call it."""
    own = () if listed_names(steps) else _homes(slot, steps)
    return {id(namespace(sys.modules.get(home))) for home in (*own, *slot.displacers)}


def _homes(slot: Slot, steps: Steps) -> set[str]:
    """The modules that define these layers' replacements."""
    found: set[Any] = set()
    for layer in steps:
        found.add(layer.home)
        if layer.target.action in ("replace", "wrap") and callable(layer.source):
            found |= homes(layer.source, slot.base)
    return found - {None}
