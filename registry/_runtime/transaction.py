"""One call of `apply`."""

from registry._runtime.entries import Entry
from registry._runtime.ledger import ledger
from registry._runtime.report import Report
from registry._runtime.status import report


class Transaction:
    """What `apply` returns. As a context manager it puts back what held before that call."""

    def __init__(self, entry: Entry) -> None:
        self._entry = entry

    @property
    def report(self) -> Report:
        """The state of this transaction's patches at this moment."""
        return report([self._entry])

    def revert(self) -> None:
        """Undo this transaction and leave the others. A second call does nothing."""
        ledger.drop([self._entry])

    def __enter__(self) -> "Transaction":
        ledger.enter_block(self._entry)
        return self

    def __exit__(self, *exception: object) -> None:
        ledger.leave_block(self._entry)

    def __repr__(self) -> str:
        profiles = ", ".join(self._entry.request.profiles)
        return f"<Transaction {profiles}: {self.report.summary()}>"
