"""Python's C3 linearization, the order in which a class's bases are searched."""

from typing import TypeVar

_Base = TypeVar("_Base")


def merge(lines: list[list[_Base]], inconsistent: _Base) -> list[_Base]:
    """One order that keeps that of every line. If there is none, it ends with `inconsistent`."""
    merged: list[_Base] = []
    while lines := [line for line in lines if line]:
        heads = (line[0] for line in lines if not any(line[0] in other[1:] for other in lines))
        head = next(heads, None)
        if head is None:
            return [*merged, inconsistent]
        merged.append(head)
        lines = [line[1:] if line[0] == head else line for line in lines]
    return merged
