"""The transactions of the process, and the patches that they keep in effect between them.

There is one ledger, because what is bound where is a fact about the process. Two registries that
patch one object must see each other's layers, or they could not be reverted in either order.
"""

import os
from _thread import get_ident
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any
from weakref import WeakSet

from registry._binding import sources
from registry._binding.binder import Binder
from registry._binding.change import Change
from registry._binding.records import Activation
from registry._errors import ConflictError, PatchError, describe
from registry._log import is_logging, logger
from registry._model import Patch
from registry._modules import ABSENT
from registry._plan.conflicts import clashes, conflict, refuse_conflicting_profiles
from registry._plan.options import Options, equal
from registry._plan.order import in_order
from registry._plan.plan import Plan, make_plan
from registry._plan.request import Request
from registry._runtime.notices import announce, check_in_time, check_overrides
from registry._runtime.originals import unpatched_environment

_serials = count()
_accounts: "WeakSet[Account]" = WeakSet()


class Account:
    """What one registry has in the ledger, apart from its open transactions."""

    def __init__(self) -> None:
        self.serial = next(_serials)
        self.registered: dict[str, Patch] = {}
        self.compat_table: dict[str, Any] = {}  # what registry.compat has registered
        self.failed: tuple[Entry, ...] = ()
        _accounts.add(self)


class Entry:
    """One transaction."""

    def __init__(self, account: Account, plan: Plan, rulers: list["Entry"]) -> None:
        self.account = account
        self.plan = plan
        self.rulers = rulers  # the transactions that had a say in that plan
        self.serial = next(_serials)  # when it was last applied
        self.repeated_by: set[int] = set()  # the threads whose apply found it in effect already
        self.replaced: tuple[Entry, ...] = ()  # those with other options, which it switched off
        self.blocks = 0  # the `with` blocks that are running on it
        self.ends_with_blocks = False
        self.failure: str | None = None
        self.on_failure: Callable[[BaseException], None] | None = None
        self.handle: Any = None  # the Transaction that users know it by

    def has_options_of(self, other: "Entry") -> bool:
        mine, theirs = self.plan.options, other.plan.options
        return mine.keys() == theirs.keys() and all(mine[k].same_as(theirs[k]) for k in mine)

    def outcome(self, *, registered: bool) -> list[tuple[Patch, str]]:
        """What it decided for the registered patches, or for the manifest's."""
        decisions = self.plan.decisions
        return [(d.to_bind, d.state) for d in decisions if (d.patch.file is None) == registered]


