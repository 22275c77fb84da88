"""The other names that hold an object: finding them, and telling which belong to a patch."""

import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from types import FunctionType, ModuleType
from typing import Any

from registry._binding.journal import Attribute, Key, Place, is_plain
from registry._binding.records import Binding, Layers, Records, Slot
from registry._modules import (
    ABSENT,
    direct_subclasses,
    is_loading,
    is_module,
    namespace,
    package_of,
)

# By the id of an object: each place that holds it, with the module's name if it is a global.
Holders = dict[int, list[tuple[Place, str]]]


def spotter(wanted: Collection[Any]) -> Callable[[Iterable[Any]], bool]:
    """A quick test of whether one of these very objects is among some others."""
    if all(type(value) is FunctionType for value in wanted):
        functions = {*wanted}  # they hash by identity, and a look at the type is quicker than `id`
        return lambda some: not functions.isdisjoint([v for v in some if type(v) is FunctionType])
    ids = {*map(id, wanted)}
    return lambda some: not ids.isdisjoint(map(id, some))


def sweep(by_id: Mapping[int, Any], modules: Mapping[str, Any]) -> Holders:
    """The module globals that hold any of these objects, in one pass that reads only dicts."""
    found: Holders = {}
    has_any = spotter(by_id.values())
    for name, module in modules.items():
        names = module.__dict__ if type(module) is ModuleType else namespace(module)
        # The list is a copy, which no other thread can change while it is searched.
        if not has_any([*names.values()]) or type(names) is not dict:
            continue
        for key in [key for key, value in names.copy().items() if id(value) in by_id]:
            holder = Place(names, key), names.get("__name__") or name
            found.setdefault(id(names.get(key)), []).append(holder)
    return found


def sweep_further(by_id: Mapping[int, Any], bindings: Iterable[Binding], found: Holders) -> None:
    """For `aliases: all`: add the class attributes, and the replacements of other patches."""
    has_any = spotter(by_id.values())
    for cls in subclasses(object):
        members = namespace(cls)
        if has_any([*members.values()]):
            for name, value in members.copy().items():
                if id(value) in by_id:
                    found.setdefault(id(value), []).append((Attribute(cls, name), ""))
    for binding in bindings:
        if id(binding.source) in by_id:
            found.setdefault(id(binding.source), []).append((Attribute(binding, "source"), ""))


def subclasses(root: type) -> Iterator[type]:
    """Every class below this one, once."""
    seen: set[int] = set()
    pending = [root]
    while pending:
        for cls in direct_subclasses(pending.pop()):
            if id(cls) not in seen:
                seen.add(id(cls))
                pending.append(cls)
                yield cls


def imported_since(name: str) -> dict[str, Any]:
    """A module in progress and those imported during its body, which follow it in sys.modules."""
    later = {}
    for key, module in reversed(sys.modules.copy().items()):
        later[key] = module
        if key == name:
            break
    return later


def defining_module(value: Any) -> str | None:
    """Where a function, class or module says it comes from. Instances and closures do not say."""
    if is_module(value):
        name = namespace(value).get("__name__")
    elif callable(value) and "<locals>" not in str(getattr(value, "__qualname__", "<locals>")):
        name = getattr(value, "__module__", None)
    else:
        name = None
    return name if isinstance(name, str) else None


def reach(bindings: Iterable[Binding]) -> str:
    """The widest `aliases` among these bindings. A list counts as `none`, `deep` as `all`."""
    modes = [binding.target.aliases for binding in bindings]
    return "all" if "all" in modes or "deep" in modes else "auto" if "auto" in modes else "none"


def listed_names(bindings: Iterable[Binding]) -> set[str]:
    return {name for binding in bindings for name in binding.alias_names()}


def followers(slot: Slot, layers: Layers, holders: Holders) -> list[Place]:
    """The holders of a slot's original that are to follow these layers."""
    found = holders.get(id(slot.base), [])
    if not found or (len(found) == 1 and found[0][0].key == slot.place.key):
        return []
    globals_ = [(place, module) for place, module in found if module]
    if reach(layers) == "none" or is_plain(slot.base):
        names = listed_names(layers)
        return [place for place, _ in globals_ if place.name in names]
    if reach(layers) == "all":
        return [place for place, _ in found if all(place.owner is not b for b in slot.spellings)]
    packages = {binding.names[0] for binding in layers}
    modules = [module for _, module in globals_]
    is_theirs = any(_made_by(package, slot.base, modules) for package in packages)
    return [place for place, module in globals_ if is_theirs or package_of(module) in packages]


