"""The other names that hold an object: finding them, and choosing those that follow a patch."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from itertools import takewhile
from types import ModuleType
from typing import Any, Literal, NamedTuple

from registry._binding.core.authors import defining_module
from registry._binding.core.binding import Binding
from registry._binding.core.places import Attribute, Place, is_plain
from registry._binding.core.slot import Layers, Slot
from registry._modules import direct_subclasses, is_loading, namespace, package_of


class Alias(NamedTuple):
    place: Place
    module: str  # empty unless the place is a module's global


Aliases = dict[int, list[Alias]]  # by the id of the object that they hold


def sweep(ids: Iterable[int], modules: Mapping[str, Any]) -> Aliases:
    """The module globals that hold any of these objects, in one pass that reads only dicts."""
    found: Aliases = {}
    wanted = set(ids)
    for module_name, module in modules.items():
        names = module.__dict__ if type(module) is ModuleType else namespace(module)
        if type(names) is dict:
            for name, value in _entries_holding(wanted, names):
                alias = Alias(Place(names, name), names.get("__name__") or module_name)
                found.setdefault(id(value), []).append(alias)
    return found


def sweep_further(ids: Iterable[int], bindings: Iterable[Binding], found: Aliases) -> None:
    """For `aliases: all`: add the class attributes, and the replacements of other patches."""
    wanted = set(ids)
    for cls in subclasses(object):
        for name, value in _entries_holding(wanted, namespace(cls)):
            found.setdefault(id(value), []).append(Alias(Attribute(cls, name), ""))
    for binding in bindings:
        if id(binding.replacement) in wanted:
            alias = Alias(Attribute(binding, "replacement"), "")
            found.setdefault(id(binding.replacement), []).append(alias)


def _entries_holding(ids: set[int], names: Any) -> list[tuple[str, Any]]:
    # Both lines read a copy, which no other thread can change meanwhile. Most end at the first.
    if ids.isdisjoint(map(id, list(names.values()))):
        return []
    return [(name, value) for name, value in names.copy().items() if id(value) in ids]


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
    # This runs no Python code, so no other thread can change sys.modules in the middle of it.
    later = list(takewhile(name.__ne__, reversed(sys.modules)))
    return {module: sys.modules.get(module) for module in (*later, name)}


def reach(bindings: Iterable[Binding]) -> Literal["all", "auto", "none"]:
    """The widest `aliases` among these bindings. A list counts as `none`, `deep` as `all`."""
    modes = [binding.target.aliases for binding in bindings]
    if "all" in modes or "deep" in modes:
        return "all"
    return "auto" if "auto" in modes else "none"


def listed_names(bindings: Iterable[Binding]) -> set[str]:
    return {name for binding in bindings for name in binding.alias_names()}


def followers(slot: Slot, layers: Layers, aliases: Aliases) -> list[Place]:
    """The places with a slot's original that are to follow these layers."""
    found = aliases.get(id(slot.base), [])
    if all(alias.place.key == slot.place.key for alias in found):
        return []
    module_globals = [alias for alias in found if alias.module]
    if reach(layers) == "none" or is_plain(slot.base):
        names = listed_names(layers)
        return [place for place, _ in module_globals if place.name in names]
    if reach(layers) == "all":
        own = {id(binding) for binding in slot.places}
        return [place for place, _ in found if id(place.owner) not in own]
    packages = {binding.names[0] for binding in layers}
    modules = [alias.module for alias in module_globals]
    if any(_is_made_by(package, slot.base, modules) for package in packages):
        return [place for place, _ in module_globals]
    return [place for place, module in module_globals if package_of(module) in packages]


def _is_made_by(package: str, value: Any, holding_modules: list[str]) -> bool:
    """Whether a package made this object, rather than imported it from elsewhere."""
    if module := defining_module(value):
        return package_of(module) == package
    if is_loading(package):
        return True
    # sys.modules is in the order in which imports ended, so the maker comes before its importers.
    for module in holding_modules:
        if module != "__main__" and not is_loading(module):
            return package_of(module) == package
    return True