class Ledger:
    """A patch that several transactions select is one layer, and goes with the last of them."""

    def __init__(self) -> None:
        self.binder = Binder(self._abort)
        self.open: tuple[Entry, ...] = ()
        self.active: dict[object, Activation] = {}
        self.inherited: set[object] = set()  # the origins of the patches that a worker starts with
        self.observer: Callable[[Plan], None] | None = None  # of each plan that is to be applied

    def key(self, entry: Entry, patch: Patch) -> object:
        """What is equal for two selections of the same patch."""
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
        return [*(entry for account in list(_accounts) for entry in account.failed), *self.open]

    def plan(self, request: Request, among: Sequence[Entry], *, calls: bool = False) -> Plan:
        """The plan for this process. With `calls`, the predicates of its conditions are asked."""
        others = [entry.plan.request for entry in _rulers(request, among)]
        check_overrides(request, [*others, *request.rulers])
        environ = unpatched_environment(self.binder.records)
        return make_plan(request, environ, self._ask if calls else None, others)

    def _ask(self, options: Options, beside: Mapping[str, str], predicate: str) -> Any:
        return self.binder.hook.during(beside, lambda: options.call(sources.load_now(predicate))[0])

    def begin(
        self, account: Account, request: Request, *, lazy: bool = True, rebind: bool = True
    ) -> Entry:
        """Put a request in effect. Returns the earlier transaction if this merely repeats it.

        With `rebind`, its patches that were in effect already go on top of whatever displaced them.
        """
        request = request._replace(account=account.serial)
        rulers = _rulers(request, self.open)
        new = Entry(account, self.plan(request, rulers, calls=True), rulers)
        announce(new.plan)
        if self.observer:
            self.observer(new.plan)
        for patch in new.plan.to_bind:
            if patch.before_import and self.key(new, patch) not in self.active:
                check_in_time(patch)
        self.binder.prepare(new.plan.to_bind)
        kin = [old for old in self.open if old.plan.request.is_kin(request)]
        alike = [
            old
            for old in kin
            if old.has_options_of(new)
            and equal(old.outcome(registered=False), new.outcome(registered=False))
        ]
        repeated = (o for o in alike if equal(*(e.outcome(registered=True) for e in (o, new))))
        result = next(repeated, new)
        # Other options switch. Further registrations alone stack, as another profile does.
        switched = [old for old in kin if old not in alike]
        before = self.entries(account)
        try:
            self._commit(
                lambda now: _swap(now, switched, [result]), result.plan.beside, result, rebind
            )
            if not lazy:
                self.binder.import_targets([b for a in self._held_by(result) for b in a.bindings])
            result.serial, new.replaced = next(_serials), tuple(switched)
            if result is not new:
                result.repeated_by.add(get_ident())
            for old in switched:
                old.replaced = old.replaced if old.blocks else ()  # no block will return to those
            account.failed = tuple(
                old for old in account.failed if not old.plan.request.is_kin(request)
            )
        except BaseException:
            if self.entries(account) != before:
                self.restore(account, before)
            account.failed = tuple(old for old in account.failed if old is not new)
            raise
        return result

    def enter_block(self, entry: Entry) -> None:
        """A block whose `apply` only repeated an earlier one is to leave that in effect."""
        repeated = get_ident() in entry.repeated_by
        with self.binder.lock:
            entry.blocks += 1
            # It may have been another thread's block that was repeated, which has ended since.
            reopens = repeated and entry.ends_with_blocks and entry not in self.open
            entry.ends_with_blocks |= not repeated
        if reopens and not entry.failure:
            self._commit(lambda now: _swap(now, entry.replaced, [entry]), entry.plan.beside, entry)

    def leave_block(self, entry: Entry) -> None:
        """The last block to end undoes the transaction, and brings back what that switched off."""
        with self.binder.lock:
            entry.blocks -= 1
        earlier = [old for old in entry.replaced if not old.failure]

        def arrange(current: Sequence[Entry]) -> list[Entry]:
            return (
                [*current]
                if entry.blocks or entry not in current
                else _swap(current, [entry], earlier)
            )

        if entry.ends_with_blocks:
            self._commit(arrange, {})
            entry.account.failed = tuple(old for old in entry.account.failed if old is not entry)

    def restore(self, account: Account, entries: Sequence[Entry]) -> None:
        """Make these the account's open transactions again, but for those that failed since."""
        kept = [entry for entry in entries if not entry.failure]
        beside = {top: folder for entry in kept for top, folder in entry.plan.beside.items()}
        self._commit(lambda now: [*(e for e in now if e.account is not account), *kept], beside)

    def drop(self, entries: Sequence[Entry]) -> None:
        if any(entry in self.open for entry in entries):
            self._commit(lambda current: [entry for entry in current if entry not in entries], {})
        for entry in self.open:
            entry.replaced = tuple(old for old in entry.replaced if old not in entries)
        for account in {entry.account for entry in entries}:
            account.failed = tuple(entry for entry in account.failed if entry not in entries)

    def _held_by(self, entry: Entry) -> list[Activation]:
        found = (self.active.get(self.key(entry, patch)) for patch in entry.plan.to_bind)
        return [activation for activation in found if activation]

    def _commit(
        self,
        arrange: Callable[[Sequence[Entry]], list[Entry]],
        beside: Mapping[str, str],
        applied: Entry | None = None,
        rebind: bool = False,
    ) -> None:
        """Make the bindings those of the transactions that `arrange` makes of the open ones."""
        made: dict[object, Activation] = {}  # for all attempts, which reuse what these have built
        plans: dict[tuple[Entry, ...], Plan] = {}  # made anew, by transaction and its new rulers

        def replan(entry: Entry, *rulers: Entry) -> None:
            plans[(entry, *rulers)] = self.plan(entry.plan.request, rulers, calls=True)

        def edit(change: Change) -> None:
            entries = sorted(dict.fromkeys(arrange(self.open)), key=lambda e: e.account.serial)
            for entry in entries:
                rulers = _rulers(entry.plan.request, entries)
                if plan := plans.get((entry, *rulers)):
                    change.journal.set(entry, plan=plan, rulers=rulers)
                elif rulers != entry.rulers:
                    change.needs.append(partial(replan, entry, *rulers))
            if change.needs:
                return
            active = {}
            for rank, (key, patch, holder) in enumerate(self._wanted(entries, applied)):
                activation, options = self.active.get(key), holder.plan.options[patch.package]
                retry = activation and activation.skipped and holder is applied
                if activation is None or retry or not equal(activation.patch, patch):
                    if key not in made or made[key].patch is not patch:
                        made[key] = Activation(patch, options, holder.plan.request)
                        made[key].rank = rank
                    activation = made[key]
                    change.add(activation)
                elif holder is applied and rebind:
                    for binding in activation.bindings:
                        binding.forget_reloaded_source()
                    change.revisit(activation.bindings)
                change.adjust(activation, options, rank)
                active[key] = activation
            for key, activation in self.active.items():
                if active.get(key) is not activation:
                    change.remove(activation)
            for clash in clashes(a.patch for a in active.values() if a.live) if applied else ():
                raise conflict(*clash)
            folders = {k: v for entry in reversed(entries) for k, v in entry.plan.beside.items()}
            change.journal.put(self.binder.hook.holders, self, folders if entries else ABSENT)
            change.journal.set(self, active=active, open=tuple(entries))

        self.binder.hook.during(beside, partial(self.binder.change, edit))

    def _wanted(
        self, entries: list[Entry], applied: Entry | None
    ) -> list[tuple[object, Patch, Entry]]:
        """The patches of these transactions in order, each with the one whose options it takes."""
        for account in {entry.account for entry in entries}:
            own = (entry.plan.request.excludes for entry in entries if entry.account is account)
            refuse_conflicting_profiles({k: v for excludes in own for k, v in excludes.items()})

        def say(entry: Entry, patch: Patch) -> tuple[object, ...]:
            """The latest apply's options; a package's first, as its plan has the user's too."""
            authority = entry.plan.request.authority(patch.package) if patch.package else ()
            return [not part for part in authority], entry is applied, entry.serial

        wanted: dict[object, tuple[object, Patch, Entry]] = {}
        for entry in entries:
            for patch in entry.plan.to_bind:
                rival = wanted.get(key := self.key(entry, patch))
                if rival and rival[1].file != patch.file:
                    raise ConflictError(
                        f"{patch.label()}: {rival[1].file} has a patch of this id too. Two "
                        "manifests cannot have one `name`."
                    )
                if not rival or say(rival[2], patch) < say(entry, patch):  # it keeps its place
                    wanted[key] = key, patch, entry
        return in_order(list(wanted.values()), lambda row: row[1])

    def _abort(self, activation: Activation, error: BaseException) -> None:
        """Undo every transaction that holds a patch which failed at an import."""
        doomed = [entry for entry in self.open if activation in self._held_by(entry)]
        accounts = {entry.account for entry in doomed}
        # If other transactions cannot stand without these, their registry's go too; then all.
        for doomed in (doomed, [e for e in self.open if e.account in accounts], list(self.open)):  # noqa: B020
            with suppress(PatchError):
                self.drop(doomed)
                break
        cause = str(error) if isinstance(error, PatchError) else describe(error)
        if is_logging() or not any(entry.on_failure for entry in doomed):
            logger().error("a transaction is undone: %s", cause)
        for entry in doomed:
            entry.failure = cause
            entry.account.failed += (entry,)
        for entry in doomed:
            if entry.on_failure:
                entry.on_failure(error)


def origin(patch: Patch) -> object:
    """What is equal for one patch in two processes."""
    return patch.file or patch.where, patch.id


def _rulers(request: Request, entries: Sequence[Entry]) -> list[Entry]:
    """The transactions that have a say in the patches of a request's packages."""
    others = (entry for entry in entries if not entry.plan.request.is_kin(request))
    return [
        entry
        for entry in (others if request.packages else ())
        if any(entry.plan.request.rules(request, name) for name in request.packages)
    ]


def _swap(entries: Sequence[Entry], old: Sequence[Entry], new: Sequence[Entry]) -> list[Entry]:
    """With `new` in the place of `old`, or else at the end. Repeats are dropped later."""
    return [*(e for entry in entries for e in (new if entry in old else [entry])), *new]


ledger = Ledger()
default_account = Account()

if hasattr(os, "register_at_fork"):
    # A fork waits for the attempt in progress, so that the child starts from whole records.
    _lock = ledger.binder.lock
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )
    os.register_at_fork(after_in_child=ledger.binder.hook.after_fork)
