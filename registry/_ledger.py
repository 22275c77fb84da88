"""The transactions of one registry, and the patches that they keep in effect between them."""

import os
from collections.abc import Callable, Sequence
from itertools import count

from registry._binding.binder import binder
from registry._binding.change import Change
from registry._binding.records import Activation
from registry._errors import PatchError, describe
from registry._log import is_logging, logger
from registry._model import Patch
from registry._plan.options import equal
from registry._plan.select import in_order, refuse_conflicts
from registry._report import PatchReport, Report
from registry._status import observe, uniform
from registry._transaction import Transaction

Identity = tuple[str | None, str]
_serials = count()


def _identity(patch: Patch) -> Identity:
    return patch.file, patch.id


class Ledger:
    """A patch that several transactions select is one layer, and goes with the last of them."""

    def __init__(self) -> None:
        self.open: tuple[Transaction, ...] = ()
        self.failed: tuple[Transaction, ...] = ()
        self.active: dict[Identity, Activation] = {}
        self._serial = next(_serials)

    def begin(self, new: Transaction, *, lazy: bool, rebind: bool = True) -> Transaction:
        """Put a transaction in effect. Returns the earlier one if this merely repeats it.

        With `rebind`, its patches that were in effect already go on top of whatever displaced them.
        """
        kin = [old for old in self.open if old._is_same_request(new)]
        alike = [
            old
            for old in kin
            if old._options.same_as(new._options)
            and equal(old._outcome(registered=False), new._outcome(registered=False))
        ]
        registered = new._outcome(registered=True)
        result = next((o for o in alike if equal(o._outcome(registered=True), registered)), new)
        # Other options switch. Further registrations alone stack, as another profile does.
        switched = [old for old in kin if old not in alike]
        before = self.open

        def arrange(current: Sequence[Transaction]) -> list[Transaction]:
            replaced = [result if old in switched else old for old in current]
            return list(dict.fromkeys([*replaced, result]))

        try:
            self._commit(arrange, result, rebind=rebind)
            if not lazy:
                binder.import_targets([b for a in self._held_by(result) for b in a.bindings])
        except BaseException:
            if self.open != before:
                self.restore(before)
            self.failed = tuple(old for old in self.failed if old is not new)
            raise
        finally:
            self._release([result, new, *switched])
        result._serial, result._is_repeat = next(_serials), result is not new
        self.failed = tuple(old for old in self.failed if not old._is_same_request(new))
        return result

    def restore(self, transactions: Sequence[Transaction]) -> None:
        """Make these the open transactions again, but for those that have failed since."""
        involved = [*self.open, *transactions]
        kept = [old for old in transactions if not old._failure]
        try:
            for transaction in kept:
                binder.hook.hold(transaction, transaction._beside)
            self._commit(lambda current: kept)
        finally:
            self._release(involved)

    def drop(self, transactions: Sequence[Transaction]) -> None:
        try:
            if any(old in self.open for old in transactions):
                self._commit(lambda current: [old for old in current if old not in transactions])
            self.failed = tuple(old for old in self.failed if old not in transactions)
        finally:
            self._release(transactions)

    def report(self, transactions: Sequence[Transaction]) -> Report:
        """Each patch once: as it is in effect if it is, else as the newest transaction has it."""
        rows: dict[Identity, PatchReport] = {}
        with binder.lock:
            bound = set()
            for transaction in transactions:
                for decision in transaction._decisions:
                    identity = _identity(decision.patch)
                    if decision.state == "pending" and transaction in self.open:
                        rows[identity] = observe(decision, self.active[identity])
                        bound.add(identity)
                    elif identity in bound:
                        continue
                    elif decision.state != "pending":
                        rows[identity] = uniform(decision, decision.state, decision.detail)
                    elif transaction._failure:
                        rows[identity] = uniform(decision, "failed", transaction._failure)
                    else:
                        rows[identity] = uniform(decision, "disabled", "reverted")
        return Report(list(rows.values()))

    def _held_by(self, transaction: Transaction) -> list[Activation]:
        chosen = (d.patch for d in transaction._decisions if d.state == "pending")
        return [self.active[key] for key in map(_identity, chosen) if key in self.active]

    def _release(self, transactions: Sequence[Transaction]) -> None:
        """Leave the import hook held by the open transactions alone."""
        with binder.lock:
            for transaction in transactions:
                if transaction in self.open:
                    binder.hook.hold(transaction, transaction._beside)
                else:
                    binder.hook.release(transaction)

    def _commit(
        self,
        arrange: Callable[[Sequence[Transaction]], list[Transaction]],
        applied: Transaction | None = None,
        *,
        rebind: bool = False,
    ) -> None:
        """Make the bindings those of the transactions that `arrange` makes of the open ones."""
        made: dict[int, Activation] = {}  # the same for every attempt, which reuses their results

        def recency(transaction: Transaction) -> tuple[bool, int]:
            return transaction is applied, transaction._serial

        def edit(change: Change) -> None:
            transactions = arrange(self.open)
            refuse_conflicts({k: v for t in transactions for k, v in t._selection.excludes.items()})
            wanted: dict[Identity, tuple[Patch, Transaction, int]] = {}
            for transaction in transactions:
                for decision in transaction._decisions:
                    if decision.state == "pending":
                        identity = _identity(decision.patch)
                        rival = wanted.get(identity)
                        # A shared patch keeps its place, and takes the latest apply's options.
                        if not rival or recency(rival[1]) < recency(transaction):
                            wanted[identity] = decision.to_bind, transaction, id(decision)
            active = {}
            for index, patch in enumerate(in_order([patch for patch, *_ in wanted.values()])):
                identity = _identity(patch)
                _, holder, key = wanted[identity]
                activation = self.active.get(identity)
                retry = activation and activation.skipped and holder is applied
                if activation is None or retry or not equal(activation.patch, patch):
                    if key not in made:
                        made[key] = Activation(patch, holder._options, self._abort, holder._strict)
                    activation = made[key]
                    change.add(activation)
                elif holder is applied and rebind:
                    change.revisit(activation.bindings)
                change.adjust(activation, holder._options, (self._serial, index))
                active[identity] = activation
            for identity, activation in self.active.items():
                if active.get(identity) is not activation:
                    change.remove(activation)
            change.journal.set(self, active=active)
            change.journal.set(self, open=tuple(transactions))
            if applied:
                change.refuse_conflicts()

        binder.change(edit)

    def _abort(self, activation: Activation, error: BaseException) -> None:
        """Undo every transaction that holds a patch which failed at an import."""
        doomed = [old for old in self.open if activation in self._held_by(old)]
        try:
            self.drop(doomed)
        except PatchError:  # another one cannot stand without them
            doomed = list(self.open)
            self.drop(doomed)
        cause = str(error) if isinstance(error, PatchError) else describe(error)
        if is_logging() or not any(transaction._on_failure for transaction in doomed):
            logger().error("a transaction is undone: %s", cause)
        for transaction in doomed:
            transaction._failure = cause
        self.failed += tuple(doomed)
        for transaction in doomed:
            if transaction._on_failure:
                transaction._on_failure(error)


def _forget_unfinished() -> None:
    """After a fork: the threads that were in the middle of an apply or a revert are gone."""
    for transaction in binder.hook.holders():
        transaction._ledger._release([transaction])


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_unfinished)
