"""What things would be with no patches."""

import importlib
import os
from typing import Any

from registry._binding.binder import Binder
from registry._binding.core.descriptors import unwrap
from registry._binding.core.locate import explain_absence, missing_at
from registry._binding.core.locations import Found, Missing, Need
from registry._binding.core.places import Attribute
from registry._binding.core.records import Records
from registry._binding.reach.provenance import Provenance
from registry._errors import TargetError
from registry._model import is_target_path, split_path
from registry._modules import ABSENT, inherited, is_loading


def original(binder: Binder, path: str) -> Any:
    if not is_target_path(path):
        raise TargetError(f"{path!r} is not a dotted name, such as 'pkg.mod.func'.")
    found = _find(binder, path)
    place, value = found.place, found.value
    if place.classes and place.key not in binder.records.by_place:
        old = original(binder, path.rpartition(".")[0])  # the class may be a replacement
        if isinstance(old, type) and old is not place.owner:
            place, value = Attribute(old, place.name), inherited(old.__mro__, place.name)
    with binder.lock:
        value = Provenance(binder.records).unpatched(place, value)
    if value is ABSENT:
        raise TargetError(f"{path} has no original: a patch created it.")
    return unwrap(value)


def _find(binder: Binder, path: str) -> Found:
    """The place of a path, with whatever imported that it takes."""
    locator = binder.locator()
    while True:
        location = locator.path(*split_path(path))
        if isinstance(location, Found):
            if location.value is not ABSENT:
                return location
            location = missing_at(path, location)
        if isinstance(location, Missing):
            raise TargetError(explain_absence(path, location))
        if isinstance(location, Need):
            location.work()
        elif is_loading(location.module):
            raise TargetError(f"{path}: {location.module} has not defined it yet.")
        else:
            importlib.import_module(location.module)


def unpatched_environment(records: Records) -> dict[str, str]:
    """Conditions are tested on this, or a patch could switch itself off at the next apply."""
    variables = {}
    for name, value in os.environ.items():
        slot = records.by_place.get((id(os.environ), name))
        unpatched = slot.base if slot and value == slot.value else value
        if unpatched is not ABSENT:
            variables[name] = unpatched
    return variables
