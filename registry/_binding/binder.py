"""The binder: it makes changes whole or not at all, now and at later imports."""

import gc
import importlib
import sys
import time
from collections.abc import Callable, Iterable
from importlib.machinery import SourceFileLoader
from types import ModuleType
from typing import Any, Literal

from registry._binding.change import Change
from registry._binding.composer import Composer, Observer
from registry._binding.core import passing
from registry._binding.core.binding import Activation, Binding, Part
from registry._binding.core.journal import Journal
from registry._binding.core.locate import Locator
from registry._binding.core.places import Attribute
from registry._binding.core.records import Records
from registry._binding.imports.hook import ImportHook
from registry._binding.pytorch import compiling
from registry._binding.pytorch.backends import backends, find_backends
from registry._binding.reach.covers import Covers
from registry._binding.reach.leftovers import Leftover, hand_over
from registry._binding.targets import activate
from registry._binding.targets.module import offer_for, replaced_package
from registry._binding.targets.pattern import patterns_for
from registry._errors import TargetError
from registry._log import warn
from registry._model import Patch
from registry._modules import ABSENT, is_imported_elsewhere, is_loading, package_of, spec_in_use
from registry._plan.options import Options
from registry._plan.request import Request

# A change takes one attempt for each level of nesting in its paths, and a few more.
MAX_ATTEMPTS = 200


