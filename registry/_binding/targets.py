"""Where a binding's target is, given the modules and names that other bindings will create."""

import os
import sys

from registry._binding.journal import ABSENT, Place
from registry._binding.locate import Found, Location, Locator, Missing, Waiting, is_absent
from registry._binding.records import Binding, Records
from registry._modules import is_loading, is_module


class Targets:
    def __init__(self, records: Records, locator: Locator) -> None:
        self.records = records
        self.locator = locator

    def locate(self, binding: Binding) -> Location:
        if binding.target.action == "env":
            place = Place(os.environ, binding.target.path)
            return Found(place, place.read(), "", ())
        location = self.locator.locate(binding.names, binding.key)
        if isinstance(location, Missing) and (not location.spelling or is_module(location.owner)):
            name = f"{location.spelling}.{location.name}".lstrip(".")
            if any(other.target.path == name for other in self.records.providers):
                return Waiting(name)
        return location

    def locate_module(self, binding: Binding, wanted: str | None) -> Location | None:
        """None for a stub that is not needed. `wanted` is what an import is asking us for."""
        name, is_stub = binding.target.path, binding.target.action == "stub"
        place = Place(sys.modules, name)
        found = Found(place, place.read(), name, ())
        if place.key in self.records.by_place or name == wanted:
            return found
        if sys.modules.get(name) is not None:
            return None if is_stub else Waiting(name) if is_loading(name) else found
        parent, _, child = name.rpartition(".")
        if not parent:
            known = is_stub or binding.target.create or self.locator.exists(name)
            return Waiting(name) if known else Missing("", None, name)
        outer = self.locate(binding)
        if not isinstance(outer, Found):
            return outer
        if self.locator.exists(name):
            return None if is_stub else Waiting(name)
        if outer.value is not ABSENT or not is_module(outer.place.owner):
            return None if is_stub else Missing(parent, outer.place.owner, f"module {child}")
        creates = is_stub or binding.target.create
        return found if creates else Missing(parent, outer.place.owner, child)

    def may_bind(self, binding: Binding, found: Found) -> bool:
        if not is_absent(found) or binding.target.action == "env":
            return True
        if binding.target.create == "global":
            return is_module(found.place.owner)
        if binding.is_module or binding.target.create:
            return True
        path = binding.target.path
        return any(b.target.create and b.target.path == path for b in self.records.bindings)
