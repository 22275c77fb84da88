"""Naming, as the process ends, the patches that it did without. Nobody may ask for the status."""

import sys
from importlib.machinery import PathFinder
from typing import TYPE_CHECKING

from registry._binding.core.warnings import Warnings
from registry._log import warn, warn_once

if TYPE_CHECKING:
    from registry._runtime.ledger import Ledger


def warn_of_losses(ledger: "Ledger") -> None:
    locator = ledger.binder.locator()
    losses = Warnings()
    for activation in list(ledger.active.values()):
        for declared in activation.bindings:
            if not declared.live or not declared.is_reported:
                continue
            complaint = declared.complaint_at_exit(locator)
            if complaint and not _is_left_to_workers(declared.names[0]):
                warn(declared.say(complaint))
            for binding in declared.rows():
                if loss := binding.state(locator).loss:
                    losses.add(f"patch {activation.patch.id!r}, {loss}", binding.target.path)
    if lines := losses.messages():
        # The ranks of a job run the same imports, so the first speaks for all.
        warn_once("\n  ".join(["these were not in effect when this process ended:", *lines]))


def _is_left_to_workers(package: str) -> bool:
    """Whether this process is a launcher, which lacks a package that lies beside its script."""
    from registry._workers import state

    folders = state.entries(state.SEARCH)
    return package not in sys.modules and PathFinder.find_spec(package, folders) is not None
