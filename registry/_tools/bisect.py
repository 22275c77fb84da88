"""Finding a smallest set of patches with which a command fails."""

from collections.abc import Callable, Sequence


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
