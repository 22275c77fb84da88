"""From the transactions that are to be open to the one change of bindings that gets there."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from registry._binding.change import Change
from registry._binding.composer import Composer
from registry._binding.core.binding import Activation
from registry._errors import ConflictError
from registry._model import Patch
from registry._modules import ABSENT
from registry._plan.conflicts import clashes, conflict, refuse_conflicting_profiles
from registry._plan.options import equal
from registry._plan.order import in_order
from registry._plan.plan import Plan
from registry._runtime.entries import Entry, rulers_of

if TYPE_CHECKING:
    from registry._runtime.ledger import Ledger

# Given the open transactions, those that are to be open. Another thread may change the first
# between two attempts, which is why this is a function.
Arrangement = Callable[[Sequence[Entry]], list[Entry]]


class Wanted(NamedTuple):
    """A patch that is to be in effect."""

    key: object
    patch: Patch
    owner: Entry  # the transaction whose options it takes
    strict: bool  # whether any transaction that selects it is


class Commit:
    """`applied` is the transaction that is new, if one is. With `rebind`, its patches that were in
    effect already go on top of whatever displaced them.
    """

    def __init__(
        self,
        ledger: "Ledger",
        arrange: Arrangement,
        applied: Entry | None = None,
        rebind: bool = False,
    ) -> None:
        self._ledger = ledger
        self._arrange = arrange
        self._applied = applied
        self._rebind = rebind
        self._composer = Composer(ledger.binder.observer)
        # What has been made outside the lock, and serves all attempts:
        self._plans: dict[tuple[Entry, ...], Plan] = {}  # by a transaction and its new rulers
        self._prepared: dict[object, Activation] = {}
        self._replanning: Entry | None = None

    def run(self) -> None:
        binder = self._ledger.binder
        local_modules = _local_modules(self._arrange(self._ledger.open))
        work = partial(binder.change, self._describe, self._composer, binder.locator())
        binder.hook.during(local_modules, work)

    def culprits(self) -> list[Entry]:
        """After `run` has failed: the transactions at fault, of those that were to stay."""
        staying = self._arrange(self._ledger.open)
        if self._replanning:
            return [entry for entry in staying if entry is self._replanning]
        binding = self._composer.current
        patch = binding.activation.patch if binding else None
        return [entry for entry in staying if patch in entry.plan.to_bind]

    def _describe(self, change: Change) -> None:
        """One attempt, under the engine's lock."""
        ledger = self._ledger
        # The default registry's patches lie lowest.
        entries = sorted(self._arrange(ledger.open), key=lambda entry: entry.account.serial)
        self._update_plans(entries, change)
        if change.needs:
            return
        wanted = self._wanted(entries)
        for one in wanted:
            if self._activation_for(one) is None:
                change.needs.append(partial(self._prepare, one))
        if change.needs:
            return

        active = {}
        for rank, one in enumerate(wanted):
            key, patch, owner, strict = one
            activation = active[key] = self._activation_for(one) or self._prepared[key]
            if activation is not ledger.active.get(key):
                change.add(activation)
            elif owner is self._applied and self._rebind:
                for binding in activation.all_bindings():
                    binding.forget_reloaded_replacement()
                change.revisit(activation.all_bindings())
            change.adjust(activation, owner.plan.options[patch.package], rank, strict)
        for key, activation in ledger.active.items():
            if active.get(key) is not activation:
                change.remove(activation)
        if self._applied:
            scope = self._applied.request.scope
            rivals = [one for one in active.values() if one.live and one.scope is scope]
            for earlier, later in clashes((one.patch, one.registry_number) for one in rivals):
                raise conflict(earlier, later)
        hook_use = _local_modules(entries) if entries else ABSENT
        change.journal.put(ledger.binder.hook.users, ledger, hook_use)
        change.journal.set(ledger, active=active, open=tuple(entries))

    def _update_plans(self, entries: list[Entry], change: Change) -> None:
        """A package's plan depends on its users' transactions, which may have come or gone."""
        for entry in entries:
            rulers = rulers_of(entry.request, entries)
            if plan := self._plans.get((entry, *rulers)):
                change.journal.set(entry, plan=plan, rulers=rulers)
            elif rulers != entry.rulers:
                change.needs.append(partial(self._replan, entry, rulers))

    def _replan(self, entry: Entry, rulers: list[Entry]) -> None:
        self._replanning = entry
        self._plans[(entry, *rulers)] = self._ledger.plan(entry.request, rulers, calls=True)
        self._replanning = None

    def _wanted(self, entries: list[Entry]) -> list[Wanted]:
        """The patches of these transactions, each once, in the order in which they bind."""
        in_use: dict[object, dict[str, tuple[str, ...]]] = {}  # profiles, by registry and model
        for entry in entries:
            excludes = in_use.setdefault((entry.account, entry.request.scope), {})
            excludes.update(entry.request.excludes)
            refuse_conflicting_profiles(excludes)

        wanted: dict[object, Wanted] = {}
        for entry in entries:
            for patch in entry.plan.to_bind:
                key = self._ledger.key(entry, patch)
                new = Wanted(key, patch, entry, entry.request.strict)
                wanted[key] = self._merged(wanted[key], new) if key in wanted else new
        return in_order(list(wanted.values()), lambda one: one.patch)

    def _merged(self, earlier: Wanted, later: Wanted) -> Wanted:
        """Two transactions select one patch. It keeps the earlier one's place in the order."""
        if earlier.patch.file != later.patch.file:
            raise ConflictError(
                f"{later.patch.label()}: {earlier.patch.file} has a patch of this id too. Two "
                "manifests cannot have one `name`."
            )
        chosen = later if self._has_the_options(later, rather_than=earlier) else earlier
        return chosen._replace(strict=earlier.strict or later.strict)

    def _has_the_options(self, one: Wanted, rather_than: Wanted) -> bool:
        """Of two transactions that select a patch, the later one's options count. A package's own
        transaction counts before that, because its plan already includes what the user overrode.
        """
        mine, theirs = one.owner, rather_than.owner
        if package := one.patch.package:
            authorities = mine.request.authority(package), theirs.request.authority(package)
            if authorities[0] != authorities[1]:
                return authorities[0] < authorities[1]  # the package's own is the lowest
        if self._applied in (mine, theirs):
            return mine is self._applied
        return mine.serial > theirs.serial

    def _activation_for(self, wanted: Wanted) -> Activation | None:
        """The record that the patch has already, or a new one, if that has been prepared."""
        key, patch, owner, _ = wanted
        activation = self._ledger.active.get(key)
        if activation and equal(activation.patch, patch):
            tries_again = activation.skipped and owner is self._applied
            if not tries_again:
                return activation
        prepared = self._prepared.get(key)
        return prepared if prepared and equal(prepared.patch, patch) else None

    def _prepare(self, wanted: Wanted) -> None:
        key, patch, owner, _ = wanted
        options = owner.plan.options[patch.package]
        self._prepared[key] = self._ledger.binder.prepare(patch, options, owner.request)


def _local_modules(entries: Sequence[Entry]) -> dict[str, str]:
    """The folder of each module beside these transactions' manifests. The first to name it wins."""
    folders: dict[str, str] = {}
    for entry in reversed(entries):
        folders.update(entry.plan.local_modules)
    return folders
