"""The runs of a user's command from which `bisect` learns."""

import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from registry._tools.audit.summary import recording_in, tallies
from registry._tools.bisect import Finding, Outcome, search
from registry._tools.command import attempt
from registry._tools.failures import first_in
from registry._workers.state import BISECT, FAILURES


class Ending(NamedTuple):
    """How a run ended."""

    status: int | None  # None if it ran out of time
    exception: str

    def __str__(self) -> str:
        return self.exception or ("no end" if self.status is None else f"status {self.status}")


class _MorePatchesError(Exception):
    """A run got further than any before it, and applied patches that the search does not know."""


class Runs:
    """`first` is the run with all patches. A patch of the target `keep` is never left out."""

    def __init__(
        self, command: Sequence[str], variables: Mapping[str, str], seconds: float, keep: str
    ) -> None:
        self.ids: list[str] = []  # of the patches that any run has applied, in that order
        self._command = command
        self._variables = variables
        self._seconds = seconds
        self._keep = keep
        self._outcomes: dict[frozenset[str], Outcome] = {}  # by the patches that were left out
        self._repeats: bool | None = None
        self.first = self._run(frozenset())
        self._tell(self.first, frozenset())

    def search(self) -> Finding:
        """It starts over whenever it learns of further patches, but repeats no run."""
        while True:
            try:
                return search(list(self.ids), self._trial_of_known)
            except _MorePatchesError:
                continue

    def _trial_of_known(self, chosen: frozenset[str]) -> Outcome:
        known = len(self.ids)
        outcome = self.trial(chosen)
        if len(self.ids) > known:
            raise _MorePatchesError
        return outcome

    def trial(self, chosen: frozenset[str]) -> Outcome:
        left_out = frozenset(self.ids) - chosen
        if left_out not in self._outcomes:
            ending = self._run(left_out) if left_out else self.first
            outcome: Outcome = "passes" if ending.status == 0 else "fails"
            note = ""
            if outcome == "fails" and ending != self.first and self._fails_alike_each_time():
                outcome = "fails differently"
                note = f", unlike with all ({ending})"
            self._tell(ending, left_out, note)
            self._outcomes[left_out] = outcome
        return self._outcomes[left_out]

    def _fails_alike_each_time(self) -> bool:
        if self._repeats is None:
            again = self._run(frozenset())
            self._tell(again, frozenset())
            self._repeats = again == self.first
        return self._repeats

    def _run(self, left_out: frozenset[str]) -> Ending:
        with recording_in("list") as (listed, recording):
            failures = listed / "failures"
            failures.mkdir()
            own = {**recording, FAILURES: str(failures), BISECT: ",".join(sorted(left_out))}
            status = attempt(self._command, {**self._variables, **own}, self._seconds)
            rows = [tally.row for tally in tallies(listed) if tally.row.state == "pending"]
            applied = [row.patch for row in rows if row.target != self._keep]
            self.ids = list(dict.fromkeys([*self.ids, *applied]))
            return Ending(status, first_in(failures))

    def _tell(self, ending: Ending, left_out: frozenset[str], note: str = "") -> None:
        if ending.status is None:
            words = f"timed out after {self._seconds:g} s"
        else:
            words = "passes" if ending.status == 0 else "fails"
        count = f"{len(self.ids) - len(left_out)} of {len(self.ids)}"
        print(f"bisect: with {count} patches: {words}{note}", file=sys.stderr)
