"""Counting calls in one process."""

import atexit
import functools
import inspect
import json
import mmap
import os
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import Enum
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

from registry._binding.journal import Attribute, Journal
from registry._binding.kinds import keep_kind, unwrap
from registry._binding.records import Binding
from registry._modules import ABSENT, inherited, package_of
from registry._plan.plan import Plan
from registry._runtime.ledger import ledger
from registry._runtime.registry import default
from registry._tools.audit.comparison import Comparison, Trial, thread
from registry._tools.audit.isolation import IMMUTABLE, is_a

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
        atexit.register(recorder.finish)


class _Recorder:
    def __init__(self, folder: str, compares: bool) -> None:
        self.folder = folder
        self.compares = compares
        self.rows: list[Row] = []
        self.positions: dict[tuple[object, ...], int] = {}
        self.counted_classes: set[tuple[type, int]] = set()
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
            new = [row for row in rows if row[:3] not in self.positions]
            self.positions.update((row[:3], 2 * n) for n, row in enumerate(new, len(self.rows)))
            self.rows += new
            self._save(new)

    def _save(self, rows: Iterable[object], suffix: str = "rows") -> None:
        with suppress(FileNotFoundError), open(f"{self.file}.{suffix}", "a") as stream:
            stream.writelines(f"{json.dumps(row)}\n" for row in rows)

    def _position(self, binding: Binding) -> int:
        target, siblings = binding.target, binding.activation.bindings[: binding.index]
        layer = 0 if binding.whole else sum(b.target.path == target.path for b in siblings)
        key = binding.activation.patch.id, target.path, layer
        pattern = binding.whole.target.path if binding.whole else ""
        row = Row(*key, target.where, "pending", "", target.compare is not None, pattern)
        self._add([row])
        return self.positions[row[:3]]

    def observe(self, binding: Binding, result: Any, original: Any) -> Any:
        if (
            binding.target.action == "stub"
            and binding.target not in binding.activation.patch.targets
        ):
            return result
        position = self._position(binding)
        self.numbers[position] = COUNTED
        if (
            isinstance(result, type)
            and original is ABSENT
            and package_of(result.__module__) == "torch"
        ):
            self.numbers[position] = BOUND  # a placeholder such as nn.Module, which all models call
        elif isinstance(result, type):
            self._count_methods(result, position)
        elif callable(function := unwrap(result)) and not binding.is_module:
            call, tolerances = function, binding.target.compare
            if self.compares and tolerances is not None and callable(original):
                record = functools.partial(self._record, self.rows[position // 2])
                call = Comparison(function, original, tolerances, record)
            counted = self._counting(function, position, call)
            if is_a(function, "torch.nn", "Module"):
                return _as_layer(counted, function)
            # It is pickled by name, and the original's is the one that leads to it.
            for name in ("__module__", "__qualname__"):
                setattr(counted, name, getattr(original, name, getattr(counted, name)))
            if function is not result:
                return keep_kind(counted, result, Attribute(object, binding.names[-1]))
            return counted
        else:
            self.numbers[position] = BOUND
        return result

    def _record(self, row: Row, trial: Trial) -> None:
        self._save([(row[:3], trial)], "trials")

    def _counting(self, function: Any, position: int, call: Any) -> Any:
        """What looks like `function`, and passes the job's calls to `call`."""

        def plain(*args: Any, **kwargs: Any) -> Any:
            if thread.is_aside:
                return function(*args, **kwargs)
            self.numbers[position + 1] += 1
            return call(*args, **kwargs)

        def generator(*args: Any, **kwargs: Any) -> Any:
            return (yield from plain(*args, **kwargs))

        async def coroutine(*args: Any, **kwargs: Any) -> Any:
            return await plain(*args, **kwargs)

        # Decorators such as torch.no_grad ask which kind of function they are given.
        kinds = {inspect.isgeneratorfunction: generator, inspect.iscoroutinefunction: coroutine}
        chosen = next((kind for test, kind in kinds.items() if test(function)), plain)
        counted = functools.wraps(function)(chosen)
        for name in dir(function):  # such as lru_cache's `cache_clear`
            if not name.startswith("__") and hasattr(function, name):
                setattr(counted, name, getattr(function, name))
        return counted

    def _count_methods(self, cls: type, position: int) -> None:
        """A class must stay itself, so what counts is making one, and calling its own methods."""
        if cls.__flags__ & IMMUTABLE or issubclass(cls, Enum):
            self.numbers[position] = BOUND  # written in C, or never instantiated
            return
        if (cls, position) in self.counted_classes:
            return
        self.counted_classes.add((cls, position))

        def initialise(this: Any, *args: Any, **kwargs: Any) -> None:
            classes = type(this).__mro__
            following = inherited(classes[classes.index(cls) + 1 :], "__init__")
            # object.__init__ refuses arguments, unless the class has a `__new__` to take them.
            if following is not object.__init__ or inherited(classes[:-1], "__new__") is ABSENT:
                following(this, *args, **kwargs)

        for name, raw in {"__init__": initialise, **vars(cls)}.items():
            if isinstance(method := unwrap(raw), FunctionType):
                place, counted = Attribute(cls, name), self._counting(method, position, method)
                Journal().write(place, keep_kind(counted, raw, place))

    def finish(self, with_references: bool = True) -> None:
        if not os.path.isdir(self.folder):
            return
        patches = default.status(deep=with_references, process=True).to_dict()["patches"]
        # A helper process, such as multiprocessing's resource tracker, may outlive the audit.
        with suppress(FileNotFoundError), open(f"{self.file}.json", "w") as stream:
            json.dump(patches, stream)


def _as_layer(counted: Any, layer: Any) -> Any:
    """A torch layer stays one, with the same state, as its users may make more of its class."""
    base = type(layer)

    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return counted(*args, **kwargs) if self is twin else base.__call__(self, *args, **kwargs)

    members = {"__call__": call, "__module__": base.__module__}
    twin: Any = object.__new__(type(base.__name__, (base,), members))
    object.__setattr__(twin, "__dict__", vars(layer))
    return twin