def _made_by(package: str, value: Any, holders: list[str]) -> bool:
    """Whether a package made this object, rather than imported it from elsewhere."""
    if module := defining_module(value):
        return package_of(module) == package
    # sys.modules is in the order in which imports ended, so the maker comes before its importers.
    done = (name for name in holders if name != "__main__" and not is_loading(name))
    return is_loading(package) or package_of(next(done, package)) == package


class Provenance:
    """Tells, for one attempt, through which patch a module global got its value.

    A replacement also has a name of its own. A module imported during a patch may hold it under
    that name or through the target, and only the second kind is to be reverted.
    """

    def __init__(self, records: Records) -> None:
        self._records = records
        self._by_object: dict[int, dict[Slot, None]] | None = None
        self._origins: dict[int, dict[str, list[tuple[Any, str]]]] = {}

    def slots_of(self, value: Any) -> list[Slot]:
        """The module-level slots that have this object as their original or as their value."""
        if self._by_object is None:
            self._by_object = {}
            for slot in self._records.by_place.values():
                self.note(slot)
        slots = self._by_object.get(id(value))
        if not slots or is_plain(value):
            return []
        return [s for s in slots if s.spellings and (s.base is value or s.value is value)]

    def note(self, slot: Slot) -> None:
        """Tell `slots_of` that a slot is new or has changed."""
        if self._by_object is not None and slot.place.spreads:
            for value in (slot.base, slot.value):
                if value is not ABSENT:
                    self._by_object.setdefault(id(value), {})[slot] = None

    def slot_for(self, binding: Binding, place: Place, value: Any) -> Slot | None:
        """The slot that patches this same object under another spelling, if the two would meet."""
        for slot in self.slots_of(value) if place.spreads else ():
            if value is not slot.base:
                if self.is_copy(slot, place):
                    return slot
                continue
            maker = package_of(defining_module(slot.base) or "")
            for other in slot.spellings:
                for one, two in ((binding, other), (other, binding)):
                    mode = reach([one])
                    if mode == "all" or two.names[-1] in one.alias_names():
                        return slot
                    if mode == "auto" and one.names[0] in (maker, two.names[0]):
                        return slot
        return None

    def copies(self, slot: Slot, layers: Layers, holders: Holders) -> list[Place]:
        """The places that got the slot's value through its patch since it was last written."""
        if not slot.layers or slot.value is slot.base or is_plain(slot.value):
            return []
        everywhere = reach([*slot.layers, *layers]) == "all"
        return [
            place
            for place, module in holders.get(id(slot.value), ())
            if place.key not in self._records.by_place
            and (module or everywhere)
            and self.is_copy(slot, place)
        ]

    def is_copy(self, slot: Slot, place: Place, seen: tuple[Key, ...] = ()) -> bool:
        """Whether this holder of the slot's value got it through the patch."""
        claimant = self._records.by_place.get(place.key)
        if claimant is not None and place.key in claimant.claims:
            return claimant is slot
        if place.key in slot.bystanders or place.key in seen:
            return False
        # What a wrapper made has no other way in. A replacement can be imported for itself.
        is_named = slot.bystanders or all(b.target.action != "wrap" for b in slot.layers)
        for module, name in reversed(self._origins_of(place)) if is_named else ():
            if namespace(module).get(name) is slot.value:
                return self.is_copy(slot, Attribute(module, name), (*seen, place.key))
        listed = listed_names(slot.layers)
        if place.name in listed or any(name == place.name for _, name in slot.claims):
            return True
        if listed and is_named:
            return False
        rivals = self.slots_of(slot.value)
        taken = (key for rival in rivals for key in (*rival.claims, *rival.bystanders))
        # A pattern's matches share one replacement, and a guess could restore another's original.
        is_match = any(binding.whole for binding in slot.layers)
        known = (self._by_object or {}).get(id(slot.value), ()) if is_match else ()
        is_shared = any(s.value is slot.value and s.base is not slot.base for s in known)
        return not is_shared and all(name != place.name for _, name in taken)

    def unpatched(self, place: Place, value: Any) -> Any:
        """What a place that shows this value would show with no patches."""
        for key in (place.key, *((id(cls), place.name) for cls in place.classes[1:])):
            slot = self._records.by_place.get(key)
            if slot and slot.inherits:
                value = slot.base
            elif slot and (key == place.key or slot.value is value):
                return slot.base
        copied = (s for s in self.slots_of(value) if s.value is value and self.is_copy(s, place))
        return next((slot.base for slot in copied), value) if place.spreads else value

    def _origins_of(self, place: Place) -> list[tuple[Any, str]]:
        from registry._binding.bytecode import origins

        names = namespace(place.owner) if isinstance(place, Attribute) else place.owner
        if id(names) not in self._origins:
            self._origins[id(names)] = origins(names)
        return self._origins[id(names)].get(place.name, [])
