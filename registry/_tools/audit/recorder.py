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
from registry._modules import ABSENT, inherited
from registry._plan.plan import Plan
from registry._runtime.ledger import ledger
from registry._runtime.registry import default

# Each target has two numbers in a process's file: one of these, and its calls.
UNBOUND, BOUND, COUNTED = range(3)
MAX_TARGETS = 2**20  # the file is sparse, so unused room costs nothing
_IMMUTABLE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE
MODE_FILE = "mode"  # `list` the patches that are applied, or `count` their calls too


class Row(NamedTuple):
    """A target that a process has met. The first three fields identify it in all processes."""

    patch: str
    target: str
    layer: int  # tells apart the targets of one patch that have one path
    where: str
    state: str  # as planned
    detail: str


def rows_of(plan: Plan) -> Iterator[Row]:
    for decision in plan.decisions:
        seen: Counter[str] = Counter()
        for target in (*decision.patch.settings(), *decision.patch.targets):
            detail = decision.left_out.get(target.path, decision.detail)
            layer, seen[target.path] = seen[target.path], seen[target.path] + 1
            yield Row(decision.patch.id, target.path, layer, target.where, decision.state, detail)


def start(folder: str) -> None:
    if not os.path.isdir(folder):  # another host, or the audit has ended
        return
    recorder = _Recorder(folder)
    ledger.observer = recorder.meet
    os.register_at_fork(after_in_child=recorder.forked)
    if Path(folder, MODE_FILE).read_text() != "list":
        ledger.binder.observer = recorder.observe
        atexit.register(recorder.finish)


class _Recorder:
    def __init__(self, folder: str) -> None:
        self.folder = folder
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

    def _save(self, rows: list[Row]) -> None:
        with suppress(FileNotFoundError), open(f"{self.file}.rows", "a") as stream:
            stream.writelines(f"{json.dumps(row)}\n" for row in rows)

    def _position(self, binding: Binding) -> int:
        target, siblings = binding.target, binding.activation.bindings[: binding.index]
        layer = 0 if binding.whole else sum(b.target.path == target.path for b in siblings)
        row = Row(binding.activation.patch.id, target.path, layer, target.where, "pending", "")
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
        if isinstance(result, type):
            self._count_methods(result, position)
        elif callable(function := unwrap(result)) and not binding.is_module:
            counted = self._counting(function, position)
            # It is pickled by name, and the original's is the one that leads to it.
            for name in ("__module__", "__qualname__"):
                setattr(counted, name, getattr(original, name, getattr(counted, name)))
            if function is not result:
                return keep_kind(counted, result, Attribute(object, binding.names[-1]))
            return counted
        else:
            self.numbers[position] = BOUND
        return result

    def _counting(self, function: Any, position: int) -> Any:
        def plain(*args: Any, **kwargs: Any) -> Any:
            self.numbers[position + 1] += 1
            return function(*args, **kwargs)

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
        if cls.__flags__ & _IMMUTABLE or issubclass(cls, Enum):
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
            if isinstance(unwrap(raw), FunctionType):
                place = Attribute(cls, name)
                Journal().write(place, keep_kind(self._counting(unwrap(raw), position), raw, place))

    def finish(self, with_references: bool = True) -> None:
        if not os.path.isdir(self.folder):
            return
        patches = default.status(deep=with_references, process=True).to_dict()["patches"]
        with open(f"{self.file}.json", "w", encoding="utf-8") as stream:
            json.dump(patches, stream)
