"""What an import means for the bindings: the import hook's listener."""

import importlib
import sys
import time
from _thread import get_ident
from collections.abc import Callable
from typing import Any, Literal

from registry._binding.change import Change
from registry._binding.hook import ImportHook
from registry._binding.layers import Composer
from registry._binding.records import Binding, Records
from registry._log import warn
from registry._modules import find_spec, is_loading, namespace, package_of


class Imports:
    def __init__(
        self, records: Records, change: Callable[[Callable[[Change], None], Composer], None]
    ) -> None:
        self.records = records
        self.change = change
        self.hook = ImportHook(self)

    def catch_up(self, name: str) -> None:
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
            self.change(lambda change: change.adopt(child), Composer())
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
