"""What else has to change with a function's code: its copies, and the caches in front of it."""

import gc
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

from registry._binding.core.journal import Journal
from registry._binding.core.places import Code

Cache = type(lru_cache(len))
_CO_NESTED = 0x10  # as in `inspect`, which must not be imported under the engine's lock


def write_copies(journal: Journal) -> list[Any]:
    """Give the code that a journal has written to the copies of those functions too.

    Transformers' Auto classes, for one, hold copies of their base class's methods. Returns the
    caches whose results are now out of date.
    """
    written: dict[int, Code] = {}  # by the id of the code that was there before
    old_codes = []
    for place, before in journal.writes():
        if isinstance(place, Code):
            written[id(before)] = place
            old_codes.append(before)
    if not written:
        return []
    called = [one for place in written.values() for one in (place.owner, *place.wrappers)]
    caches = []
    for holder in gc.get_referrers(*old_codes, *called):
        if type(holder) is Cache:
            caches.append(holder)
        elif type(holder) is FunctionType and (edited := written.get(id(holder.__code__))):
            if _is_copy(holder, edited.owner):
                journal.write(Code(holder), edited.read())
    return caches


def _is_copy(other: FunctionType, function: FunctionType) -> bool:
    """Whether a function with the same code is a copy, and not another result of one factory."""
    if other is function or other.__globals__ is not function.__globals__:
        return False
    code: CodeType = function.__code__
    if not code.co_flags & _CO_NESTED:
        return True
    return function.__closure__ is not None and other.__closure__ is function.__closure__
