"""Writing down, in one process, what registry.compat has applied."""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from registry import compat
from registry._runtime.entries import Entry
from registry._runtime.ledger import ledger
from registry._tools.migrate.naming import NoNameError, targets_of

_RANKS = ("RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK")


class Step(NamedTuple):
    """One replacement or wrapper that was applied."""

    patch: str
    where: str
    targets: dict[str, dict[str, Any]]  # as a manifest has them
    problem: str = ""  # why a manifest cannot have it


Save = Callable[[list[Step], list[str]], None]  # given the modules whose import applied them, too


def start(folder: str) -> None:
    save = file_in(folder)
    compat.round_observers.append(lambda entry: save(list(_steps(entry)), _importing()))


def file_in(folder: str) -> Save:
    """Each call overwrites the process's file, as a worker may end by a signal."""
    started = time.time_ns()

    def save(steps: list[Step], importing: list[str]) -> None:
        rank = next(filter(str.isdecimal, (os.environ.get(name, "") for name in _RANKS)), None)
        record = {"rank": rank and int(rank), "steps": steps, "importing": importing}
        file = Path(folder, f"{started}-{os.getpid()}")
        with suppress(FileNotFoundError):  # the command has ended
            file.write_text(json.dumps(record))
            file.replace(file.with_suffix(".json"))

    save([], [])  # a rank that applies nothing differs too
    return save


def _importing() -> list[str]:
    """The modules whose import has led here."""
    frame, names = sys._getframe(), []
    while frame.f_back:
        frame = frame.f_back
        if frame.f_code.co_name == "<module>":
            names.append(frame.f_globals.get("__name__", ""))
    return names


def _steps(entry: Entry) -> Iterator[Step]:
    for patch in entry.plan.to_bind:
        for binding in ledger.active[ledger.key(entry, patch)].bindings:
            if binding.target.path == patch.id:  # the others are stubs on its way
                try:
                    yield Step(patch.id, binding.target.where, targets_of(binding))
                except NoNameError as error:
                    yield Step(patch.id, binding.target.where, {}, str(error))
