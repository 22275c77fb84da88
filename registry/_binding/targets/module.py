"""A whole module: another one in its place, or a stub for one that is not installed."""

import sys
from collections.abc import Iterator
from typing import Any, Literal
from weakref import WeakValueDictionary

from registry._binding.core.binding import Activation, Binding, Built, Ground, Outcome, Role
from registry._binding.core.locate import Locator
from registry._binding.core.locations import Found, Location, Missing, Skipped, Waiting
from registry._binding.core.places import ModuleEntry
from registry._binding.core.records import Bindings, Records
from registry._binding.imports import replacements
from registry._binding.targets.shared.outcomes import outcome_in_slot
from registry._binding.targets.shared.paths import follow_path
from registry._model import Target, split_path
from registry._modules import (
    ABSENT,
    StubModule,
    find_spec,
    is_loading,
    is_module,
    namespace,
    prefixes,
)
from registry._plan.options import Options

# A module that imported a stub under an earlier patch must find the next patch's names in it.
_stubs: "WeakValueDictionary[str, StubModule]" = WeakValueDictionary()


class ModuleBinding(Binding):
    provides_module = True

    def __init__(
        self, activation: Activation, target: Target, index: int, parent: Binding | None = None
    ) -> None:
        super().__init__(activation, target, index, parent)
        if target.import_path:
            self.replacement = ABSENT
        if target.create == "if-missing":
            self.role = Role.YIELDS

    def locate(self, locator: Locator) -> Location | None:
        name = self.target.path
        entry = ModuleEntry(name)
        found = Found(entry, entry.read(), name)
        if entry.key in locator.records.by_place or name == locator.wanted:
            return found
        if sys.modules.get(name) is not None:
            return self._where_it_exists(Waiting(name) if is_loading(name) else found)
        parent, _, child = name.rpartition(".")
        if not parent and locator.can_import(name):
            return self._where_it_exists(Waiting(name))
        if not parent:
            may_come = self._creates() or self.activation.waits_for_absent_package
            return Waiting(name) if may_come else Missing("", None, name)
        in_package = follow_path(self, locator)
        if not isinstance(in_package, Found):
            return in_package
        if locator.can_import(name):
            return self._where_it_exists(Waiting(name))
        package = in_package.place.owner
        if in_package.value is not ABSENT or not is_module(package):
            return Missing(parent, package, f"module {child}")
        return found if self._creates() else Missing(parent, package, child)

    def _where_it_exists(self, location: Location) -> Location | None:
        if self.target.create != "if-missing":
            return location
        entry = ModuleEntry(self.target.path)
        return Skipped(Found(entry, entry.read(), self.target.path), "upstream has it")

    def _creates(self) -> bool:
        return bool(self.target.create)

    def load(self) -> None:
        name = self.target.replacement
        with replacements.importing_for(name, self.names):
            self.replacement = replacements.load_module(name)

    def state(self, locator: Locator) -> Outcome:
        outcome = outcome_in_slot(self)
        if outcome.state != "applied":
            return outcome
        older = [
            name
            for name, module in sys.modules.copy().items()
            if name.startswith(f"{self.target.path}.") and namespace(module).get("__name__") == name
        ]
        if not older:
            return outcome
        note = f"these were imported before and stay as they are: {', '.join(older)}"
        return Outcome("applied", "; ".join(filter(None, (outcome.detail, note))))

    def list_in(self, records: Records) -> Bindings:
        return records.module_providers

    def import_to_wait_for(self) -> None:
        return None

    def homes(self, original: Any) -> set[str]:
        return {self.target.import_path} if self.target.import_path else set()

    def for_submodule(self, name: str) -> "ModuleBinding":
        """The part that puts the replacement's submodule in the place of the package's own."""
        replacement = f"{self.target.replacement}.{name.rpartition('.')[2]}"
        target = self.target._replace(path=name, replacement=replacement, create=True)
        return ModuleBinding(self.activation, target, self.index, self)


class StubBinding(ModuleBinding):
    """An empty module, which never hides a real one."""

    role = Role.YIELDS

    def locate(self, locator: Locator) -> Location | None:
        location = super().locate(locator)
        # A path may lead through a class, for which no module is to be made.
        return None if isinstance(location, Missing) else location

    def _where_it_exists(self, location: Location) -> None:
        return None

    def _creates(self) -> bool:
        return True

    def build(self, ground: Ground, replacement: Any, options: Options) -> Built:
        return Built(_stubs.setdefault(self.target.path, StubModule(self.target.path)))

    def state(self, locator: Locator) -> Outcome:
        return Outcome("applied")  # the module is there, one way or the other

    def modules_to_import(self) -> Iterator[str]:
        # One further down may be on a path through a class, and wait for a module that never comes.
        if len(self.names) == 1:
            yield from super().modules_to_import()

    def complaint_at_exit(self, locator: Locator) -> None:
        return None


def stubs_for(target: Target) -> list[Target]:
    """A stub for each module on the path of a target with `create`.

    An optional one gets none: where its package is absent, it is to be skipped.
    """
    if target.create not in (True, "if-missing") or target.optional:
        return []
    modules = prefixes(split_path(target.path)[0][:-1])
    return [Target(name, "stub", None, where=target.where, is_engines_own=True) for name in modules]


def offer_for(records: Records, name: str) -> Literal["always", "if absent"] | None:
    """Whether a binding has a module for this name, and whether that goes before a real one."""
    providers = [b for b in list(records.module_providers) if b.target.path == name]
    providers = [binding for binding in providers if not binding.skipped]
    if not providers and replaced_package(records, name):
        return "always"
    for binding in providers:
        # The replacement may import the module that it replaces, and then gets the real one.
        replacement = binding.target.import_path
        if replacement and not binding.blocker and not is_loading(replacement):
            return "always"
    return "if absent" if any(b.target.import_path is None for b in providers) else None


def replaced_package(records: Records, name: str) -> ModuleBinding | None:
    """The binding that replaced this module's package by one with such a submodule."""
    package, _, child = name.rpartition(".")
    slot = records.by_place.get(ModuleEntry(package).key)
    binding = next(iter(slot.layers), None) if slot else None
    if isinstance(binding, ModuleBinding) and binding.target.import_path:
        folders = namespace(binding.replacement).get("__path__")
        if folders and find_spec(f"{binding.target.import_path}.{child}", folders):
            return binding
    return None
