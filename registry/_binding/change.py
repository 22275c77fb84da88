"""One attempt at a change of bindings.

It runs under the engine's lock and so calls no foreign code, which might wait for an import that
waits for that lock. It lists such calls in `needs`. The binder then undoes the attempt, makes
the calls outside the lock, and tries again.
"""

import os
import sys
from collections.abc import Callable, Iterable
from functools import partial
from types import FunctionType
from typing import Any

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
    is_absent,
)
from registry._binding.rebind import Rebinder, Steps, result_of, spreads
from registry._binding.records import Activation, Binding, Records, Slot
from registry._binding.sources import homes
from registry._errors import TargetError
from registry._modules import is_loading, is_module, package_of, prefixes
from registry._plan.options import Options


class Change:
    """Say what changes with `add`, `remove` and `revisit`; then call `settle`."""

    def __init__(self, records: Records, locator: Locator, composer: Composer) -> None:
        self.records = records
        self.locator = locator
        self.composer = composer
        self.journal = Journal()
        self.rebinder = Rebinder(records, self.journal, composer)
        self.needs: list[Callable[[], object]] = []
        self.awaited: set[str] = set()  # modules that the bindings seen here wait for
        self.fresh: str | None = None  # a module whose first import is just ending
        self.wanted: str | None = None  # a module that an import is asking us for
        self._todo: dict[Binding, None] = {}
        self._seen: dict[Binding, None] = {}
        self._moving: set[Binding] = set()  # those that leave their old object, if they move
        self._dirty: dict[Slot, None] = {}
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
            self._detach(binding)
            self._todo.pop(binding, None)
            for index in (records.bindings, records.providers, records.blocked):
                self.journal.put(index, binding, ABSENT)
            for name in binding.watched:
                self.journal.put(records.watchers[name], binding, ABSENT)
                if not records.watchers[name]:
                    self.journal.put(records.watchers, name, ABSENT)
            self.journal.set(binding, watched=())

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
            if target.action in ("wrap", "stub") or target.optional:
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
            self._watch(binding)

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
                    self._take(binding, self._locate_module(binding))

    def _settle_attributes(self) -> None:
        """Classes come before their members, and base classes before their heirs."""
        waves: dict[tuple[int, int], list[tuple[Binding, Location]]] = {(0, 0): []}
        todo, self._todo = self._todo, {}
        for binding in todo:
            location = self._locate(binding)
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

    def _locate(self, binding: Binding) -> Location:
        self.composer.current = binding
        if binding.target.action == "env":
            place = Place(os.environ, binding.target.path)
            return Found(place, place.read(), "", ())
        location = self.locator.locate(binding.names, binding.key)
        if isinstance(location, Missing) and (not location.spelling or is_module(location.owner)):
            name = f"{location.spelling}.{location.name}".lstrip(".")
            if any(other.target.path == name for other in self.records.providers):
                return Waiting(name)
        return location

    def _locate_module(self, binding: Binding) -> Location | None:
        """None for a stub that is not needed."""
        self.composer.current = binding
        name, is_stub = binding.target.path, binding.target.action == "stub"
        place = Place(sys.modules, name)
        found = Found(place, place.read(), name, ())
        if place.key in self.records.by_place or name == self.wanted:
            return found
        if sys.modules.get(name) is not None:
            return None if is_stub else Waiting(name) if is_loading(name) else found
        parent, _, child = name.rpartition(".")
        if not parent:
            known = is_stub or binding.target.create or self.locator.exists(name)
            return Waiting(name) if known else Missing("", None, name)
        outer = self._locate(binding)
        if not isinstance(outer, Found):
            return outer
        if self.locator.exists(name):
            return None if is_stub else Waiting(name)
        if outer.value is not ABSENT or not is_module(outer.place.owner):
            return None if is_stub else Missing(parent, outer.place.owner, f"module {child}")
        creates = is_stub or binding.target.create
        return found if creates else Missing(parent, outer.place.owner, child)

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
                self._detach(binding)
            self.journal.set(binding, module=location.module)
            self.awaited.add(location.module)
        elif isinstance(location, Found) and self._may_bind(binding, location):
            self._attach(binding, location)
        elif not self.needs and binding.target.action != "stub":
            self._miss(binding, location)

    def _may_bind(self, binding: Binding, found: Found) -> bool:
        if not is_absent(found) or binding.target.action == "env":
            return True
        if binding.target.create == "global":
            return is_module(found.place.owner)
        if binding.is_module or binding.target.create:
            return True
        path = binding.target.path
        return any(b.target.create and b.target.path == path for b in self.records.bindings)

    def _miss(self, binding: Binding, location: Found | Missing) -> None:
        absence = explain_absence(binding.target.path, location)
        if not binding.target.optional:
            raise binding.error(TargetError, absence)
        self.remove(binding.activation)
        self.journal.set(binding.activation, skipped=absence)

    def _watch(self, binding: Binding) -> None:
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

    def _note_blocker(self, binding: Binding) -> None:
        if binding.blocker:
            self.journal.put(self.records.blocked, binding, None)
            self.awaited.add(binding.blocker.module)
        elif binding in self.records.blocked:
            self.journal.put(self.records.blocked, binding, ABSENT)

    def _attach(self, binding: Binding, found: Found) -> None:
        journal, place = self.journal, found.place
        slot = self._slot_at(place, found.value) or self._slot_of_object(binding, found)
        if slot is None:
            slot = Slot(place, found.value, found.module)
        if binding in self._moving and slot not in binding.slots:
            self._detach(binding)
        journal.set(slot, layers={**slot.layers, binding: place})
        journal.put(self.records.by_place, place.key, slot)
        older = [other for other in binding.slots if other is not slot]
        journal.set(binding, slots=(*older, slot), route=found.route, module=found.module)
        if found.module and is_loading(found.module):
            self.awaited.add(found.module)  # it may yet redefine the target
        if spreads(place):
            self.rebinder.index(slot)
        self._dirty[slot] = None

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
        if not spreads(found.place):
            return None
        for slot in self.records.by_object.get(id(found.value), ()):
            if found.value is not slot.base:
                if self.rebinder.is_copy(slot, found.place):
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

    def _detach(self, binding: Binding) -> None:
        for slot in binding.slots:
            layers = dict(slot.layers)
            key = layers.pop(binding).key
            self.journal.set(slot, layers=layers)
            if key not in slot.held and all(place.key != key for place in layers.values()):
                self.journal.put(self.records.by_place, key, ABSENT)
            self._dirty[slot] = None
        self.journal.set(binding, slots=())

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
