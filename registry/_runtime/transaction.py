"""One call of `apply`."""

from registry._runtime.ledger import Entry, ledger
from registry._runtime.report import Report
from registry._runtime.status import report


class Transaction:
    """What `apply` returns. As a context manager it reverts on the way out."""

    def __init__(self, entry: Entry) -> None:
        self._entry = entry
        self._blocks: list[bool] = []

    @property
    def report(self) -> Report:
        """The state of this transaction's patches at this moment."""
        return report([self._entry])

    def revert(self) -> None:
        """Undo this transaction and leave the others. A second call does nothing."""
        ledger.drop([self._entry])

    def __enter__(self) -> "Transaction":
        self._blocks.append(self._entry.is_repeat)
        return self

    def __exit__(self, *exception: object) -> None:
        """A block whose `apply` only repeated an earlier one leaves that in effect."""
        if not self._blocks.pop():
            self.revert()

    def __repr__(self) -> str:
        profiles = ", ".join(self._entry.plan.request.profiles)
        return f"<Transaction {profiles}: {self.report.summary()}>"
