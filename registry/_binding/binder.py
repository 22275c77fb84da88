"""The binder: it makes changes whole or not at all, now and at later imports."""

import gc
import importlib
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from importlib.machinery import SourceFileLoader
from types import ModuleType
from typing import Any, Literal

from registry._binding import pytorch
from registry._binding.change import Change
from registry._binding.hook import ImportHook
from registry._binding.journal import Attribute, Journal
from registry._binding.layers import Composer, Observer
from registry._binding.locate import Locator
from registry._binding.records import Activation, Binding, Records
from registry._errors import TargetError
from registry._log import warn
from registry._model import Patch
from registry._modules import (
    ABSENT,
    find_spec,
    is_imported_elsewhere,
    is_loading,
    namespace,
    package_of,
    spec_in_use,
)
from registry._patterns import inside

# A change takes one attempt for each level of nesting in its paths, and one more.
MAX_ATTEMPTS = 200


class Binder:
    """`abort` undoes whatever holds a patch that has failed at an import."""

    def __init__(self, abort: Callable[[Activation, BaseException], None]) -> None:
        self.records = Records()
        self.hook = ImportHook(self)
        self.lock = self.hook.lock
        self.observer: Observer | None = None
        self._abort = abort
        self._excepthook: Any = None

    def prepare(self, patches: Iterable[Patch]) -> None:
        """Import what these patches will need under the lock, and only they should pay for."""
        for target in (target for patch in patches for target in patch.targets):
            if target.path.startswith("torch."):
                pytorch.find_backends()
            if target.aliases == "deep":
                importlib.import_module("registry._binding.holders")
            if target.action == "edit":
                self._excepthook = importlib.import_module(
                    "registry._binding.editing"
                ).print_traceback

    def change(
        self,
        edit: Callable[[Change], None],
        composer: Composer | None = None,
        fresh: str | None = None,
        wanted: str | None = None,
        ran: Mapping[str, Any] | None = None,
    ) -> None:
        """Make the change that `edit` describes. It is called once for each attempt."""
        locator, composer = Locator(self.records, ran), composer or Composer(self.observer)
        for _ in range(MAX_ATTEMPTS):
            change = Change(self.records, locator, composer, fresh, wanted)
            with self.lock:
                self._attempt(change, edit)
            if not change.needs:
                break
            while change.needs:  # dropped as they are met, as they hold the originals
                change.needs.pop(0)()
        else:
            culprit, text = composer.current, "it is a new object each time that it is read."
            raise culprit.error(TargetError, text) if culprit else TargetError(text)
        if change.writer.stale_code:
            pytorch.forget_compiled_code()
        for name in change.awaited:
            self._catch_up(name)
        for message in dict.fromkeys(composer.warnings + change.writer.warnings):
            warn(message)

    def _attempt(self, change: Change, edit: Callable[[Change], None]) -> None:
        collects, kept = gc.isenabled(), False
        try:
            try:
                gc.disable()  # a collection would run foreign finalizers under the lock
                edit(change)
                change.settle()
                self._set_hooks(change.journal)
                kept = not change.needs
                if kept and change.removed:
                    self.records.prune()
            finally:
                if not kept:
                    change.journal.undo()
        finally:
            if collects:
                gc.enable()
            if not kept:
                change.journal.undo()  # again, in case Ctrl-C cut the first one short

    def _set_hooks(self, journal: Journal) -> None:
        """Two parts of Python itself, for as long as they are needed, and unless they are taken."""
        shows_edits = self.records.edits and sys.version_info < (3, 13)
        for place, standard, ours, needed in (
            (
                Attribute(SourceFileLoader, "exec_module"),
                ABSENT,
                self.hook,
                self.records.patterns,
            ),
            (Attribute(sys, "excepthook"), sys.__excepthook__, self._excepthook, shows_edits),
        ):
            if place.read() is (standard if needed else ours):
                journal.write(place, ours if needed else standard)

    def import_targets(self, bindings: Iterable[Binding]) -> None:
        """Import what these bindings wait for, so that they bind as at any other import."""
        for binding in bindings:
            if binding.is_pattern and binding.activation.live:
                self._import_matches(binding)
            tried = set()
            while (
                binding.activation.live
                and not (binding.slots or binding.whole)
                and binding.module not in tried
            ):
                tried.add(binding.module)
                # The stubs on a path that leads through a class wait for modules that never come.
                if binding.module and (binding.target.action != "stub" or not binding.names[1:]):
                    importlib.import_module(binding.module)

    def _import_matches(self, pattern: Binding) -> None:
        from registry._binding.families import modules_to_import

        for module in modules_to_import(pattern):
            importlib.import_module(module)
        if not (pattern.current_parts() or pattern.target.optional):
            raise pattern.error(TargetError, "no module defines anything that it matches.")

    def _catch_up(self, name: str) -> None:
        """Deal with an import that began before the hook watched it."""
        deadline = time.monotonic() + 1
        while _is_being_found(name) and time.monotonic() < deadline:
            time.sleep(0.001)
        if is_loading(name) and (spec := spec_in_use(name)):
            self.hook.when_done(spec)
        if sys.modules.get(name) is not None and not is_loading(name):
            self.executed(name, fresh=False)

    # The rest is the import hook's listener.

    def watches(self, name: str) -> bool:
        records = self.records
        if name in records.watchers or name in pytorch.backends:
            return True
        if (records.providers and self._replaced_parent(name)) or self.matches(name):
            return True
        # Any import in these packages may be the one after which a replacement can be had.
        return bool(records.blocked) and any(
            b.blocker and package_of(name) in (b.names[0], package_of(b.blocker.module))
            for b in list(records.blocked)
        )

    def matches(self, name: str) -> bool:
        return bool(self.records.patterns and self._patterns_for(name))

    def ran(self, module: ModuleType, name: str) -> None:
        self._react(name, module=module)

    def offers(self, name: str) -> Literal["always", "if absent"] | None:
        offers = [b for b in list(self.records.providers) if b.target.path == name]
        if not offers and self._replaced_parent(name):
            return "always"
        for binding in offers:
            # The replacement may import the module that it replaces, and then gets the real one.
            reference = binding.target.reference
            if reference and not binding.blocker and not is_loading(reference):
                return "always"
        return "if absent" if any(b.target.reference is None for b in offers) else None

    def provide(self, name: str) -> None:
        parent = self._replaced_parent(name)
        if parent and name not in self.records.watchers:
            source = f"{parent.target.source}.{name.rpartition('.')[2]}"
            target = parent.target._replace(path=name, source=source, create=True)
            child = Binding(parent.activation, target, parent.index)
            self.change(lambda change: change.add(child.activation, [child]))
        self._react(name, wanted=name)
        if name not in sys.modules:  # the replacement cannot be had yet, or was reverted
            importlib.import_module(name)

    def starting(self, name: str) -> None:
        if name in pytorch.backends:  # it is to find torch's own functions, and we go on top
            self.change(lambda c: c.revisit(b for b in self.records.bindings() if b.is_in_torch))
        if self.records.blocked:
            self._react("")

    def failed(self, name: str) -> None:
        if name in pytorch.backends and "torch" in sys.modules:
            self._react("")

    def executed(self, name: str, *, fresh: bool) -> None:
        self._react(name, fresh=name if fresh else None)

    def _replaced_parent(self, name: str) -> Binding | None:
        """The binding that replaced this module's package by one with such a submodule."""
        package, _, child = name.rpartition(".")
        slot = self.records.by_place.get((id(sys.modules), package))
        binding = next(iter(slot.layers), None) if slot else None
        if binding and binding.target.reference:
            path = namespace(binding.source).get("__path__")
            if path and find_spec(f"{binding.target.reference}.{child}", path):
                return binding
        return None

    def _patterns_for(self, name: str) -> list[Binding]:
        patterns = (b for b in list(self.records.patterns) if name.startswith(b.names[0]))
        return [binding for binding in patterns if inside(binding.target.path, name)]

    def _concerned(self, name: str) -> list[Binding]:
        watchers = list(self.records.watchers.get(name, ()))
        found = [b for b in watchers if not b.blocker and (not b.slots or b.module == name)]
        found += (b for b in list(self.records.blocked) if b.blocker and b.blocker.is_cleared())
        return [b for b in (*found, *self._patterns_for(name)) if b.activation.live]

    def _react(
        self, name: str, fresh: str | None = None, wanted: str | None = None, module: Any = None
    ) -> None:
        """Bind what an import has made possible. A failure undoes the transaction at fault."""
        failure: BaseException | None = None
        ran = {name: sys.modules.get(name) if module is None else module}
        while concerned := self._concerned(name):
            composer = Composer(self.observer)
            try:
                self.change(lambda change: change.revisit(concerned), composer, fresh, wanted, ran)
                break
            except BaseException as error:
                failure = failure or error
                culprits = [composer.current] if composer.current else concerned
                live = {b.activation for b in culprits if b.activation.live}
                for activation in live:
                    self._abort(activation, error)
                if not live or any(activation.live for activation in live):
                    break
        if failure:
            raise failure
        for binding in list(self.records.blocked):
            other = binding.blocker and binding.blocker.module
            if other and binding.module == name and is_imported_elsewhere(other):
                text = f"it stays unpatched until another thread has imported {other}"
                warn(binding.say(f"{text}, which waits for this one."))


def _is_being_found(name: str) -> bool:
    """Whether another thread is past our hook but has not yet put the module in sys.modules."""
    parent = name.rpartition(".")[0]
    return name not in sys.modules and is_imported_elsewhere(name) and not is_loading(parent)
