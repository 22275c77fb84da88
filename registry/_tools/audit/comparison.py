"""`run --compare` in one process: the calls that run the original too."""

import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from registry._errors import describe
from registry._tools.audit import isolation
from registry._tools.audit.agreement import Judge, is_array, rounding_of
from registry._tools.audit.isolation import Copier, Incomparable, clock, unnoticed

CALLS_PER_SHAPE = 3  # the first may compile a kernel, so its time says little
_QUICK_SECONDS = 0.005
_MAX_ITEMS, _MAX_DEPTH = 16, 4  # how far to look into containers for shapes

Function = Callable[..., Any]
Arguments = tuple[tuple[Any, ...], dict[str, Any]]


class Trial(NamedTuple):
    """One call that was to be compared."""

    shape: int  # the same for calls of one target, in one process, with arguments of one shape
    agrees: bool | None  # None if it could not be compared
    detail: str
    max_error: float | None = None
    seconds: float = 0
    original_seconds: float = 0


class _Thread(threading.local):
    is_aside = False  # whether what runs now is ours, and not the job's
    aside_seconds = 0.0


thread = _Thread()


class _Run(NamedTuple):
    result: Any
    arguments: Arguments  # as the call left them
    seconds: float


class Comparison:
    """Stands in for a replacement. It returns and raises what the replacement does."""

    def __init__(
        self,
        replacement: Function,
        original: Function,
        tolerances: Mapping[str, float],
        record: Callable[[Trial], None],
    ) -> None:
        self._replacement = replacement
        self._original = original
        self._tolerances = tolerances
        self._record = record
        self._calls: Counter[int] = Counter()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            shape = None if isolation.is_being_traced() else self._due((args, kwargs))
        except Exception as error:  # such as from a `torch` that is another library's adapter
            shape = None
            self._calls[0] += 1
            if self._calls[0] == 1:
                self._record(Trial(0, None, describe(error)))
        if shape is None:
            return self._replacement(*args, **kwargs)
        # The original goes first, so that where both write, the replacement has the last word.
        expected = found = None
        with self._aside(shape):
            expected, found = self._rehearse((args, kwargs), self._calls[shape])
        if expected is None or found:
            result = self._replacement(*args, **kwargs)
        else:
            found = _timed(self._replacement, (args, kwargs))
            result = found.result
        if expected and found:
            with self._aside(shape), unnoticed():
                self._record(self._judge(shape, found, expected))
        return result

    def _due(self, arguments: Arguments) -> int | None:
        """The number of these arguments' shape, if this call is to be compared."""
        thread.is_aside = True  # a function that is used here may be a target too
        try:
            shape = hash(_shape(arguments))
            if self._calls[shape] >= CALLS_PER_SHAPE or isolation.is_being_captured():
                return None
            self._calls[shape] += 1
            return shape
        finally:
            thread.is_aside = False

    @contextmanager
    def _aside(self, shape: int) -> Iterator[None]:
        """Our own work. Its time is not the job's, and its failure does not stop the job."""
        start = _job_clock()
        thread.is_aside = True
        try:
            yield
        except Exception as error:
            why = str(error) if isinstance(error, Incomparable) else describe(error)
            self._record(Trial(shape, None, why))
        finally:
            thread.is_aside = False
            thread.aside_seconds += _job_clock() - start

    def _rehearse(self, arguments: Arguments, number: int) -> tuple[_Run, _Run | None]:
        """Run the original on copies. If that left out hooks, the replacement must do so too."""
        expected, skipped_hooks = _on_copies(self._original, arguments, "the original")
        if number == CALLS_PER_SHAPE and expected.seconds < _QUICK_SECONDS:
            expected = expected._replace(seconds=self._warm_seconds(arguments))
        if not skipped_hooks:
            return expected, None
        return expected, _on_copies(self._replacement, arguments, "the replacement")[0]

    def _warm_seconds(self, arguments: Arguments) -> float:
        """The original's time straight after another call, which is where the replacement runs.

        Whichever goes first finds the processor's caches cold, and that can triple a quick call.
        """
        with unnoticed():
            copies = [Copier().copy(arguments) for _ in range(2)]
            return min(_timed(self._original, copy).seconds for copy in copies)

    def _judge(self, shape: int, found: _Run, expected: _Run) -> Trial:
        args, kwargs = expected.arguments
        judge = Judge(self._tolerances, rounding_of((*args, *kwargs.values())))
        differences = [*judge.differences(found.result, expected.result, "the result")]
        if expected.result is None:  # what it does is then what it does to its arguments
            differences += judge.differences(found.arguments[0], args, "args")
            differences += judge.differences(found.arguments[1], kwargs, "kwargs")
        detail = differences[0] if differences else ""
        return Trial(shape, not detail, detail, judge.max_error, found.seconds, expected.seconds)


def _on_copies(function: Function, arguments: Arguments, name: str) -> tuple[_Run, bool]:
    with unnoticed():
        copier = Copier()
        copies = copier.copy(arguments)
        try:
            return _timed(function, copies), copier.skipped_hooks
        except (Exception, SystemExit) as error:
            how = ", without its layers' hooks," if copier.skipped_hooks else ""
            raise Incomparable(f"{name}{how} raised {describe(error)}") from error


def _timed(function: Function, arguments: Arguments) -> _Run:
    """The time leaves out that of comparing the targets that the function calls."""
    start = _job_clock()
    result = function(*arguments[0], **arguments[1])
    return _Run(result, arguments, _job_clock() - start)


def _job_clock() -> float:
    was_aside, thread.is_aside = thread.is_aside, True
    try:
        return clock() - thread.aside_seconds
    finally:
        thread.is_aside = was_aside


def _shape(value: Any, depth: int = 0) -> Hashable:
    """The sizes, dtypes and devices of arrays, and the types of all else."""
    if is_array(value) and not getattr(value, "is_nested", False):
        return str(value.shape), value.dtype, getattr(value, "device", None)
    if depth < _MAX_DEPTH and type(value) in (tuple, list, dict):
        items = list(value.values() if type(value) is dict else value)[:_MAX_ITEMS]
        return type(value), *(_shape(item, depth + 1) for item in items)
    return id(type(value))
