"""Finding a smallest set of patches with which a command fails."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

# "fails" is the failure that the command has with all patches.
Outcome = Literal["passes", "fails", "fails differently"]
Trial = Callable[[frozenset[str]], Outcome]


class Finding(NamedTuple):
    culprits: list[str]
    needed: list[str]  # without any one of these, the command fails differently


class _AnotherFailureError(Exception):
    """A run failed differently, which says nothing about the patches that it had."""


def search(ids: Sequence[str], trial: Trial) -> Finding:
    """All of `ids` must fail. `trial` is asked about some sets twice, so it should remember."""

    def fails(chosen: frozenset[str]) -> bool:
        if trial(chosen) == "fails differently":
            raise _AnotherFailureError
        return trial(chosen) == "fails"

    try:
        return Finding([] if fails(frozenset()) else minimise(ids, fails), [])
    except _AnotherFailureError:
        return _leave_out(ids, trial)


def minimise(ids: Sequence[str], fails: Callable[[frozenset[str]], bool]) -> list[str]:
    """A subset that fails, and passes without any one of its members.

    All of `ids` must fail and none must pass. Each culprit is found by a binary search for the
    shortest prefix that fails together with those found so far, so k of n take k log n runs.
    """
    culprits: list[str] = []
    while ids:
        low, high = 0, len(ids)  # the first `low` pass, and the first `high` fail
        while high - low > 1:
            middle = (low + high) // 2
            if fails(frozenset([*culprits, *ids[:middle]])):
                high = middle
            else:
                low = middle
        culprits.insert(0, ids[low])
        ids = ids[:low]
        if ids and fails(frozenset(culprits)):
            break
    return culprits


def _leave_out(ids: Sequence[str], trial: Trial) -> Finding:
    """Drop each chunk without which the failure stays, and halve the others.

    A patch is blamed only if leaving out that one alone turned the failure into a pass.
    """
    everything = kept = frozenset(ids)
    finding, chunks = Finding([], []), [ids]
    while chunks:
        chunk = chunks.pop()  # the last first, as a patch may need earlier ones
        outcome = trial(kept.difference(chunk))
        if outcome == "fails":
            kept = kept.difference(chunk)
        elif len(chunk) > 1:
            chunks += chunk[: len(chunk) // 2], chunk[len(chunk) // 2 :]
        else:
            if outcome != "passes":  # it may have got further, and missed one that was dropped
                outcome = trial(everything.difference(chunk))
            if outcome != "fails":
                (finding.culprits if outcome == "passes" else finding.needed).insert(0, chunk[0])
    return finding
