"""Counting calls in one process."""

import atexit
import json
import mmap
import os
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

from registry._binding.core import passing
from registry._binding.core.binding import Binding, Ground
from registry._binding.core.descriptors import keep_kind, unwrap
from registry._binding.core.places import Attribute
from registry._modules import ABSENT, package_of
from registry._patterns import is_pattern
from registry._plan.plan import Plan
from registry._runtime.ledger import ledger
from registry._runtime.registry import default
from registry._tools.audit import counting
from registry._tools.audit.comparison import Comparison, Trial

# Each target has two numbers in a process's file: one of these, and its calls.
UNBOUND, BOUND, COUNTED = range(3)
MAX_TARGETS = 2**20  # the file is sparse, so unused room costs nothing
MODE_FILE = "mode"  # `list` the patches that are applied, `count` their calls, or `compare` too


class Row(NamedTuple):
    """A target that a process has met. The first three fields identify it in all processes."""

    patch: str
    target: str
    layer: int  # tells apart the targets of one patch that have one path
    where: str
    state: str  # as planned
    detail: str
    compare: bool
    pattern: str = ""  # of which it is a match
    # A target has a further row for each of these, whose number counts only such calls:
    passed_on: str | None = None  # the reason
    is_compiled: bool = False


def rows_of(plan: Plan) -> Iterator[Row]:
    for decision in plan.decisions:
        seen: Counter[str] = Counter()
        for target in (*decision.patch.settings(), *decision.patch.targets):
            detail = decision.left_out.get(target.path, decision.detail)
            layer, seen[target.path] = seen[target.path], seen[target.path] + 1
            key = decision.patch.id, target.path, layer
            yield Row(*key, target.where, decision.state, detail, target.compare is not None)


def start(folder: str) -> None:
    if not os.path.isdir(folder):  # another host, or the audit has ended
        return
    mode = Path(folder, MODE_FILE).read_text()
    recorder = _Recorder(folder, compares=mode == "compare")
    ledger.observer = recorder.meet
    os.register_at_fork(after_in_child=recorder.forked)
    if mode != "list":
        ledger.binder.observer = recorder.observe
        passing.counters.append(counting.count_passed_on)
        atexit.register(recorder.finish)


