"""One attempt at a change of bindings.

It runs under the engine's lock and so calls no foreign code, which might wait for an import that
waits for that lock. It lists such calls in `needs`. The binder then undoes the attempt, makes
the calls outside the lock, and tries again.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from types import CodeType, FunctionType
from typing import Any

from registry._binding.composer import Composer, Composition
from registry._binding.core.binding import Activation, Binding, Outcome, Part, Role
from registry._binding.core.journal import Journal
from registry._binding.core.locate import Locator, explain_absence
from registry._binding.core.locations import (
    Found,
    Location,
    Missing,
    Need,
    Parts,
    Skipped,
    Unfit,
    Waiting,
)
from registry._binding.core.places import ModuleEntry
from registry._binding.core.slot import Layers, Slot, top
from registry._binding.reach.aliases import subclasses
from registry._binding.reach.edited_code import write_copies
from registry._binding.slots import Slots
from registry._binding.stacking import NOT_BOUND, Recipe, without_inherited
from registry._binding.writer import Writer
from registry._errors import ConstraintError, TargetError
from registry._modules import ABSENT, inherited, is_loading, prefixes
from registry._plan.options import Options

# No path leads through one of these.
_LEAVES = (FunctionType, CodeType, staticmethod, classmethod, property, str, int)


class Change:
    """Say what changes with `add`, `remove`, `adjust` and `revisit`; then call `settle`.

    `fresh` is a module whose first import is just ending.
    """

    def __init__(self, locator: Locator, composer: Composer, fresh: str | None = None) -> None:
        records, covers = locator.records, locator.covers
        self.journal = Journal()
        self.writer = Writer(records, self.journal, composer, covers, fresh)
        self.needs: list[Callable[[], object]] = []
        self.awaited: set[str] = set()  # modules that the bindings seen here wait for
        self.stale_caches: list[Any] = []  # for the binder to clear, outside the lock
        self.added: set[Activation] = set()
        self.removed = False
        self._records = records
        self._locator = locator
        self._composer = composer
        self._slots = Slots(records, self.journal, self.writer.provenance, covers)
        self._todo: dict[Binding, None] = {}  # to locate
        self._seen: list[Binding] = []
        self._moving: set[Binding] = set()  # those that leave their old object if they move
        self._unbuilt: set[Slot] = set()  # those whose composing has to wait for the needs
        self._unwritten: dict[Slot, Layers] = {}
        self._replaced: set[int] = set()  # ids of replaced objects that a path may lead through

    def add(self, activation: Activation) -> None:
        self.added.add(activation)
        self.journal.set(activation, live=True, skipped=None, needs_the_process=False)
        self.journal.put(self._records.activations, activation, None)
        for binding in activation.bindings:
            self._enter(binding)

    def remove(self, activation: Activation) -> None:
        self.removed = True
        self.journal.set(activation, live=False)
        self.journal.put(self._records.activations, activation, ABSENT)
        for binding in activation.bindings:
            self._leave(binding)

    def adjust(self, activation: Activation, options: Options, rank: int, strict: bool) -> None:
        """Give a patch its settings and its place in the order, and restack what that affects."""
        has_new_options = options is not activation.options
        is_unchanged = not has_new_options and rank == activation.rank
        self.journal.set(activation, options=options, rank=rank, strict=strict)
        if is_unchanged and not strict:
            return
        for binding in activation.all_bindings():
            if strict and binding.drift:
                self._composer.current = binding
                raise binding.error(TargetError, binding.drift)
            for slot in binding.slots:
                if len(slot.places) > 1 or (has_new_options and binding.role is Role.WRAPS):
                    self._slots.dirty[slot] = None

    def revisit(self, bindings: Iterable[Binding]) -> None:
        """Look for these targets again, and bind on top of whatever is there now."""
        for binding in bindings:
            if binding.live:
                self._todo[binding] = None

    def adopt(self, parent: Binding, groups: Mapping[str, list[Part]]) -> None:
        """Give a binding these parts. One that it had already moves on to its new anchor."""
        for key, parts in groups.items():
            new = [part.binding for part in parts]
            for old in set(parent.parts.get(key, ())).difference(new):
                self._leave(old)
            for binding, anchor in parts:
                self.journal.set(binding, anchor=anchor)
                self._enter(binding)
            self.journal.put(parent.parts, key, new or ABSENT)

    def _enter(self, binding: Binding) -> None:
        self.journal.set(binding, live=True)
        self._todo[binding] = None
        if (listed := binding.list_in(self._records)) is not None:
            self.journal.put(listed, binding, None)

    def _leave(self, binding: Binding) -> None:
        if not binding.live:
            return
        binding.on_leave(self.journal)
        self._unbind(binding)
        self.journal.set(binding, live=False)
        self._todo.pop(binding, None)
        if (listed := binding.list_in(self._records)) is not None:
            self.journal.put(listed, binding, ABSENT)

    def _unbind(self, binding: Binding) -> None:
        self._slots.detach(binding)
        self.adopt(binding, {key: [] for key in binding.parts})

    def settle(self) -> None:
        """Locate, compose and write, until nothing is left to do or something is needed."""
        while self._todo or self._slots.dirty:
            for step in (self._settle_modules, self._settle_others, self._flush):
                step()
                if self.needs:
                    return
        self.writer.write_deep()
        self.stale_caches = write_copies(self.journal)
        for binding in self._seen:
            if binding.live and not binding.anchor:
                self._records.watch(binding)

    def _settle_modules(self) -> None:
        """Whole modules come first and outermost first, as every other path leads through them."""
        while not self.needs:
            for slot in list(self._slots.dirty):
                if isinstance(slot.place, ModuleEntry) and slot in self._slots.dirty:
                    self._compose(slot)
                    if not self.needs:
                        self._flush()
            providers = [binding for binding in self._todo if binding.provides_module]
            if not providers:
                return
            depth = min(len(binding.names) for binding in providers)
            for binding in providers:
                if len(binding.names) == depth and binding in self._todo:
                    del self._todo[binding]
                    self._take(binding, self._locate(binding))

    def _settle_others(self) -> None:
        """Classes come before their members, and base classes before their heirs."""
        by_depth: dict[int, list[tuple[Binding, Location | None]]] = {0: []}
        while self._todo:
            todo, self._todo = self._todo, {}
            for binding in todo:
                location = self._locate(binding)
                if isinstance(location, Parts):
                    self._take(binding, location)  # its parts come in the next round
                else:
                    depth = len(_route_of(location)) + isinstance(location, Missing)
                    by_depth.setdefault(depth, []).append((binding, location))
                    self._todo.pop(binding, None)
        for depth in sorted(by_depth):
            for binding, location in by_depth[depth]:
                if self._replaced.isdisjoint(_route_of(location)):
                    self._take(binding, location)
                else:
                    self.revisit([binding])  # once the new owner is written
            for slot in sorted(self._slots.dirty, key=lambda slot: slot.place.depth):
                self._compose(slot)

    def _locate(self, binding: Binding) -> Location | None:
        self._composer.current = binding
        return binding.locate(self._locator) if binding.live else None

    def _take(self, binding: Binding, location: Location | None) -> None:
        """Act on where a target turned out to be."""
        self._seen.append(binding)
        if not binding.live or location is None:
            return
        self._composer.current = binding
        if not binding.blocker or binding.blocker.is_cleared():
            binding.blocker = binding.import_to_wait_for()
        self._note_blocker(binding)
        match location:
            case Found():
                self._bind(binding, location)
            case Skipped():
                self._skip(binding, location)
            case Parts(groups, awaited):
                self.adopt(binding, groups)
                self.awaited.update(awaited)
            case Need(work) if not binding.blocker:
                self.needs.append(partial(self._composer.attempt, binding, work))
            case Waiting(module):
                if binding in self._moving:
                    self._unbind(binding)
                self.journal.set(binding, module=module)
                self.awaited.add(module)
            case Unfit():
                self._give_up(binding, location)
            case Missing() if not self.needs:  # what is needed may yet create it
                self._miss(binding, explain_absence(binding.target.path, location))

    def _bind(self, binding: Binding, found: Found) -> None:
        if not binding.slots:
            for text in binding.warnings_for(found):
                self.writer.warnings.add(binding.say(text))
        slot = self._slots.slot_for(binding, found)
        if binding in self._moving and slot not in binding.slots:
            self._unbind(binding)
        self._slots.attach(binding, slot, found)
        self._note_place(binding, found, skipped=None)

    def _skip(self, binding: Binding, location: Skipped) -> None:
        if location.is_changed_by_others and location.reason != binding.skipped:
            self._warn_not_bound(binding, f"{binding.target.path} ({location.reason})")
        self._unbind(binding)
        self._note_place(binding, location.found, skipped=location.reason)

    def _note_place(self, binding: Binding, found: Found, skipped: str | None) -> None:
        """Remember what would make it worth looking for this target again."""
        self.journal.set(binding, route=found.route, module=found.module, skipped=skipped)
        for key in found.depends_on:
            self._records.dependents.setdefault(key, {})[binding] = None
        if is_loading(found.module):
            self.awaited.add(found.module)  # it may yet redefine the target

    def _warn_not_bound(self, binding: Binding, name: str) -> None:
        self.writer.warnings.add(f"{binding.activation.patch.label()}: {NOT_BOUND}", name)

    def _miss(self, binding: Binding, absence: str) -> None:
        if not binding.target.optional:
            raise binding.error(TargetError, absence)
        activation = binding.activation
        bound = [other.target.path for other in activation.all_bindings() if other.is_bound()]
        if bound and activation not in self.added:
            text = f"{absence} So the whole patch is taken back, from {', '.join(bound)} too."
            self.writer.warnings.add(binding.say(text))
        self.remove(activation)
        self.journal.set(activation, skipped=absence)

    def _give_up(self, binding: Binding, unfit: Unfit) -> None:
        patch = binding.activation.patch
        reason = (
            f"{unfit.reason}. {patch.hint.strip()}"
            if patch.hint and unfit.needs_the_process
            else unfit.reason
        )
        if patch.required:
            raise ConstraintError(f"{patch.label()}: it is required, but {reason}")
        self.remove(binding.activation)
        self.journal.set(
            binding.activation, skipped=reason, needs_the_process=unfit.needs_the_process
        )

    def _note_blocker(self, binding: Binding) -> None:
        if binding.blocker:
            self._records.blocked[binding] = None
            self.awaited.add(binding.blocker.module)

    def _compose(self, slot: Slot) -> None:
        """Stack a slot's layers and write them, or ask for them to be built."""
        del self._slots.dirty[slot]
        recipes = []
        for binding in sorted(slot.places, key=Binding.order):
            self._note_blocker(binding)
            recipes.append(Recipe(binding, binding.replacement, binding.activation.options))
        unbuilt_above = None
        inherited_wrappers: dict[Binding, Outcome] = {}
        if slot.inherits:
            bases, name = slot.place.classes[1:], slot.place.name
            self.journal.set(slot, base=inherited(bases, name))
            above = self._records.member_slots(bases, name)
            unbuilt_above = next((member for member in above if member in self._unbuilt), None)
            recipes, inherited_wrappers = without_inherited(recipes, slot.base, above)

        composition = None if unbuilt_above else self._composer.recall(slot, slot.base, recipes)
        changes = composition is None or top(composition.layers) is not slot.value
        if changes and not isinstance(slot.base, _LEAVES):
            self._replaced.update(id(one) for one in (slot.base, slot.value) if one is not ABSENT)
        if composition is None:
            self._unbuilt.add(slot)
            self.needs.append(
                partial(self._composer.build, slot, slot.base, recipes, unbuilt_above)
            )
            return
        composition.left_out.update(inherited_wrappers)
        self._accept(slot, composition)
        if slot.place.can_have_aliases:
            self._unwritten[slot] = composition.layers  # one sweep serves the whole batch
            return
        self.writer.write(slot, composition.layers)
        if changes and slot.place.classes:
            for heir in self._records.member_slots(subclasses(slot.place.owner), slot.place.name):
                if heir.inherits:
                    self._slots.dirty[heir] = None

    def _accept(self, slot: Slot, composition: Composition) -> None:
        """Tell the bindings of a slot which of them take effect."""
        for binding, outcome in composition.left_out.items():
            is_news = binding not in slot.left_out and outcome.state == "skipped"
            if is_news and binding.target.like:
                self._warn_not_bound(binding, outcome.detail)
        self.journal.set(slot, left_out=composition.left_out)
        for binding in slot.places:
            if binding.slots[-1] is slot:
                self._composer.current = binding
                self.adopt(binding, binding.parts_on(slot, binding in composition.layers))

    def _flush(self) -> None:
        """Write the batch. Then look again at whatever the writes so far may have affected."""
        batch, self._unwritten = self._unwritten, {}
        objects, self._replaced = self._replaced, set()
        modules = set()
        for slot, layers in batch.items():
            if isinstance(slot.place, ModuleEntry) and top(layers) is not slot.value:
                modules.add(slot.place.name)
        self.writer.write_batch(batch)

        if objects or modules:
            for binding in self._records.bindings():
                if _leads_through(binding, objects=objects, modules=modules):
                    self._moving.add(binding)
                    self._todo[binding] = None
        while self.writer.written:
            place = self.writer.written.pop()
            self.revisit(self._records.dependents.get(place.key, ()))
            if isinstance(place.owner, Binding):  # its replacement has followed another patch
                self._slots.dirty.update(dict.fromkeys(place.owner.slots))


def _route_of(location: Location | None) -> tuple[int, ...]:
    if isinstance(location, Skipped):
        return location.found.route
    return location.route if isinstance(location, Found | Missing) else ()


def _leads_through(binding: Binding, *, objects: set[int], modules: set[str]) -> bool:
    """Whether the path to a target passes through one of these replaced objects or modules."""
    if not binding.target.binds_as_mindspeed and not objects.isdisjoint(binding.route):
        return True
    if binding.anchor or not modules:
        return False
    on_the_way = {binding.module, *prefixes(binding.names)} - {binding.target.path}
    return not modules.isdisjoint(on_the_way)
