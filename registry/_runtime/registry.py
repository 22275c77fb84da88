"""The public entry points."""

import os
from collections.abc import Sequence
from typing import Any

from registry._binding.core.scope import scope_of
from registry._errors import PatchError
from registry._log import is_logging, logger, warn
from registry._model import When
from registry._plan.options import is_on
from registry._plan.registration import declare, declare_temporary, enter
from registry._plan.request import ManifestPath, Request, read_request
from registry._plan.switches import Names
from registry._runtime.entries import Account, Entry
from registry._runtime.ledger import default_account, ledger
from registry._runtime.model_view import ModelView
from registry._runtime.originals import original
from registry._runtime.report import Report
from registry._runtime.status import forecast, log_summary, report
from registry._runtime.transaction import Transaction


class Registry:
    """A set of registrations and transactions. The module's functions belong to a default one."""

    def __init__(self) -> None:
        self._account = Account()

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
        patch = declare(dotted_path, replacement, force_patch, create_dummy, wrap, when, reason)
        enter(self._account.registered, patch)

    def clear(self) -> None:
        """Drop the registrations. What is applied stays until it is reverted."""
        self._account.registered.clear()
        self._account.compat_table.clear()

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
        request = self._request(profile, manifest, options, enable, disable)
        return forecast(
            ledger.plan(request._replace(registry_number=self._account.serial), ledger.open)
        )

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
        on: object = None,
    ) -> Transaction:
        """Put the profiles and the registered patches in effect: all of them, or none.

        A target binds when its module is imported, or at once with `lazy=False`. With `strict`,
        a target whose signature is not the lock file's is an error and not a warning.
        With `on`, a model or a list of objects, only those are patched.
        """
        strict = strict or is_on(os.environ.get("PATCH_REGISTRY_STRICT"))
        try:
            request = self._request(profile, manifest, options, enable, disable)
            if request.file and not (request.profiles or request.patches or request.overrides):
                warn(f"{request.file} has no `default` profile and none was named: no patches.")
            request = request._replace(strict=strict, scope=None if on is None else scope_of(on))
            return self._begin(request, lazy=lazy)
        except PatchError as error:
            if is_logging():  # else it would be printed just before its own traceback
                logger().error("%s", error)
            raise

    def patched(
        self,
        target: str | tuple[Any, str],
        replacement: Any,
        *,
        wrap: bool = False,
        aliases: str | Sequence[str] = "auto",
    ) -> Transaction:
        """Apply one patch at once, usually for a `with` block. It reads no manifest.

        `target` is a dotted name, or a module, class or instance with the name of its attribute.
        """
        patch = declare_temporary(target, replacement, wrap, aliases)
        return self._begin(Request(patch.file, patches=(patch,)), lazy=False)

    def _begin(self, request: Request, *, lazy: bool) -> Transaction:
        entry = ledger.begin(self._account, request, lazy=lazy)
        transaction: Transaction = entry.handle or Transaction(entry)
        entry.handle = transaction
        log_summary(entry)
        return transaction

    def revert(self) -> None:
        """Undo every transaction of this registry."""
        ledger.drop(ledger.history(self._account))

    def status(self, *, deep: bool = False, process: bool = False, on: object = None) -> Report:
        """The state of this registry's patches; with `process`, of every registry's.

        The default registry always answers for the named manifests of packages too. With `deep`,
        each target has its `holders`: what still has the original. With `on`, the report has the
        targets that concern that model, of every registry.
        """
        if on is None:
            return report(self._history(process), deep=deep)
        return report(ledger.whole_history(), deep=deep, view=ModelView(scope_of(on)))

    def original(self, dotted_path: str) -> Any:
        """What a target is without patches, as a wrapper would be given it. Imports the target."""
        return original(ledger.binder, dotted_path)

    def worker_env(self) -> dict[str, str]:
        """Variables that give another process the patches of all registries in this one."""
        from registry._workers.environment import for_plans

        return for_plans([entry.plan for entry in ledger.open])

    def verify_ranks(self, group: Any = None, *, process: bool = False) -> None:
        """Raise RankMismatchError on every rank unless all selected the same patches."""
        from registry._workers.ranks import verify

        verify([(entry.plan, bool(entry.failure)) for entry in self._history(process)], group)

    def _request(
        self, profile: Names, manifest: ManifestPath, options: object, enable: Names, disable: Names
    ) -> Request:
        account = self._account
        # A library's own registry has no business with the job's patches.yaml.
        finds_manifest = account is default_account
        return read_request(
            profile, manifest, options, enable, disable, account.registered, finds_manifest
        )

    def _history(self, process: bool) -> list[Entry]:
        """The transactions that this registry answers for."""
        entries = []
        for entry in ledger.whole_history():
            is_packages = self._account is default_account and bool(entry.request.packages)
            if process or is_packages or entry.account is self._account:
                entries.append(entry)
        return entries


default: Registry = Registry()
default._account = default_account  # noqa: SLF001
