"""The process's one binder: it makes changes whole or not at all, now and at later imports.

There is one because what is bound where is a fact about the process. Two registries that patch
one object must see each other's layers, or they could not be reverted in either order.
"""

import gc
import importlib
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from registry._binding.change import Change
from registry._binding.imports import Imports
from registry._binding.layers import Composer
from registry._binding.locate import Locator
from registry._binding.records import Binding, Records
from registry._errors import TargetError
from registry._log import warn
from registry._modules import is_loading, namespace

# A change takes one attempt for each level of nesting in its paths, and one more.
MAX_ATTEMPTS = 200


class Binder:
    def __init__(self) -> None:
        self.records = Records()
        self.imports = Imports(self.records, self.change)
        self.hook = self.imports.hook
        self.lock = self.hook.lock

    def change(self, edit: Callable[[Change], None], composer: Composer | None = None) -> None:
        """Make the change that `edit` describes. It is called once for each attempt."""
        locator, composer = Locator(), composer or Composer()
        for _ in range(MAX_ATTEMPTS):
            with self.lock, _collector_paused():
                change = Change(self.records, locator, composer)
                try:
                    edit(change)
                    change.settle()
                    if not change.needs:
                        break
                except BaseException:
                    change.journal.undo()
                    raise
                change.journal.undo()
            for need in change.needs:
                need()
        else:
            culprit, text = composer.current, "it is a new object each time that it is read."
            raise culprit.error(TargetError, text) if culprit else TargetError(text)
        if change.rebinder.stale_code:
            _forget_compiled_code()
        for name in change.awaited:
            self.imports.catch_up(name)
        for message in dict.fromkeys(composer.warnings + change.rebinder.warnings):
            warn(message)

    def import_targets(self, bindings: list[Binding]) -> None:
        """Import what these bindings wait for, so that they bind as at any other import."""
        for binding in bindings:
            tried = set()
            while binding.activation.live and not binding.slots and binding.module not in tried:
                tried.add(binding.module)
                # The stubs on a path that leads through a class wait for modules that never come.
                if binding.module and (binding.target.action != "stub" or not binding.names[1:]):
                    importlib.import_module(binding.module)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A collection would run foreign finalizers under the lock, and cost more than the attempt."""
    was_on = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        if was_on:
            gc.enable()


def _forget_compiled_code() -> None:
    """Dynamo does not guard on which function a class holds, so it would run the old one."""
    dynamo = namespace(sys.modules.get("torch._dynamo"))
    # The full `reset` also asks CUDA for its devices, after which a fork is not safe.
    reset = dynamo.get("reset_code_caches") or dynamo.get("reset")
    if reset and not is_loading("torch._dynamo"):
        reset()


binder = Binder()
if hasattr(os, "register_at_fork"):
    # A fork waits for the attempt in progress, so that the child starts from whole records.
    os.register_at_fork(
        before=binder.lock.acquire,
        after_in_parent=binder.lock.release,
        after_in_child=binder.lock.release,
    )
