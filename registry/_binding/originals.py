"""What things would be with no patches."""

import importlib
import os
from typing import Any

from registry._binding.binder import binder
from registry._binding.copies import Copies
from registry._binding.journal import ABSENT, Attribute
from registry._binding.kinds import unwrap
from registry._binding.locate import (
    Found,
    Locator,
    Question,
    Waiting,
    explain_absence,
    inherited,
    is_absent,
)
from registry._errors import TargetError
from registry._model import is_target_path, split_path
from registry._modules import is_loading


def original(dotted_path: str) -> Any:
    if not is_target_path(dotted_path):
        raise TargetError(f"{dotted_path!r} is not a dotted name, such as 'pkg.mod.func'.")
    locator = Locator()
    while isinstance(found := locator.locate(*split_path(dotted_path)), Question | Waiting):
        if isinstance(found, Question):
            locator.ask(found)
        elif is_loading(found.module):
            raise TargetError(f"{dotted_path}: {found.module} has not defined it yet.")
        else:
            importlib.import_module(found.module)
    if not isinstance(found, Found) or is_absent(found):
        raise TargetError(explain_absence(dotted_path, found))
    owner, name = found.place.owner, found.place.name
    if isinstance(owner, type) and found.place.key not in binder.records.by_place:
        old = original(dotted_path.rpartition(".")[0])  # the class may be a replacement
        if isinstance(old, type) and old is not owner:
            found = found._replace(place=Attribute(old, name), value=inherited(old.__mro__, name))
    value = _unpatched(found)
    if value is ABSENT:
        raise TargetError(f"{dotted_path} has no original: a patch created it.")
    return unwrap(value)


def _unpatched(found: Found) -> Any:
    """What a place would show with no patches."""
    place = found.place
    classes = place.owner.__mro__ if issubclass(type(place.owner), type) else ()
    with binder.lock:
        for key in (place.key, *((id(cls), place.name) for cls in classes[1:])):
            slot = binder.records.by_place.get(key)
            if slot and not slot.inherits and (key == place.key or slot.value is found.value):
                return slot.base
            if slot and slot.inherits:
                found = found._replace(value=slot.base)
        if place.spreads:
            for slot in binder.records.by_object.get(id(found.value), ()):
                if slot.value is found.value and Copies(binder.records).is_copy(slot, place):
                    return slot.base
    return found.value


def environment() -> dict[str, str]:
    """Conditions are tested on this, or a patch could switch itself off at the next apply."""
    variables = {}
    for name, value in os.environ.items():
        slot = binder.records.by_place.get((id(os.environ), name))
        unpatched = slot.base if slot and value == slot.value else value
        if unpatched is not ABSENT:
            variables[name] = unpatched
    return variables
