"""One call of `apply`."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from registry._model import Patch
from registry._plan.decide import Decision
from registry._plan.options import Options
from registry._plan.select import Selection
from registry._report import Report

if TYPE_CHECKING:
    from registry._ledger import Ledger


class Transaction:
    """What `apply` returns. As a context manager it reverts on the way out."""

    def __init__(
        self, ledger: "Ledger", selection: Selection, options: Options, *, strict: bool
    ) -> None:
        self._ledger = ledger
        self._selection = selection
        self._options = options
        self._strict = strict
        self._beside: Mapping[str, str] = {}
        self._decisions: list[Decision] = []
        self._serial = 0  # when it was last applied
        self._is_repeat = False  # whether that apply found it in effect already
        self._blocks: list[bool] = []
        self._failure: str | None = None
        self._on_failure: Callable[[BaseException], None] | None = None

    @property
    def report(self) -> Report:
        """The state of this transaction's patches at this moment."""
        return self._ledger.report([self])

    def revert(self) -> None:
        """Undo this transaction and leave the others. A second call does nothing."""
        self._ledger.drop([self])

    def __enter__(self) -> "Transaction":
        self._blocks.append(self._is_repeat)
        return self

    def __exit__(self, *exception: object) -> None:
        """A block whose `apply` only repeated an earlier one leaves that in effect."""
        if not self._blocks.pop():
            self.revert()

    def __repr__(self) -> str:
        return f"<Transaction {', '.join(self._selection.profiles)}: {self.report.summary()}>"

    def _is_same_request(self, other: "Transaction") -> bool:
        mine, theirs = self._selection, other._selection
        return (mine.file, set(mine.profiles)) == (theirs.file, set(theirs.profiles))

    def _outcome(self, *, registered: bool) -> list[tuple[Patch, str]]:
        """What it decided for the registered patches, or for the manifest's."""
        return [
            (decision.to_bind, decision.state)
            for decision in self._decisions
            if (decision.patch.file is None) == registered
        ]
