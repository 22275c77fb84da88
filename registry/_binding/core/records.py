"""Everything that is bound in this process, with the indexes by which a change finds it."""

from collections.abc import Iterable, Iterator
from typing import Any

from registry._binding.core.binding import Activation, Binding
from registry._binding.core.journal import Journal
from registry._binding.core.places import Key, Place
from registry._binding.core.slot import Slot
from registry._modules import ABSENT, prefixes

Bindings = dict[Binding, None]  # a set that keeps its order


class Records:
    def __init__(self) -> None:
        self.activations: dict[Activation, None] = {}
        self.by_place: dict[Key, Slot] = {}
        # The slots that can have aliases, by the id of their original and of their value.
        self.by_object: dict[int, dict[Slot, None]] = {}
        self.module_providers: Bindings = {}
        self.patterns: Bindings = {}
        self.edits: Bindings = {}
        # Not journalled, so these may still list a binding that no longer cares:
        self.watchers: dict[str, Bindings] = {}  # by the module whose import matters to them
        self.dependents: dict[Key, Bindings] = {}  # by a place that matters to them
        self.blocked: Bindings = {}

    def bindings(self) -> Iterator[Binding]:
        for activation in list(self.activations):
            yield from activation.all_bindings()

    def provides(self, module: str) -> bool:
        """Whether a binding will put something under this name in sys.modules."""
        return any(binding.target.path == module for binding in self.module_providers)

    def member_slots(self, classes: Iterable[type], name: str) -> list[Slot]:
        """The slots of the member of this name in these classes."""
        slots = [self.by_place.get((id(cls), name)) for cls in classes]
        return [slot for slot in slots if slot]

    def defines(self, cls: type, name: str) -> bool:
        """Whether a class has a member of its own, and not only a patch on an inherited one."""
        slot = self.by_place.get((id(cls), name))
        return name in vars(cls) and not (slot and slot.inherits)

    def base_at(self, place: Place, value: Any) -> Any:
        """The original behind a value, if a patch has put that value in this place."""
        slot = self.by_place.get(place.key)
        return slot.base if slot and slot.value is value else value

    def index(self, slot: Slot, journal: Journal) -> None:
        """Bring `by_object` up to date with a slot that is new or has changed."""
        if not slot.place.can_have_aliases:
            return
        objects = [slot.base, slot.value] if slot.places else []
        ids = tuple({id(one) for one in objects if one is not ABSENT})
        for old in set(slot.indexed_ids).difference(ids):
            journal.put(self.by_object[old], slot, ABSENT)
            if not self.by_object[old]:
                journal.put(self.by_object, old, ABSENT)
        for new in set(ids).difference(slot.indexed_ids):
            if new not in self.by_object:
                journal.put(self.by_object, new, {})
            journal.put(self.by_object[new], slot, None)
        journal.set(slot, indexed_ids=ids)

    def watch(self, binding: Binding) -> None:
        """A bound target cares for its own module. One that waits cares for each on its path."""
        modules = [binding.module]
        if not binding.slots:
            modules += prefixes(binding.names if binding.provides_module else binding.names[:-1])
        for name in filter(None, modules):
            self.watchers.setdefault(name, {})[binding] = None

    def prune(self) -> None:
        """Drop the bindings that have ended from the lists that are not journalled."""
        self.watchers = _pruned(self.watchers)
        self.dependents = _pruned(self.dependents)
        self.blocked = _live(self.blocked)


def _live(bindings: Bindings) -> Bindings:
    return {binding: None for binding in bindings if binding.live}


def _pruned(index: dict[Any, Bindings]) -> dict[Any, Bindings]:
    kept = {key: _live(bindings) for key, bindings in index.items()}
    return {key: bindings for key, bindings in kept.items() if bindings}
