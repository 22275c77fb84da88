"""The public entry points."""

import os
from collections.abc import Iterable
from typing import Any

from registry._binding import originals, sources
from registry._binding.binder import binder
from registry._errors import PatchError
from registry._ledger import Ledger
from registry._log import is_first_rank, is_logging, logger, warn
from registry._model import Patch, When
from registry._plan.beside import modules_beside
from registry._plan.conditions import Judge
from registry._plan.decide import Decision, decide
from registry._plan.options import Options, is_on
from registry._plan.request import ManifestPath, Names, request
from registry._plan.select import Selection
from registry._registration import declare, repeats
from registry._report import Report
from registry._status import forecast
from registry._transaction import Transaction

MAX_LOGGED_PATCHES = 30
_INFO = 20


class Registry:
    """A set of registrations and transactions. The module's functions belong to a default one."""

    def __init__(self) -> None:
        self._ledger = Ledger()
        self._registered: dict[str, Patch] = {}
        self._compat_table: dict[str, Any] = {}  # what registry.compat has registered

    def register_patch(
        self,
        dotted_path: str,
        replacement: Any = None,
        force_patch: bool = False,
        create_dummy: bool = False,
        *,
        wrap: bool = False,
        when: When | None = None,
        reason: str | None = None,
    ) -> None:
        """Declare a patch for every later `apply`. `replacement` is an object or a dotted name."""
        self._register(
            declare(
                dotted_path,
                replacement,
                force=force_patch,
                create=create_dummy,
                wrap=wrap,
                when=when,
                reason=reason,
            )
        )

    def clear(self) -> None:
        """Drop the registrations. What is applied stays until it is reverted."""
        self._registered.clear()
        self._compat_table.clear()

    def plan(
        self,
        profile: Names = None,
        *,
        manifest: ManifestPath = None,
        options: object = None,
        enable: Names = (),
        disable: Names = (),
        lazy: bool = True,
        strict: bool = False,
    ) -> Report:
        """What `apply` would do with these arguments. It changes and imports nothing."""
        selection = request(profile, manifest, enable, disable, list(self._registered))
        judge = Judge(Options(selection.defaults, options), None, originals.environment())
        decisions = decide(selection, self._registered.values(), judge)
        return forecast(decisions, modules_beside(selection))

    def apply(
        self,
        profile: Names = None,
        *,
        manifest: ManifestPath = None,
        options: object = None,
        enable: Names = (),
        disable: Names = (),
        lazy: bool = True,
        strict: bool = False,
    ) -> Transaction:
        """Put the profiles and the registered patches in effect: all of them, or none.

        A target binds when its module is imported, or at once with `lazy=False`. With `strict`,
        a target whose signature is not the lock file's is an error and not a warning.
        """
        try:
            selection = request(profile, manifest, enable, disable, list(self._registered))
            if selection.file and not (selection.profiles or selection.patches or self._registered):
                warn(f"{selection.file} has no `default` profile and none was named: no patches.")
            return self._begin(selection, options, self._registered.values(), lazy, strict)
        except PatchError as error:
            if is_logging():  # else it would be printed just before its own traceback
                logger().error("%s", error)
            raise

    def revert(self) -> None:
        """Undo every transaction of this registry."""
        self._ledger.drop([*self._ledger.open, *self._ledger.failed])

    def status(self) -> Report:
        """The state of every patch of this registry in this process."""
        return self._ledger.report([*self._ledger.failed, *self._ledger.open])

    def original(self, dotted_path: str) -> Any:
        """What a target is without patches, as a wrapper would be given it. Imports the target."""
        return originals.original(dotted_path)

    def worker_env(self) -> dict[str, str]:
        """Environment variables that give another process this one's profiles and options."""
        from registry._workers.environment import for_transactions

        return for_transactions(self._ledger.open)

    def verify_ranks(self, group: Any = None) -> None:
        """Raise RankMismatchError on every rank unless all selected the same patches."""
        from registry._workers.ranks import verify

        verify([*self._ledger.failed, *self._ledger.open], group)

    def _register(self, patch: Patch) -> None:
        """Its id is its path, numbered from the second registration on that path."""
        number, patch_id = 1, patch.id
        while patch_id in self._registered:
            if repeats(patch, self._registered[patch_id]):
                return
            number += 1
            patch_id = f"{patch.id}#{number}"
        self._registered[patch_id] = patch._replace(id=patch_id) if number > 1 else patch

    def _begin(
        self,
        selection: Selection,
        given: object,
        registered: Iterable[Patch],
        lazy: bool = True,
        strict: bool = False,
        rebind: bool = True,
    ) -> Transaction:
        options = Options(selection.defaults, given)
        strict = strict or is_on(os.environ.get("PATCH_REGISTRY_STRICT"))
        transaction = Transaction(self._ledger, selection, options, strict=strict)
        try:
            transaction._beside = modules_beside(selection)
            binder.hook.hold(transaction, transaction._beside)
            judge = Judge(options, sources.load_now, originals.environment())
            transaction._decisions = decide(selection, registered, judge)
            _warn_of_assumptions(transaction._decisions)
        except BaseException:
            binder.hook.release(transaction)
            raise
        transaction = self._ledger.begin(transaction, lazy=lazy, rebind=rebind)
        if is_logging() and logger().isEnabledFor(_INFO) and is_first_rank():
            _log_summary(selection, transaction.report)
        return transaction


def _warn_of_assumptions(decisions: list[Decision]) -> None:
    for patch, state, _, _, assumptions in decisions:
        # An assumed version can be the cause of a skip only under `not`.
        if assumptions and (state == "pending" or any("not" in b for b in patch.blocks())):
            warn(f"{patch.label}: {' '.join(assumptions)}")


def _log_summary(selection: Selection, report: Report) -> None:
    shown = report.patches if len(report.patches) <= MAX_LOGGED_PATCHES else []
    lines = "".join(f"\n  {patch}" for patch in shown)
    logger().info("%s: %s%s", ", ".join(selection.profiles) or "patches", report.summary(), lines)


default: Registry = Registry()
