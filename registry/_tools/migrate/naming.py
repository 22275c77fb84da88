"""From a live patch to the manifest's targets that have the same effect."""

import sys
from collections.abc import Container, Iterable, Iterator
from typing import Any

from registry._binding.core.binding import Binding
from registry._binding.core.descriptors import keep_kind, unwrap
from registry._binding.core.locations import Found
from registry._binding.core.places import Key, Place
from registry._binding.core.slot import Slot
from registry._binding.imports.bytecode import origins
from registry._binding.reach.aliases import Aliases, sweep, sweep_further
from registry._modules import ABSENT, inherited, module_of, namespace
from registry._plan.registration import name_of
from registry._runtime.ledger import ledger


class NoNameError(Exception):
    """A manifest cannot name something that the binding involves."""


def targets_of(binding: Binding) -> dict[str, dict[str, Any]]:
    """For a binding of registry.compat."""
    path, action, replacement = binding.target[:3]
    if action == "stub":  # a manifest makes a stub on the way to a name in it
        return {f"{path}.__dummy__": {"value": True, "create": True}}
    _check_owner(binding)
    is_value = type(replacement) in (str, int, float, bool)
    target: dict[str, Any] = {"value": replacement} if is_value else {action: _name(binding)}
    if binding.target.create is True or any(map(_may_be_absent, binding.slots)):
        target["create"] = True
    if action == "wrap":
        return {path: {**target, "aliases": []}}
    target |= {"force": True, "aliases": []}
    return dict.fromkeys([path, *_namesakes(binding)], target)


def _may_be_absent(slot: Slot) -> bool:
    """Any other name goes without `create`, so that `check` reports an upgrade that removes it."""
    # An object such as `torch.ops.mindspeed` may get the name from the replacement's own import.
    return slot.base is ABSENT or not (slot.place.classes or module_of(namespace(slot.place.owner)))


def _check_owner(binding: Binding) -> None:
    """In a manifest, a member goes on the class that its path leads to in the end."""
    now = ledger.binder.locator().path(binding.names)
    for slot in (slot for slot in binding.slots if slot.place.classes):
        classes = now.place.classes if isinstance(now, Found) else ()
        if slot.place.classes != classes and inherited(classes, slot.place.name) is not slot.value:
            raise NoNameError("its class was replaced afterwards, and the old one has no name")


def _name(binding: Binding) -> str:
    replacement = binding.target.replacement
    candidates = [replacement]
    if any(is_kind_kept(replacement, slot.base, slot.place) for slot in binding.slots):
        candidates.append(unwrap(replacement))
    for name in (name for candidate in candidates for name in _names(candidate, binding)):
        return name
    raise unnamed(replacement)


def unnamed(value: Any) -> NoNameError:
    what = getattr(value, "__qualname__", f"a {type(value).__name__}")
    return NoNameError(f"{what} has no importable name")


def holders_of(values: Iterable[Any]) -> Aliases:
    """The globals and class attributes that hold any of these objects."""
    ids = [id(value) for value in values]
    holders = sweep(ids, sys.modules.copy())
    sweep_further(ids, (), holders)
    return holders


def names_holding(value: Any, holders: Aliases, patched: Container[Key]) -> Iterator[str]:
    """The importable names of a value, but for the places that have it only as a patch."""
    for place, module in holders.get(id(value), ()):
        owner = module or name_of(place.owner)
        if owner and not owner.startswith("__") and place.key not in patched:
            yield f"{owner}.{place.name}"


def _names(value: Any, binding: Binding) -> Iterator[str]:
    """The name under which it is defined, then the globals and class attributes that hold it."""
    records = ledger.binder.records
    if name := name_of(value):
        yield name
    yield from names_holding(value, holders_of([value]), records.by_place)
    # The patches of one module bind together, and their replacements are looked up before that.
    for other in (other for other in records.bindings() if other.module == binding.module):
        if any(slot.base is value for slot in other.slots):
            yield other.target.path


def is_kind_kept(replacement: Any, original: Any, place: Place) -> bool:
    """Whether this is a descriptor whose bare function would be bound as the same descriptor."""
    if type(replacement) not in (staticmethod, classmethod, property):
        return False
    new = keep_kind(unwrap(replacement), original, place)
    if type(new) is not type(replacement):
        return False
    return type(new) is not property or (new.fset, new.fdel) == (replacement.fset, replacement.fdel)


def _namesakes(binding: Binding) -> Iterator[str]:
    """Globals that followed the target without importing it, as `Norm = FusedNorm` does.

    Under a manifest their modules may be imported later, and would then keep the original.
    """
    name = binding.names[-1]
    for slot in (slot for slot in binding.slots if list(slot.layers) == [binding]):
        if getattr(slot.base, "__name__", None) == name:
            continue  # under its own name, an object gets around by imports
        spelled = {place.key for place in slot.places.values()}
        for place in (claim.place for key, claim in slot.claims.items() if key not in spelled):
            names = place.owner
            is_global = type(names) is dict and module_of(names) and place.name == name
            if is_global and all(came_as != name for _, came_as in origins(names).get(name, ())):
                yield f"{names['__name__']}.{name}"
