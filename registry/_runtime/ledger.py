"""The transactions of the process, and the patches that they keep in effect between them.

There is one ledger, because what is bound where is a fact about the process. Two registries that
patch one object must see each other's layers, or they could not be reverted in either order.
"""

import atexit
import importlib
import os
from _thread import get_ident
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from registry._binding.binder import Binder
from registry._binding.core.binding import Activation
from registry._binding.imports.replacements import load_now
from registry._errors import PatchError, describe
from registry._log import is_logging, logger, warn
from registry._model import Patch
from registry._plan.options import Options
from registry._plan.plan import Plan, make_plan
from registry._plan.request import Request
from registry._runtime.commit import Arrangement, Commit
from registry._runtime.entries import Account, Entry, accounts, rulers_of, serials, swapped
from registry._runtime.losses import warn_of_losses
from registry._runtime.notices import (
    announce,
    check_in_time,
    check_overrides,
    warn_of_process_wide,
    warn_of_unreached,
)
from registry._runtime.originals import unpatched_environment


class Ledger:
    """A patch that several transactions select is one layer, and goes with the last of them."""

    def __init__(self) -> None:
        self.binder = Binder(self._abort)
        self.open: tuple[Entry, ...] = ()
        self.active: dict[object, Activation] = {}  # by `key`
        self.inherited: set[object] = set()  # the origins of the patches that a worker starts with
        self.observer: Callable[[Plan], None] | None = None  # of each plan that is to be applied

    def key(self, entry: Entry, patch: Patch) -> object:
        """What is equal for two selections of the same patch."""
        if entry.request.scope:
            return entry.request.scope, entry.account, patch.file, patch.id
        if patch.package:
            return patch.id
        if self.inherited and origin(patch) in self.inherited:
            return origin(patch)  # whichever registry applies it again here, as its own
        return entry.account, patch.file, patch.id

    def entries(self, account: Account) -> list[Entry]:
        return [entry for entry in self.open if entry.account is account]

    def history(self, account: Account) -> list[Entry]:
        """Its failed transactions, and then the open ones."""
        return [*account.failed, *self.entries(account)]

    def whole_history(self) -> list[Entry]:
        failed = [entry for account in list(accounts) for entry in account.failed]
        return [*failed, *self.open]

    def plan(self, request: Request, among: Sequence[Entry], *, calls: bool = False) -> Plan:
        """The plan for this process. With `calls`, the predicates of its conditions are asked."""
        rulers = [entry.request for entry in rulers_of(request, among)]
        check_overrides(request, [*rulers, *request.rulers])
        environ = unpatched_environment(self.binder.records)
        return make_plan(request, environ, self._ask if calls else None, rulers)

    def _ask(self, options: Options, local_modules: Mapping[str, str], predicate: str) -> Any:
        def call() -> Any:
            answer, _ = options.call(load_now(predicate))
            return answer

        return self.binder.hook.during(local_modules, call)

    def begin(
        self, account: Account, request: Request, *, lazy: bool = True, rebind: bool = True
    ) -> Entry:
        """Put a request in effect. Returns the earlier transaction if this merely repeats it.

        With `rebind`, its patches that were in effect already go on top of whatever displaced them.
        """
        self.drop([old for old in self.open if old.has_lost_its_model()])
        new = self._new_entry(account, request._replace(registry_number=account.serial))
        # Applying the same profiles again switches options, repeats, or adds registrations on top.
        switched = [old for old in self.open if old.is_switched_by(new)]
        entry = next((old for old in self.open if old.is_repeated_by(new)), new)
        before = self.entries(account)
        try:
            Commit(self, lambda current: swapped(current, switched, [entry]), entry, rebind).run()
            self.binder.hand_over_leftovers()
            if entry.request.scope:
                warn_of_process_wide(self._held_by(entry), self.active.values())
                warn_of_unreached(self._held_by(entry), self.binder.locator())
            elif not lazy:
                self._import_targets(entry)
            entry.serial = next(serials)
            new.replaced = tuple(switched)
            if entry is not new:
                entry.repeated_by.add(get_ident())
            for old in switched:
                if not old.blocks:
                    old.replaced = ()  # no block will return to those
            account.forget_failed(lambda old: old.request.is_kin(new.request))
        except BaseException:
            if self.entries(account) != before:
                self.restore(account, before)
            account.forget_failed(lambda old: old is new)
            raise
        return entry

    def _new_entry(self, account: Account, request: Request) -> Entry:
        rulers = rulers_of(request, self.open)
        entry = Entry(account, self.plan(request, rulers, calls=True), rulers)
        announce(entry.plan)
        if self.observer:
            self.observer(entry.plan)
        for patch in entry.plan.to_bind:
            if patch.before_import and self.key(entry, patch) not in self.active:
                check_in_time(patch)
        return entry

    def _import_targets(self, entry: Entry) -> None:
        """Import what its bindings wait for, so that they bind as at any other import."""
        for activation in self._held_by(entry):
            for binding in activation.bindings:
                if binding.live:
                    for module in binding.modules_to_import():
                        importlib.import_module(module)

    def enter_block(self, entry: Entry) -> None:
        """A block runs patched, also on a transaction that has ended since its `apply`."""
        if entry.failure:
            raise PatchError(f"this transaction has failed, and is undone: {entry.failure}")
        with self.binder.lock:
            entry.blocks += 1
            has_ended = entry not in self.open
            # A block whose `apply` only repeated an earlier one is to leave that in effect.
            if has_ended or get_ident() not in entry.repeated_by:
                entry.ends_with_blocks = True
        if has_ended:
            try:
                self._reopen(entry)
            except BaseException:
                entry.blocks -= 1
                raise

    def _reopen(self, entry: Entry) -> None:
        switched = [old for old in self.open if old.is_switched_by(entry)]
        Commit(self, lambda current: swapped(current, switched, [entry]), entry).run()
        self.binder.hand_over_leftovers()
        entry.replaced = tuple(switched)

    def leave_block(self, entry: Entry) -> None:
        """The last block to end undoes the transaction, and brings back what that switched off."""
        with self.binder.lock:
            entry.blocks -= 1
        earlier = [old for old in entry.replaced if not old.failure]

        def arrange(current: Sequence[Entry]) -> list[Entry]:
            if entry.blocks or entry not in current:
                return list(current)
            return swapped(current, [entry], earlier)

        if entry.ends_with_blocks:
            self._take_back(arrange)
            entry.account.forget_failed(lambda old: old is entry)

    def restore(self, account: Account, entries: Sequence[Entry]) -> None:
        """Make these the account's open transactions again, but for those that failed since."""
        kept = [entry for entry in entries if not entry.failure]
        self._take_back(lambda current: [e for e in current if e.account is not account] + kept)

    def drop(self, entries: Sequence[Entry]) -> None:
        if any(entry in self.open for entry in entries):
            self._take_back(lambda current: [entry for entry in current if entry not in entries])
        for entry in self.open:
            entry.replaced = tuple(old for old in entry.replaced if old not in entries)
        for account in {entry.account for entry in entries}:
            account.forget_failed(lambda entry: entry in entries)

    def _take_back(self, arrange: Arrangement) -> None:
        """End some transactions. Another that cannot stand without them fails, and goes too."""
        doomed: dict[Entry, PatchError] = {}
        while True:
            commit = Commit(self, lambda current: [e for e in arrange(current) if e not in doomed])
            try:
                commit.run()
                del commit
                self.binder.hand_over_leftovers()
                break
            except PatchError as error:
                culprits = commit.culprits()
                if not culprits:
                    raise
                doomed.update(dict.fromkeys(culprits, error))
        for entry, cause in doomed.items():
            self._mark_failed([entry], cause)
            warn(f"a transaction cannot stand without the one that ended, and is undone: {cause}")

    def _held_by(self, entry: Entry) -> list[Activation]:
        found = [self.active.get(self.key(entry, patch)) for patch in entry.plan.to_bind]
        return [activation for activation in found if activation]

    def _abort(self, activation: Activation, error: BaseException) -> None:
        """Undo every transaction that holds a patch which failed at an import."""
        doomed = [entry for entry in self.open if activation in self._held_by(entry)]
        with suppress(PatchError):  # the import is about to raise the first error
            self.drop(doomed)
        if is_logging() or not any(entry.on_failure for entry in doomed):
            logger().error("a transaction is undone: %s", _cause(error))
        self._mark_failed(doomed, error)

    def _mark_failed(self, entries: list[Entry], error: BaseException) -> None:
        for entry in entries:
            entry.failure = _cause(error)
            entry.account.failed += (entry,)
        for entry in entries:
            if entry.on_failure:
                entry.on_failure(error)


def _cause(error: BaseException) -> str:
    return str(error) if isinstance(error, PatchError) else describe(error)


def origin(patch: Patch) -> object:
    """What is equal for one patch in two processes."""
    return patch.file or patch.where, patch.id


ledger = Ledger()
default_account = Account()
atexit.register(warn_of_losses, ledger)

if hasattr(os, "register_at_fork"):
    # A fork waits for the attempt in progress, so that the child starts from whole records.
    _lock = ledger.binder.lock
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )
    os.register_at_fork(after_in_child=ledger.binder.hook.after_fork)
