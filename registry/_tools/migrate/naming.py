"""From a live binding of registry.compat to the manifest's targets that have the same effect."""

import sys
from collections.abc import Iterator
from typing import Any

from registry._binding.aliases import sweep, sweep_further
from registry._binding.bytecode import origins
from registry._binding.kinds import keep_kind, unwrap
from registry._binding.locate import Found, Locator
from registry._binding.records import Binding, Slot
from registry._modules import ABSENT, inherited, module_of, namespace
from registry._plan.registration import name_of
from registry._runtime.ledger import ledger


class NoNameError(Exception):
    """A manifest cannot name something that the binding involves."""


def targets_of(binding: Binding) -> dict[str, dict[str, Any]]:
    path, action, source = binding.target[:3]
    if action == "stub":  # a manifest makes a stub on the way to a name in it
        return {f"{path}.__dummy__": {"value": True, "create": True}}
    _check_owner(binding)
    is_value = type(source) in (str, int, float, bool)
    target: dict[str, Any] = {"value": source} if is_value else {action: _name(binding)}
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
    now = Locator(ledger.binder.records).path(binding.names)
    for slot in (slot for slot in binding.slots if slot.place.classes):
        classes = now.place.classes if isinstance(now, Found) else ()
        if slot.place.classes != classes and inherited(classes, slot.place.name) is not slot.value:
            raise NoNameError("its class was replaced afterwards, and the old one has no name")


def _name(binding: Binding) -> str:
    source = binding.target.source
    candidates = [source]
    if type(source) in (staticmethod, classmethod, property) and _is_kind_kept(binding):
        candidates.append(unwrap(source))
    for name in (name for candidate in candidates for name in _names(candidate, binding)):
        return name
    what = getattr(source, "__qualname__", f"a {type(source).__name__}")
    raise NoNameError(f"{what} has no importable name")


def _names(value: Any, binding: Binding) -> Iterator[str]:
    """The name under which it is defined, then the globals and class attributes that hold it."""
    records = ledger.binder.records
    if name := name_of(value):
        yield name
    holders = sweep({id(value): value}, sys.modules.copy())
    sweep_further({id(value): value}, (), holders)
    for place, module in holders.get(id(value), ()):
        owner = module or name_of(place.owner)
        if owner and not owner.startswith("__") and place.key not in records.by_place:
            yield f"{owner}.{place.name}"
    # The patches of one module bind together, and their replacements are looked up before that.
    for other in (other for other in records.bindings() if other.module == binding.module):
        if any(slot.base is value for slot in other.slots):
            yield other.target.path


def _is_kind_kept(binding: Binding) -> bool:
    """Whether the bare function inside this descriptor would be bound as the same descriptor."""
    source = binding.target.source
    bound = (keep_kind(unwrap(source), slot.base, slot.place) for slot in binding.slots)
    return any(
        type(new) is type(source)
        and all(
            getattr(new, name, None) is getattr(source, name, None) for name in ("fset", "fdel")
        )
        for new in bound
    )


def _namesakes(binding: Binding) -> Iterator[str]:
    """Globals that followed the target without importing it, as `Norm = FusedNorm` does.

    Under a manifest their modules may be imported later, and would then keep the original.
    """
    name = binding.names[-1]
    for slot in (slot for slot in binding.slots if list(slot.layers) == [binding]):
        if getattr(slot.base, "__name__", None) == name:
            continue  # under its own name, an object gets around by imports
        spelled = {place.key for place in slot.spellings.values()}
        for place in (claim.place for key, claim in slot.claims.items() if key not in spelled):
            names = place.owner
            is_global = type(names) is dict and module_of(names) and place.name == name
            if is_global and all(came_as != name for _, came_as in origins(names).get(name, ())):
                yield f"{names['__name__']}.{name}"
