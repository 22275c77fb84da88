"""Calls that a wrapper declines, and hands to the original."""

from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

# Told of each original and reason once, until `forget` is called.
first_time_listeners: list[Callable[[Any, str], None]] = []
# Told of the reason of every such call.
counters: list[Callable[[str], None]] = []

_noted: set[tuple[int, str]] = set()


def passed_on(original: T, reason: str) -> T:
    """Return `original`, and note that the wrapper around it has declined this call."""
    _note(original, reason)
    return original


def at_trace_time(function: T) -> T:
    """Have `torch.compile` call a function while it traces, and leave the call out of the graph.

    This is what `torch.compiler.assume_constant_result` does, without importing torch.
    """
    vars(function)["_dynamo_marked_constant"] = True
    return function


@at_trace_time
def _note(original: Any, reason: str) -> None:
    if (id(original), reason) not in _noted:
        _noted.add((id(original), reason))
        for listener in first_time_listeners:
            listener(original, reason)
    for counter in counters:
        counter(reason)


def forget() -> None:
    """After a change, an original may belong to another wrapper."""
    _noted.clear()
