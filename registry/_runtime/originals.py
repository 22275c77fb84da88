"""What things would be with no patches."""

import importlib
import os
from typing import Any

from registry._binding.aliases import Provenance
from registry._binding.binder import Binder
from registry._binding.journal import Attribute
from registry._binding.kinds import unwrap
from registry._binding.locate import Found, Locator, Question, Waiting, explain_absence, is_absent
from registry._binding.records import Records
from registry._errors import TargetError
from registry._model import is_target_path, split_path
from registry._modules import ABSENT, inherited, is_loading


def original(binder: Binder, path: str) -> Any:
    if not is_target_path(path):
        raise TargetError(f"{path!r} is not a dotted name, such as 'pkg.mod.func'.")
    locator = Locator(binder.records)
    while isinstance(found := locator.path(*split_path(path)), Question | Waiting):
        if isinstance(found, Question):
            locator.ask(found)
        elif is_loading(found.module):
            raise TargetError(f"{path}: {found.module} has not defined it yet.")
        else:
            importlib.import_module(found.module)
    if not isinstance(found, Found) or is_absent(found):
        raise TargetError(explain_absence(path, found))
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


def unpatched_environment(records: Records) -> dict[str, str]:
    """Conditions are tested on this, or a patch could switch itself off at the next apply."""
    variables = {}
    for name, value in os.environ.items():
        slot = records.by_place.get((id(os.environ), name))
        unpatched = slot.base if slot and value == slot.value else value
        if unpatched is not ABSENT:
            variables[name] = unpatched
    return variables