class Binder:
    """`abort` undoes whatever holds a patch that has failed at an import."""

    def __init__(self, abort: Callable[[Activation, BaseException], None]) -> None:
        self.records = Records()
        self.hook = ImportHook(self)
        self.lock = self.hook.lock
        self.observer: Observer | None = None
        self.after_change: Callable[[], None] | None = None  # for `watch`
        self._abort = abort
        self._leftovers: list[Leftover] = []
        self._excepthook: Any = None
        self._safeguards = {
            prefix: [activate(patch, Options({}), Request()) for patch in patches]
            for prefix, patches in compiling.SAFEGUARDS.items()
        }
        self._guarded: dict[str, None] = {}  # the prefixes whose safeguards are in effect

    def prepare(self, patch: Patch, options: Options, request: Request) -> Activation:
        """The record of a patch, with all imported that binding it will need under the lock."""
        for target in patch.targets:
            if target.path.startswith("torch."):
                find_backends()
            if target.aliases == "deep":
                importlib.import_module("registry._binding.reach.deep")
            if target.action == "edit":
                from registry._binding.targets.edit import print_traceback

                self._excepthook = print_traceback
        return activate(patch, options, request)

    def locator(self, ran: dict[str, Any] | None = None, wanted: str | None = None) -> Locator:
        return Locator(self.records, Covers(self.records), ran, wanted)

    def change(
        self,
        describe: Callable[[Change], None],
        composer: Composer,
        locator: Locator,
        fresh: str | None = None,
    ) -> None:
        """Make a change. `describe` is called once for each attempt, to say what changes."""
        for _ in range(MAX_ATTEMPTS):
            change = Change(locator, composer, fresh)
            with self.lock:
                self._attempt(change, describe)
            if not change.needs:
                break
            change.needs.reverse()
            while change.needs:  # dropped as they are met, as they hold the originals
                change.needs.pop()()
        else:
            culprit, text = composer.current, "it is a new object each time that it is read."
            raise culprit.error(TargetError, text) if culprit else TargetError(text)
        self._leftovers += change.writer.leftovers
        passing.forget()
        for cache in change.stale_caches:
            cache.cache_clear()
        if change.writer.stale_code:
            compiling.forget_compiled_code()
        for name in change.awaited:
            self._catch_up(name)
        for message in change.writer.warnings.messages():
            warn(message)
        if self.after_change:
            self.after_change()

    def hand_over_leftovers(self) -> None:
        """Call it once nothing of a change is held any more, so that its old wrappers are freed."""
        leftovers, self._leftovers = self._leftovers, []
        hand_over(leftovers)

    def _attempt(self, change: Change, describe: Callable[[Change], None]) -> None:
        collects, kept = gc.isenabled(), False
        try:
            try:
                gc.disable()  # a collection would run foreign finalizers under the lock
                describe(change)
                if change.added or change.removed:
                    self._set_safeguards(change)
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

    def _set_safeguards(self, change: Change) -> None:
        """Have the engine's own patches of torch in effect for as long as a user's are."""
        paths = [path for one in self.records.activations for path in one.paths_in_torch]
        for prefix, activations in self._safeguards.items():
            is_needed = any(path.startswith(prefix) for path in paths)
            if is_needed == (prefix in self._guarded):
                continue
            change.journal.put(self._guarded, prefix, None if is_needed else ABSENT)
            for activation in activations:
                if is_needed:
                    change.add(activation)
                else:
                    change.remove(activation)

    def _set_hooks(self, journal: Journal) -> None:
        """Hook into Python while a patch needs it. Another library's hook is left alone."""

        def switch(place: Attribute, *, standard: Any, ours: Any, on: bool) -> None:
            if on and place.read() is standard:
                journal.write(place, ours)
            elif not on and place.read() is ours:
                journal.write(place, standard)

        loader = Attribute(SourceFileLoader, "exec_module")
        switch(loader, standard=ABSENT, ours=self.hook, on=bool(self.records.patterns))
        hides_edits = bool(self.records.edits) and sys.version_info < (3, 13)
        excepthook = Attribute(sys, "excepthook")
        switch(excepthook, standard=sys.__excepthook__, ours=self._excepthook, on=hides_edits)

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
        if name in records.watchers or name in backends or self.matches(name):
            return True
        if records.module_providers and replaced_package(records, name):
            return True
        # Any import in these packages may be the one after which a replacement can be had.
        for binding in list(records.blocked):
            blocker = binding.blocker
            if blocker and package_of(name) in (binding.names[0], package_of(blocker.module)):
                return True
        return False

    def matches(self, name: str) -> bool:
        return bool(self.records.patterns and patterns_for(self.records, name))

    def ran(self, module: ModuleType, name: str) -> None:
        self._react(name, module=module)

    def offers(self, name: str) -> Literal["always", "if absent"] | None:
        return offer_for(self.records, name)

    def provide(self, name: str) -> None:
        package = replaced_package(self.records, name)
        if package and name not in self.records.watchers:
            parts = {name: [Part(package.for_submodule(name), None)]}
            self._small_change(lambda change: change.adopt(package, parts if package.live else {}))
        self._react(name, wanted=name)
        if name not in sys.modules:  # the replacement cannot be had yet, or was reverted
            importlib.import_module(name)

    def starting(self, name: str) -> None:
        if name in backends:  # it is to find torch's own functions, and we go on top
            self._small_change(lambda change: change.revisit(self._having_to_wait()))
        if self.records.blocked:
            self._react("")

    def failed(self, name: str) -> None:
        if name in backends and "torch" in sys.modules:
            self._react("")

    def executed(self, name: str, *, fresh: bool) -> None:
        self._react(name, fresh=name if fresh else None)

    def _small_change(self, describe: Callable[[Change], None]) -> None:
        self.change(describe, Composer(self.observer), self.locator())

    def _having_to_wait(self) -> Iterable[Binding]:
        return [binding for binding in self.records.bindings() if binding.import_to_wait_for()]

    def _concerned(self, name: str) -> list[Binding]:
        """The bindings for which the end of this module's import may change something."""
        concerned = []
        for binding in list(self.records.watchers.get(name, ())):
            if not binding.blocker and (not binding.slots or binding.module == name):
                concerned.append(binding)
        for binding in list(self.records.blocked):
            if binding.blocker and binding.blocker.is_cleared():
                concerned.append(binding)
        concerned += patterns_for(self.records, name)
        return [binding for binding in concerned if binding.live]

    def _react(
        self, name: str, fresh: str | None = None, wanted: str | None = None, module: Any = None
    ) -> None:
        """Bind what an import has made possible. A failure undoes the transaction at fault."""
        failure: BaseException | None = None
        ran = {name: sys.modules.get(name) if module is None else module}
        while concerned := self._concerned(name):
            composer, locator = Composer(self.observer), self.locator(ran, wanted)
            try:
                self.change(lambda change: change.revisit(concerned), composer, locator, fresh)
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
