"""The process's one binder: it makes changes whole or not at all, now and at later imports.

There is one because what is bound where is a fact about the process. Two registries that patch
one object must see each other's layers, or they could not be reverted in either order.
"""

import importlib
import os
import sys
import time
from _thread import get_ident
from collections.abc import Callable
from typing import Any, Literal

from registry._binding.change import Change
from registry._binding.hook import ImportHook
from registry._binding.journal import ABSENT, Journal
from registry._binding.layers import Composer
from registry._binding.locate import Found, Locator
from registry._binding.rebind import Rebinder, spreads
from registry._binding.records import Binding, Records
from registry._errors import TargetError
from registry._log import warn
from registry._modules import find_spec, is_loading, namespace, package_of

# A change takes one attempt for each level of nesting in its paths, and one more.
MAX_ATTEMPTS = 200


class Binder:
    def __init__(self) -> None:
        self.records = Records()
        self.hook = ImportHook(self)
        self.lock = self.hook.lock

    def change(self, edit: Callable[[Change], None], composer: Composer | None = None) -> None:
        """Make the change that `edit` describes. It is called once for each attempt."""
        locator, composer = Locator(), composer or Composer()
        for _ in range(MAX_ATTEMPTS):
            with self.lock:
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
            self._catch_up(name)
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

    def unpatched(self, found: Found) -> Any:
        """What a place would show with no patches."""
        place = found.place
        classes = place.owner.__mro__ if issubclass(type(place.owner), type) else ()
        with self.lock:
            for key in (place.key, *((id(cls), place.name) for cls in classes[1:])):
                slot = self.records.by_place.get(key)
                if slot and not slot.inherits and (key == place.key or slot.value is found.value):
                    return slot.base
                if slot and slot.inherits:
                    found = found._replace(value=slot.base)
            if spreads(place):
                rebinder = Rebinder(self.records, Journal(), Composer())
                for slot in self.records.by_object.get(id(found.value), ()):
                    if slot.value is found.value and rebinder.is_copy(slot, place):
                        return slot.base
        return found.value

    def unpatched_environment(self) -> dict[str, str]:
        """Conditions are tested on this, or a patch could switch itself off at the next apply."""
        variables = dict(os.environ)
        for name, value in os.environ.items():
            slot = self.records.by_place.get((id(os.environ), name))
            if slot and value == slot.value:
                variables[name] = slot.base
        return {name: value for name, value in variables.items() if value is not ABSENT}

    def _catch_up(self, name: str) -> None:
        """Deal with an import that began before the hook watched it."""
        deadline = time.monotonic() + 1
        while _is_being_found(name) and time.monotonic() < deadline:
            time.sleep(0.001)
        if is_loading(name):
            spec = namespace(sys.modules.get(name)).get("__spec__")
            if spec is not None:
                self.hook.when_done(spec)
        if sys.modules.get(name) is not None and not is_loading(name):
            self.executed(name, fresh=False)

    def watches(self, name: str) -> bool:
        if name in self.records.watchers or (
            self.records.providers and self._replaced_parent(name)
        ):
            return True
        if not self.records.blocked:
            return False
        # Any import in these packages may be the one after which a replacement can be had.
        return any(
            binding.blocker
            and package_of(name) in (binding.names[0], package_of(binding.blocker[0]))
            for binding in list(self.records.blocked)
        )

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
            child = parent.for_submodule(name)
            self.change(lambda change: change.adopt(child))
        self._react(name, wanted=True)
        if name not in sys.modules:  # the replacement cannot be had yet, or was reverted
            importlib.import_module(name)

    def _replaced_parent(self, name: str) -> Binding | None:
        """The binding that replaced this module's package by one with such a submodule."""
        package, _, child = name.rpartition(".")
        slot = self.records.by_place.get((id(sys.modules), package))
        binding = next(iter(slot.steps), None) if slot else None
        if binding and binding.target.reference:
            path = namespace(binding.source).get("__path__")
            if path and find_spec(f"{binding.target.reference}.{child}", path):
                return binding
        return None

    def starting(self) -> None:
        if self.records.blocked:
            self._react(None)

    def executed(self, name: str, *, fresh: bool) -> None:
        self._react(name, fresh=fresh)

    def _concerned(self, name: str | None) -> list[Binding]:
        watchers = list(self.records.watchers.get(name or "", ()))
        waiting = [b for b in watchers if not b.blocker and (not b.slots or b.module == name)]
        blocked = list(self.records.blocked)
        return waiting + [b for b in blocked if b.blocker and b.blocker.is_cleared()]

    def _react(self, name: str | None, *, fresh: bool = False, wanted: bool = False) -> None:
        """Bind what an import has made possible. A failure undoes the transaction at fault."""
        failure: BaseException | None = None
        while concerned := self._concerned(name):

            def edit(change: Change, concerned: list[Binding] = concerned) -> None:
                change.fresh, change.wanted = name if fresh else None, name if wanted else None
                change.revisit(binding for binding in concerned if binding.activation.live)

            composer = Composer()
            try:
                self.change(edit, composer)
                break
            except BaseException as error:
                failure = failure or error
                culprits = [composer.current] if composer.current else concerned
                live = {b.activation for b in culprits if b.activation.live}
                for activation in live:
                    activation.abort(activation, error)
                if not live or any(activation.live for activation in live):
                    break
        if failure:
            raise failure
        for binding in list(self.records.blocked):
            if binding.blocker and binding.module == name and _is_elsewhere(binding.blocker.module):
                warn(
                    f"{binding.label}: {binding.target.path} stays unpatched until another thread "
                    f"has imported {binding.blocker.module}, which waits for this one."
                )


def _is_elsewhere(name: str) -> bool:
    """Whether another thread holds the import lock of this module."""
    bootstrap: Any = sys.modules["_frozen_importlib"]
    reference = bootstrap._module_locks.get(name)
    return getattr(reference and reference(), "owner", None) not in (None, get_ident())


def _is_being_found(name: str) -> bool:
    """Whether another thread is past our hook but has not yet put the module in sys.modules."""
    return (
        name not in sys.modules and _is_elsewhere(name) and not is_loading(name.rpartition(".")[0])
    )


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
