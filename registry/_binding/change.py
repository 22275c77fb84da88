"""One attempt at a change of bindings.

It runs under the engine's lock and so calls no foreign code, which might wait for an import that
waits for that lock. It lists such calls in `needs`. The binder then undoes the attempt, makes
the calls outside the lock, and tries again.
"""

import sys
from collections.abc import Callable, Iterable
from functools import partial
from types import CodeType, FunctionType
from typing import Any

from registry._binding import pytorch
from registry._binding.aliases import subclasses
from registry._binding.hazards import hazards
from registry._binding.journal import Journal, Place
from registry._binding.layers import Composer, Recipe
from registry._binding.locate import (
    Found,
    Location,
    Locator,
    Missing,
    Question,
    Waiting,
    explain_absence,
)
from registry._binding.records import Activation, Binding, Layers, Part, Records, Slot, top
from registry._binding.slots import Slots
from registry._binding.sources import Blocker
from registry._binding.writer import Writer
from registry._errors import TargetError
from registry._modules import (
    ABSENT,
    inherited,
    is_loading,
    is_module,
    loading_in,
    prefixes,
)
from registry._plan.options import Options

# No path leads through one of these.
_LEAVES = (FunctionType, CodeType, staticmethod, classmethod, property, str, int)


class Change:
    """Say what changes with `add`, `remove` and `revisit`; then call `settle`.

    `fresh` is a module whose first import is just ending, and `wanted` one that an import asks for.
    """

    def __init__(
        self,
        records: Records,
        locator: Locator,
        composer: Composer,
        fresh: str | None = None,
        wanted: str | None = None,
    ) -> None:
        self.journal = Journal()
        self.writer = Writer(records, self.journal, composer, fresh)
        self.needs: list[Callable[[], object]] = []
        self.awaited: set[str] = set()  # modules that the bindings seen here wait for
        self.removed = False
        self._records = records
        self._locator = locator
        self._composer = composer
        self._wanted = wanted
        self._todo: dict[Binding, None] = {}  # to locate
        self._seen: list[Binding] = []
        self._added: set[Activation] = set()
        self._slots = Slots(records, self.journal, self.writer)
        self._unbuilt: set[Slot] = set()  # those whose composing has to wait for the needs
        self._unwritten: dict[Slot, Layers] = {}
        self._stale: set[int] = set()  # ids of replaced objects that a path may lead through

    def add(self, activation: Activation, bindings: list[Binding] | None = None) -> None:
        """Put a patch in effect, or give further bindings to one that is."""
        if bindings is None:
            self._added.add(activation)
            self.journal.set(activation, live=True)
            self.journal.put(self._records.activations, activation, None)
        elif activation.live:
            self.journal.set(activation, bindings=activation.bindings + bindings)
        for binding in (bindings or activation.bindings) if activation.live else ():
            self._todo[binding] = None
            for listed in self._records.lists_of(binding):
                self.journal.put(listed, binding, None)

    def remove(self, activation: Activation) -> None:
        self.removed = True
        self.journal.set(activation, live=False)
        self.journal.put(self._records.activations, activation, ABSENT)
        for binding in activation.bindings:
            self._slots.detach(binding)
            self._todo.pop(binding, None)
            for listed in self._records.lists_of(binding):
                self.journal.put(listed, binding, ABSENT)

    def adjust(self, activation: Activation, options: Options, rank: int) -> None:
        """Give a patch its options and its place in the order, and restack what that affects."""
        reconfigured = options is not activation.options
        if reconfigured or rank != activation.rank:
            self.journal.set(activation, options=options, rank=rank)
            for binding in activation.bindings:
                for slot in binding.slots:
                    if len(slot.spellings) > 1 or (
                        reconfigured and binding.target.action == "wrap"
                    ):
                        self._slots.dirty[slot] = None

    def revisit(self, bindings: Iterable[Binding]) -> None:
        """Look for these targets again, and bind on top of whatever is there now."""
        self._todo.update((binding, None) for binding in bindings if binding.activation.live)

    def settle(self) -> None:
        while self._todo or self._slots.dirty:
            for step in (self._settle_modules, self._settle_attributes, self._flush):
                step()
                if self.needs:
                    return
        self.writer.write_deep()
        self._records.watch(self._seen)

    def _settle_modules(self) -> None:
        """Whole modules come first and outermost first, as every other path leads through them."""
        while not self.needs:
            for slot in [slot for slot in self._slots.dirty if slot.place.owner is sys.modules]:
                self._compose(slot)
                if not self.needs:
                    self._flush()
            providers = [binding for binding in self._todo if binding.is_module]
            if not providers:
                return
            depth = min(len(binding.names) for binding in providers)
            for binding in providers:
                if len(binding.names) == depth:
                    del self._todo[binding]
                    self._take(binding, self._locator.module(binding, self._wanted))

    def _settle_attributes(self) -> None:
        """Classes come before their members, and base classes before their heirs."""
        waves: dict[int, list[tuple[Binding, Location, tuple[int, ...]]]] = {0: []}
        for pattern in [binding for binding in self._todo if binding.is_pattern]:
            del self._todo[pattern]
            self._expand(pattern)
        todo, self._todo = self._todo, {}
        for binding in (b for b in todo if not b.whole or (b.place and not b.skipped)):
            self._composer.current = binding
            location = self._locator.target(binding)
            route = location.route if isinstance(location, (Found, Missing)) else ()
            depth = len(route) + isinstance(location, Missing)
            waves.setdefault(depth, []).append((binding, location, route))
        for depth in sorted(waves):
            for binding, location, route in waves[depth]:
                if self._stale.isdisjoint(route):
                    self._take(binding, location)
                else:  # for after the writes
                    self._todo[binding] = None
            for slot in sorted(self._slots.dirty, key=lambda slot: len(slot.place.classes)):
                self._compose(slot)

    def _expand(self, pattern: Binding) -> None:
        self._composer.current = pattern
        if self._locator.lacks_package(pattern):
            self._miss(pattern, explain_absence("", Missing("", None, pattern.names[0])))
        elif pattern not in self._locator.matches:
            self._need(pattern, partial(self._locator.search, pattern))
        else:
            parts, searched = self._locator.matches[pattern]
            self.awaited.update(filter(is_loading, searched))
            self._adopt(
                pattern, parts, [p for p in pattern.current_parts() if p.module in searched]
            )

    def _adopt(self, whole: Binding, parts: list[Part], instead_of: list[Binding]) -> None:
        """Give a binding these parts. One that it had already moves on to its new place."""
        activation, adopted = whole.activation, []
        for name, target, place, module, skipped, class_place in parts:
            part = whole.parts.get(name) or Binding(activation, target, whole.index, whole)
            whole.parts[name] = part
            self.journal.set(
                part, place=place, module=module, skipped=skipped, class_place=class_place
            )
            adopted.append(part)
            if skipped:
                self._slots.detach(part)
        self._slots.dismiss({*instead_of}.difference(adopted))
        known = {*activation.bindings}
        if new := [part for part in adopted if part not in known]:
            self.add(activation, new)
        self.revisit(adopted)

    def _need(self, binding: Binding, work: Callable[[], None]) -> None:
        self.needs += partial(setattr, self._composer, "current", binding), work

    def _is_alike(self, binding: Binding, location: Location) -> bool:
        """For `like` on a plain path. False also while the answer is being fetched."""
        found = location if isinstance(location, Found) and location.value is not ABSENT else None
        key = binding, found and found.place.key
        if key not in self._locator.differences:
            self._need(binding, partial(self._locator.compare, binding, found))
            return False
        self.journal.set(binding, skipped=self._locator.differences[key])
        if found and binding.skipped:
            self._slots.detach(binding)
            self.journal.set(binding, module=found.module)
        return not binding.skipped

    def _take(self, binding: Binding, location: Location | None) -> None:
        """Act on where a target turned out to be."""
        self._seen.append(binding)
        if not binding.activation.live or location is None:
            return
        self._composer.current = binding
        if binding.blocker and binding.blocker.is_cleared():
            binding.blocker = None
        if binding.is_in_torch and not binding.blocker and (name := pytorch.unfinished_import()):
            binding.blocker = Blocker(name)
        packages = binding.activation.patch.after_import
        if packages and not (binding.blocker or binding.is_module or binding.is_bound()):
            binding.blocker = next(map(Blocker, loading_in(packages)), None)
        self._note_blocker(binding)
        if binding.target.like and not binding.whole and not self._is_alike(binding, location):
            return
        if isinstance(location, Found) and self._may_bind(binding, location):
            if not (
                binding.slots
                or binding.is_part_of_edit()
                or binding.is_module
                or binding.target.pinned
            ):
                self.writer.warnings += map(binding.say, hazards(binding, location))
            self._slots.attach(binding, location)
            if location.module and is_loading(location.module):
                self.awaited.add(location.module)  # it may yet redefine the target
        elif isinstance(location, Question):
            if not binding.blocker:
                ask = partial(self._composer.attempt, binding, self._locator.ask, location)
                self.needs.append(ask)
        elif isinstance(location, Waiting):
            if binding in self._slots.moving:
                self._slots.detach(binding)
            self.journal.set(binding, module=location.module)
            self.awaited.add(location.module)
        elif not self.needs and binding.target.action != "stub":
            self._miss(binding, explain_absence(binding.target.path, location))

    def _may_bind(self, binding: Binding, found: Found) -> bool:
        target = binding.target
        if found.value is not ABSENT or target.action == "env":
            return True
        if target.create == "global":
            return is_module(found.place.owner)
        if binding.is_module or target.create:
            return True
        return any(
            b.target.create and b.target.path == target.path for b in self._records.bindings()
        )

    def _miss(self, binding: Binding, absence: str) -> None:
        if not binding.target.optional:
            raise binding.error(TargetError, absence)
        bound = [other.target.path for other in binding.activation.bindings if other.is_bound()]
        if bound and binding.activation not in self._added:
            text = f"{absence} So the whole patch is taken back, from {', '.join(bound)} too."
            self.writer.warnings.append(binding.say(text))
        self.remove(binding.activation)
        self.journal.set(binding.activation, skipped=absence)

    def _note_blocker(self, binding: Binding) -> None:
        if binding.blocker:
            self._records.blocked[binding] = None
            self.awaited.add(binding.blocker.module)

    def _compose(self, slot: Slot) -> None:
        """Stack a slot's layers. One that can have aliases is written with the next batch."""
        del self._slots.dirty[slot]
        place, recipes = slot.place, []
        for binding in sorted(slot.spellings, key=Binding.order):
            self._note_blocker(binding)
            recipes.append((binding, binding.source, binding.activation.options))
        above = None
        if slot.inherits:
            self.journal.set(slot, base=inherited(place.classes[1:], place.name))
            members = self._members(place.classes[1:], place)
            above = next((member for member in members if member in self._unbuilt), None)
            recipes = _without_inherited(recipes, slot.base, members)
        layers = None if above else self._composer.compose(slot, slot.base, recipes, False)
        changes = layers is None or top(layers) is not slot.value
        if changes and not isinstance(slot.base, _LEAVES):
            self._stale.update(id(v) for v in (slot.base, slot.value) if v is not ABSENT)
        if layers is not None and self._records.edits:
            self._adopt_edits(slot, layers)
        if layers is None:
            self._unbuilt.add(slot)
            self.needs.append(partial(self._composer.build, slot, slot.base, recipes, above))
        elif place.spreads:
            self._unwritten[slot] = layers
        else:
            self.writer.write(slot, layers)
            heirs = (
                self._members(subclasses(place.owner), place) if changes and place.classes else ()
            )
            self._slots.dirty.update((heir, None) for heir in heirs if heir.inherits)

    def _adopt_edits(self, slot: Slot, layers: Layers) -> None:
        from registry._binding import editing  # imported by now: see `Binder.prepare`

        for edit in (
            b for b in slot.spellings if b.target.action == "edit" and b.slots[-1] is slot
        ):
            self._composer.current = edit
            self._adopt(
                edit, editing.parts(edit, slot) if edit in layers else [], edit.current_parts()
            )

    def _members(self, classes: Iterable[type], place: Place) -> list[Slot]:
        """The slots of this place's name in these classes."""
        found = (self._records.by_place.get((id(cls), place.name)) for cls in classes)
        return [slot for slot in found if slot]

    def _flush(self) -> None:
        """Write the batch, then look again at whatever was reached through a replaced object."""
        batch, self._unwritten = self._unwritten, {}
        stale, self._stale = self._stale, set()
        modules = {
            slot.place.name
            for slot, layers in batch.items()
            if slot.place.owner is sys.modules and top(layers) is not slot.value
        }
        self.writer.write_batch(batch)
        for binding in self._records.bindings() if stale or modules else ():
            in_object = not (binding.target.pinned or stale.isdisjoint(binding.route))
            way = (binding.module, *prefixes(binding.names)) if modules else ()
            if in_object or (
                not binding.whole and modules.intersection(way) - {binding.target.path}
            ):
                self._slots.moving.add(binding)
                self._todo[binding] = None
        while self.writer.redirected:
            self._slots.dirty.update(dict.fromkeys(self.writer.redirected.pop().slots))


def _without_inherited(recipes: list[Recipe], base: Any, members: list[Slot]) -> list[Recipe]:
    """Leave out the wrappers that an inherited member has already, or they would run twice."""
    for member in (member for member in members if member.layers):
        if member.value is not base:
            break
        base = member.base
        for layer in (layer for b, layer in member.layers.items() if b.target.action == "wrap"):
            recipes = [
                r for r in recipes if r[1] is not layer.source or not r[2].agree(layer.arguments)
            ]
    return recipes
