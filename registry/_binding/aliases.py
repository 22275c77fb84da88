"""Finding the other names that hold an object."""

import sys
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any, NamedTuple

from registry._binding.journal import Attribute, Place
from registry._modules import direct_subclasses, is_loading, is_module, namespace, package_of


class Holder(NamedTuple):
    place: Place
    module: str  # empty for a holder that is no module


Holders = dict[int, list[Holder]]


def sweep(ids: set[int], modules: Iterable[tuple[str, Any]]) -> Holders:
    """The module globals that hold any of these objects, in one pass that reads only dicts."""
    found: Holders = {}
    for name, module in modules:
        names = module.__dict__ if type(module) is ModuleType else namespace(module)
        # Few modules hold any, and this test rules out the rest without leaving C.
        if ids.isdisjoint(map(id, names.values())) or type(names) is not dict:
            continue
        for key, value in names.copy().items():
            if id(value) in ids:
                holder = Holder(Place(names, key), names.get("__name__") or name)
                found.setdefault(id(value), []).append(holder)
    return found


def sweep_classes(ids: set[int], found: Holders) -> None:
    """Add the class attributes that hold any of these objects."""
    for cls in subclasses(object):
        members = namespace(cls)
        if not ids.isdisjoint(map(id, members.values())):
            for name, value in members.copy().items():
                if id(value) in ids:
                    found.setdefault(id(value), []).append(Holder(Attribute(cls, name), ""))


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


def belongs_to(value: Any, package: str, holders: list[Holder]) -> bool:
    """Whether a package made this object, rather than imported it from elsewhere."""
    if module := defining_module(value):
        return package_of(module) == package
    # sys.modules is in the order in which imports ended, so the maker comes before its importers.
    done = (h.module for h in holders if h.module != "__main__" and not is_loading(h.module))
    return is_loading(package) or package_of(next(done, package)) == package
