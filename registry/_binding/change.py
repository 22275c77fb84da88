"""One attempt at a change of bindings.

It runs under the engine's lock and so calls no foreign code, which might wait for an import that
waits for that lock. It lists such calls in `needs`. The binder then undoes the attempt, makes
the calls outside the lock, and tries again.
"""

import sys
from collections.abc import Callable, Iterable
from functools import partial
from types import FunctionType

from registry._binding import aliases
from registry._binding.journal import ABSENT, Journal, Place, same
from registry._binding.layers import Composer, Layer, conflict
from registry._binding.locate import (
    Found,
    Location,
    Locator,
    Missing,
    Question,
    Waiting,
    explain_absence,
)
from registry._binding.membership import Membership
from registry._binding.rebind import Rebinder
from registry._binding.records import Activation, Binding, Records, Slot, Steps, result_of
from registry._binding.targets import Targets
from registry._errors import TargetError
from registry._modules import is_loading
from registry._plan.options import Options


class Change:
    """Say what changes with `add`, `remove` and `revisit`; then call `settle`."""

    def __init__(self, records: Records, locator: Locator, composer: Composer) -> None:
        self.records = records
        self.locator = locator
        self.composer = composer
        self.journal = Journal()
        self.rebinder = Rebinder(records, self.journal, composer)
        self.targets = Targets(records, locator)
        self.members = Membership(records, self.journal)
        self.needs: list[Callable[[], object]] = []
        self.awaited: set[str] = set()  # modules that the bindings seen here wait for
        self.fresh: str | None = None  # a module whose first import is just ending
        self.wanted: str | None = None  # a module that an import is asking us for
        self._todo: dict[Binding, None] = {}
        self._seen: dict[Binding, None] = {}
        self._moving: set[Binding] = set()  # those that leave their old object, if they move
        self._dirty = self.members.dirty
        self._unwritten: dict[Slot, Steps] = {}
        self._unbuilt: set[Slot] = set()  # those whose composing is among the needs
        self._stale: dict[int, Slot] = {}  # objects about to be replaced

    def add(self, activation: Activation) -> None:
        self.journal.set(activation, live=True)
        for binding in activation.bindings:
            self._enter(binding)

    def adopt(self, binding: Binding) -> None:
        """Add a binding to a patch that is in effect."""
        if binding.activation.live:
            self.journal.set(binding.activation, bindings=[*binding.activation.bindings, binding])
            self._enter(binding)

    def _enter(self, binding: Binding) -> None:
        self.journal.put(self.records.bindings, binding, None)
        if binding.is_module:
            self.journal.put(self.records.providers, binding, None)
        self._todo[binding] = None

    def remove(self, activation: Activation) -> None:
        records = self.records
        self.journal.set(activation, live=False)
        for binding in activation.bindings:
            self.members.detach(binding)
            self.members.unwatch(binding)
            self._todo.pop(binding, None)
            for index in (records.bindings, records.providers, records.blocked):
                self.journal.put(index, binding, ABSENT)

    def adjust(self, activation: Activation, options: Options, rank: tuple[int, int]) -> None:
        """Give a patch its options and its place in the order, and restack what that affects."""
        reordered, reconfigured = rank != activation.rank, options is not activation.options
        self.journal.set(activation, options=options, rank=rank)
        for binding in activation.bindings if reordered or reconfigured else ():
            for slot in binding.slots:
                if len(slot.layers) > 1 or (reconfigured and binding.target.action == "wrap"):
                    self._dirty[slot] = None

    def revisit(self, bindings: Iterable[Binding]) -> None:
        """Look for these targets again, and bind on top of whatever is there now."""
        self._todo.update(dict.fromkeys(bindings))

    def refuse_conflicts(self) -> None:
        """Two replacements under one spelling conflict, whether or not it is imported yet."""
        last: dict[tuple[bool, str], Binding] = {}
        for binding in sorted(self.records.bindings, key=_order):
            target = binding.target
            if not target.excludes_others:
                continue
            spelling = (target.action == "env", target.path)
            earlier, last[spelling] = last.get(spelling), binding
            if earlier and not target.force and not same(earlier.target.source, target.source):
                raise conflict(earlier, binding)

    def settle(self) -> None:
        while self._todo or self._dirty or self._unwritten:
            self._settle_modules()
            if self.needs:
                return
            self._settle_attributes()
            if self.needs:
                return
            self._flush(list(self._unwritten))
        for binding in self._seen:
            self.members.watch(binding)

    def _settle_modules(self) -> None:
        """Whole modules come first and outermost first, as every other path leads through them."""
        while not self.needs:
            for slot in [slot for slot in self._dirty if slot.place.owner is sys.modules]:
                self._compose(slot)
                if not self.needs:
                    self._flush([slot])
            providers = [binding for binding in self._todo if binding.is_module]
            if not providers:
                return
            depth = min(len(binding.names) for binding in providers)
            for binding in providers:
                if len(binding.names) == depth:
                    del self._todo[binding]
                    self._take(binding, self.targets.locate_module(binding, self.wanted))

    def _settle_attributes(self) -> None:
        """Classes come before their members, and base classes before their heirs."""
        waves: dict[tuple[int, int], list[tuple[Binding, Location]]] = {(0, 0): []}
        todo, self._todo = self._todo, {}
        for binding in todo:
            self.composer.current = binding
            location = self.targets.locate(binding)
            waves.setdefault(_depth(location), []).append((binding, location))
        for depth in sorted(waves):
            for binding, location in waves[depth]:
                route = location.route if isinstance(location, Found | Missing) else ()
                if self._stale.keys().isdisjoint(route):
                    self._take(binding, location)
                else:  # for after the writes
                    self._todo[binding] = None
            for slot in sorted(self._dirty, key=lambda slot: _heritage(slot.place)):
                self._compose(slot)

    def _take(self, binding: Binding, location: Location | None) -> None:
        """Act on where a target turned out to be."""
        self._seen[binding] = None
        if not binding.activation.live or location is None:
            return
        self.composer.current = binding
        if binding.blocker and binding.blocker.is_cleared():
            binding.blocker = None
        self._note_blocker(binding)
        if isinstance(location, Question):
            if not binding.blocker:
                ask = partial(self.composer.attempt, binding, self.locator.ask, location)
                self.needs.append(ask)
        elif isinstance(location, Waiting):
            if binding in self._moving:
                self.members.detach(binding)
            self.journal.set(binding, module=location.module)
            self.awaited.add(location.module)
        elif isinstance(location, Found) and self.targets.may_bind(binding, location):
            self.members.attach(binding, location, moving=binding in self._moving)
            if location.module and is_loading(location.module):
                self.awaited.add(location.module)  # it may yet redefine the target
        elif not self.needs and binding.target.action != "stub":
            self._miss(binding, location)

    def _miss(self, binding: Binding, location: Found | Missing) -> None:
        absence = explain_absence(binding.target.path, location)
        if not binding.target.optional:
            raise binding.error(TargetError, absence)
        self.remove(binding.activation)
        self.journal.set(binding.activation, skipped=absence)

    def _note_blocker(self, binding: Binding) -> None:
        if binding.blocker:
            self.journal.put(self.records.blocked, binding, None)
            self.awaited.add(binding.blocker.module)
        elif binding in self.records.blocked:
            self.journal.put(self.records.blocked, binding, ABSENT)

    def _compose(self, slot: Slot) -> None:
        del self._dirty[slot]
        layers = []
        for binding in sorted(slot.layers, key=_order):
            self._note_blocker(binding)
            layers.append(Layer(binding, binding.source, binding.activation.options))
        above = self._inherit(slot) if slot.inherits else None
        steps = None if above else self.composer.compose(slot, slot.base, layers, run=False)
        if steps is None:
            self._unbuilt.add(slot)
            self.needs.append(partial(self.composer.build, slot, slot.base, layers, above))
        else:
            self._unwritten[slot] = steps
        shown = slot.base if slot.value is ABSENT else slot.value
        if shown is not ABSENT and (steps is None or result_of(steps) is not slot.value):
            self._stale[id(shown)] = slot

    def _inherit(self, slot: Slot) -> Slot | None:
        """Take the base from the classes above, as they will be. Returns one that is not built."""
        name, base = slot.place.name, ABSENT
        for cls in slot.place.owner.__mro__[1:]:
            above = self.records.by_place.get((id(cls), name))
            if above in self._unbuilt:
                return above
            base = cls.__dict__.get(name, ABSENT)
            held = above.held.get(above.place.key) if above else None
            if above in self._unwritten and (held is None or held.after is base):
                steps = self._unwritten[above]
                base = result_of(steps) if steps else held.before if held else base
            if base is not ABSENT:
                break
        self.journal.set(slot, base=base)
        return None

    def _flush(self, slots: list[Slot]) -> None:
        """Write these slots, then look again at whatever was reached through their old values."""
        batch = {slot: self._unwritten.pop(slot) for slot in slots}
        changed = [slot for slot, steps in batch.items() if result_of(steps) is not slot.value]
        passed = {id(v) for s in changed if not _is_leaf(s) for v in (s.base, s.value)}
        passed.discard(id(ABSENT))
        self.rebinder.flush(batch, self.fresh)
        self._stale = {key: slot for key, slot in self._stale.items() if slot not in batch}
        moved = [b for b in self.records.bindings if passed & set(b.route)] if passed else []
        moved = [binding for binding in moved if not binding.target.pinned]
        for slot in changed:
            owner, name = slot.place.owner, slot.place.name
            if owner is sys.modules:
                watchers = self.records.watchers.get(name, ())
                moved += (binding for binding in watchers if binding.target.path != name)
            elif issubclass(type(owner), type):
                for heir in aliases.subclasses(owner):
                    below = self.records.by_place.get((id(heir), name))
                    if below and below.inherits and below not in batch:
                        self._dirty[below] = None
        self._moving.update(moved)
        self.revisit(moved)
        while self.rebinder.redirected:
            self._dirty.update(dict.fromkeys(self.rebinder.redirected.pop().slots))


def _depth(location: Location) -> tuple[int, int]:
    if isinstance(location, Missing):
        return len(location.route) + 1, 0
    if not isinstance(location, Found):
        return 0, 0
    return len(location.route), _heritage(location.place)


def _heritage(place: Place) -> int:
    return len(place.owner.__mro__) if issubclass(type(place.owner), type) else 0


def _order(binding: Binding) -> tuple[tuple[int, int], int]:
    return binding.activation.rank, binding.index


def _is_leaf(slot: Slot) -> bool:
    """Whether no other path can lead through this slot's object."""
    return isinstance(slot.base, FunctionType | staticmethod | classmethod | property | str | int)
