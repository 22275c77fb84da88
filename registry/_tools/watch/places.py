"""The histories of all patched places in a process, and what they mean for each other."""

import sys
from collections.abc import Iterator
from typing import Any

from registry._binding.core.authors import author, homes
from registry._binding.core.binding import Activation, Binding, Role
from registry._binding.core.locations import Found
from registry._binding.core.places import Attribute, Key, Place, describe_place, is_plain
from registry._binding.core.slot import Slot
from registry._binding.reach import aliases
from registry._binding.reach.wrapping import ways_to
from registry._model import Patch, Target
from registry._modules import inherited, package_of
from registry._plan.options import Options
from registry._plan.request import Request
from registry._runtime.ledger import ledger
from registry._tools.watch.history import History, Layer, is_code
from registry._tools.watch.hook import name_of_owner, package_named


class Places:
    def __init__(self) -> None:
        self.histories: dict[Key, History] = {}

    def all(self) -> list[History]:
        return list(self.histories.values())  # a copy, as other threads patch too

    def history_of(self, place: Attribute, value: Any) -> History:
        """A place's history, up to a moment at which it held this value."""
        if place.key not in self.histories:
            self.histories[place.key] = self._new_history(place, value)
        history = self.histories[place.key]
        self._catch_up(history, value)
        return history

    def _new_history(self, place: Attribute, value: Any) -> History:
        original = Layer(ledger.binder.records.base_at(place, value), "")
        owners = []
        if place.classes:
            # A class that is itself a patch goes by the names that it took over.
            for other in self.all():
                if other.layers[-1].value is place.owner and len(other.layers) > 1:
                    owners += other.targets
                    if value is not inherited(place.classes[1:], place.name):
                        original.by = other.layers[-1].by
        owners = owners or [name_of_owner(place.owner)]
        return History(place, [f"{owner}.{place.name}" for owner in owners], original)

    def _catch_up(self, history: History, value: Any) -> None:
        """Account for the writes that the hook does not see, the registry's among them."""
        history.layers = [
            one for one in history.layers if not one.binding or one.binding.is_bound()
        ]
        slot = ledger.binder.records.by_place.get(history.place.key)
        claim = slot.claims.get(history.place.key) if slot else None
        if slot and claim and claim.after is value:
            self._add_registry_layers(history, slot)
        self._note_unseen(history, value)

    def _add_registry_layers(self, history: History, slot: Slot) -> None:
        if not history.layer_with(slot.base):
            self._note_unseen(history, slot.base)
        for binding, bound in list(slot.layers.items()):
            if any(one.binding is binding and one.holds(bound.value) for one in history.layers):
                continue
            new = Layer(bound.value, binding.activation.patch.id, binding=binding)
            if binding.role in (Role.WRAPS, Role.EDITS):
                new.wraps = history.layer_with(bound.below)
            self.write(history, new)

    def _note_unseen(self, history: History, value: Any) -> None:
        if earlier := history.layer_with(value):
            history.go_back_to(earlier)
        elif len(history.layers) > 1 and is_code(value):
            self.write(history, Layer(value, package_named(author(value))))
        else:  # no patch is lost by it, or only data
            history.layers[-1].hold(value)

    def write(self, history: History, new: Layer) -> None:
        old = history.layers[-1].value
        if new.binding:
            history.push(new)
        else:
            history.write(new)
        if new.state == "replaced" and issubclass(type(old), type):
            # The patches on the members of a class are lost with it.
            for member in self.all():
                if member.place.owner is old:
                    new.overwrote |= {layer.by for layer in member.in_effect()} - {"", new.by}

    def refresh(self) -> None:
        """Read every place again, and find the aliases that its patches have missed."""
        covered: list[int] = []
        for history in self.all():
            self._catch_up(history, history.place.shows())
            if history.place.can_have_aliases:
                covered += (id(one.value) for one in history.layers[:-1] if not is_plain(one.value))
        found = aliases.sweep(covered, sys.modules.copy()) if covered else {}
        for history in self.all():
            for index, layer in enumerate(history.layers):
                missed: set[str] = set()
                if history.place.can_have_aliases and layer in history.in_effect():
                    for lower in history.layers[:index]:
                        missed.update(self._missed(history, layer, lower.value, found))
                layer.missed = sorted(missed)

    def _missed(
        self, history: History, layer: Layer, old: Any, found: aliases.Aliases
    ) -> Iterator[str]:
        """The globals with an old value that would have followed a patch with `aliases: auto`."""
        if id(old) not in found:
            return
        # These have the old value on purpose: to call it, or to put it back.
        modules = {*homes(layer.value, old), *layer.running[:1]}
        called = {place.key for place in ways_to(old, layer.value)}
        for place in _followers(history, old, found):
            name = describe_place(place)
            if place.key in called or name.rpartition(".")[0] in modules:
                continue
            if place.name.startswith("__") or package_of(name) == "registry":
                continue  # such as `sys.__excepthook__`
            if not self._is_patched(place.key):
                yield name

    def _is_patched(self, key: Key) -> bool:
        return key in self.histories and len(self.histories[key].layers) > 1


def _followers(history: History, original: Any, found: aliases.Aliases) -> list[Place]:
    """Ask the engine, about a patch that is never applied."""
    target = Target(history.targets[0], "replace", None)
    binding = Binding(Activation(Patch("", (target,)), Options({}), Request()), target, 0)
    layers: Any = {binding: None}
    return aliases.followers(Slot(Found(history.place, original, "")), layers, found)