class _Recorder:
    def __init__(self, folder: str, compares: bool) -> None:
        self.folder = folder
        self.compares = compares
        self.rows: list[Row] = []
        self.positions: dict[tuple[object, ...], int] = {}  # in `numbers`, by `_key`
        self.counted: dict[tuple[int, int], object] = {}  # classes and objects, with a position
        self.open(".counts")

    def open(self, suffix: str) -> None:
        """The counts live in a mapped file, as workers end by `os._exit` or by a signal."""
        descriptor, self.file = tempfile.mkstemp(suffix, f"{time.time_ns()}-", self.folder)
        os.ftruncate(descriptor, 16 * MAX_TARGETS)
        self.numbers = memoryview(mmap.mmap(descriptor, 16 * MAX_TARGETS)).cast("Q")
        os.close(descriptor)
        self._save(self.rows)

    def forked(self) -> None:
        if not os.path.isdir(self.folder):
            return
        self.open(".fork.counts")
        # A child of multiprocessing skips atexit, and first drops the finalizers that it inherits.
        if util := sys.modules.get("multiprocessing.util"):
            util.register_after_fork(
                self, lambda _: util.Finalize(None, self.finish, (False,), exitpriority=-100)
            )

    def meet(self, plan: Plan) -> None:
        self._add(rows_of(plan))

    def _add(self, rows: Iterable[Row]) -> None:
        with ledger.binder.lock:
            new = []
            for row in rows:
                if _key(row) not in self.positions:
                    self.positions[_key(row)] = 2 * len(self.rows)
                    self.rows.append(row)
                    new.append(row)
            self._save(new)

    def position_of(self, row: Row) -> int:
        if _key(row) not in self.positions:
            self._add([row])
        return self.positions[_key(row)]

    def _save(self, rows: Iterable[object], suffix: str = "rows") -> None:
        with suppress(FileNotFoundError), open(f"{self.file}.{suffix}", "a") as stream:
            stream.writelines(f"{json.dumps(row)}\n" for row in rows)

    def observe(self, binding: Binding, value: Any, ground: Ground) -> Any:
        """What to bind in the place of a binding's value."""
        if binding.target.action == "edit" and isinstance(value, CodeType) and binding.parent:
            counter = _Counter(self, _row_of(binding.parent), COUNTED)
            return counting.counted_code(value, ground.slot.place.owner.__globals__, counter)
        if not binding.is_reported or binding.target.action == "edit":
            return value
        row, original = _row_of(binding), unwrap(ground.base)
        if not _can_count(binding, value, original):
            _Counter(self, row, BOUND)
            return value
        counter = _Counter(self, row, COUNTED)
        if (id(value), counter.position) in self.counted:
            return value
        if isinstance(value, type):
            counting.count_class(value, counter)
            counted = value
        else:
            counted = self._counted(binding, value, original, counter)
        if counted is value:
            self.counted[id(value), counter.position] = value
        return counted

    def _counted(self, binding: Binding, value: Any, original: Any, counter: "_Counter") -> Any:
        def compared(function: Any) -> Any:
            tolerances = binding.target.compare
            if not self.compares or tolerances is None or not callable(original):
                return function
            return Comparison(function, original, tolerances, partial(self._record, counter.row))

        function = unwrap(value)
        counted = counting.counted_callable(function, original, counter, compared)
        if counted is function or function is value:
            return value if counted is function else counted
        return keep_kind(counted, value, Attribute(object, binding.names[-1]))

    def _record(self, row: Row, trial: Trial) -> None:
        self._save([(row[:3], trial)], "trials")

    def finish(self, with_references: bool = True) -> None:
        if not os.path.isdir(self.folder):
            return
        patches = default.status(deep=with_references, process=True).to_dict()["patches"]
        # A helper process, such as multiprocessing's resource tracker, may outlive the audit.
        with suppress(FileNotFoundError), open(f"{self.file}.json", "w") as stream:
            json.dump(patches, stream)


class _Counter:
    """The numbers of one target in this process. Making one notes that the target is bound."""

    def __init__(self, recorder: _Recorder, row: Row, binding: int) -> None:
        self.row = row
        self.position = recorder.position_of(row)
        self._recorder = recorder
        recorder.numbers[self.position] = binding

    def count_call(self) -> None:
        self._recorder.numbers[self.position + 1] += 1

    def count_compiled(self) -> None:
        self._count_on(self.row._replace(is_compiled=True))

    def count_passed_on(self, reason: str) -> None:
        self._count_on(self.row._replace(passed_on=reason))

    def _count_on(self, row: Row) -> None:
        self._recorder.numbers[self._recorder.position_of(row) + 1] += 1


def _key(row: Row) -> tuple[object, ...]:
    return row.patch, row.target, row.layer, row.passed_on, row.is_compiled


def _row_of(binding: Binding) -> Row:
    target, parent = binding.target, binding.parent
    earlier = [] if parent else binding.activation.bindings[: binding.index]
    layer = sum(other.target.path == target.path for other in earlier)
    pattern = parent.target.path if parent and is_pattern(parent.target.path) else ""
    key = binding.activation.patch.id, target.path, layer
    return Row(*key, target.where, "pending", "", target.compare is not None, pattern)


def _can_count(binding: Binding, value: Any, original: Any) -> bool:
    if not isinstance(value, type):
        return callable(unwrap(value)) and not binding.provides_module
    # A placeholder such as nn.Module, which all models call, would count the whole program.
    is_placeholder = original is ABSENT and package_of(value.__module__) == "torch"
    return counting.can_count_class(value) and not is_placeholder
