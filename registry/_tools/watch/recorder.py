"""Writing down the patches of one process as they are made, since it may be killed."""

import atexit
import builtins
import json
import os
from _thread import get_ident
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from importlib.machinery import SourceFileLoader
from io import FileIO
from pathlib import Path
from time import monotonic, time_ns
from traceback import walk_tb
from types import FrameType
from typing import Any

from registry._binding.core.places import Attribute
from registry._tools.watch import engine, hook, script
from registry._tools.watch.history import Row
from registry._tools.watch.loading import GetCode, is_left_out
from registry._tools.watch.patches import is_patch, layer_for, place_in
from registry._tools.watch.places import Places
from registry._tools.watch.rewriting import HOOK

# In the folder that all processes of a command share:
SETTINGS_FILE = "settings"  # the keyword arguments of `Recorder`
PROGRESS_FILE = "progress"  # a byte for each module that had to be compiled
FAULTS_FILE = "faults"  # a line for each time that the recorder itself failed

# A search for aliases reads every module. Until the process ends, it gets only this much time.
_SEARCH_SECONDS = 0.1
_SEARCH_SHARE = 0.02

# The job may have patched `json.dumps` or `open`, and is not to get our calls.
_to_json = json.JSONEncoder().encode


def start(folder: str) -> None:
    if hook.observer:  # a second installation's startup file was on the path too
        return
    settings = json.loads(Path(folder, SETTINGS_FILE).read_text())
    recorder = Recorder(folder, **settings)
    hook.observer = partial(recorder.safely, recorder.before_write)
    vars(builtins)[HOOK] = hook.hook
    SourceFileLoader.get_code = GetCode(settings["everything"], recorder.on_import)  # type: ignore[assignment]
    engine.connect(partial(recorder.safely, recorder.after_change))
    atexit.register(recorder.end)
    script.watch_main()


class Recorder:
    def __init__(self, folder: str, everything: bool, migrating: list[str]) -> None:
        """`migrating` are the packages whose patches are to become a manifest."""
        self._folder = folder
        self._everything = everything
        self._name = time_ns()
        self._places = Places()
        self._saved: dict[tuple[str, str], Row] = {}  # by target and package
        self._of_registry: list[Row] = []  # as of its last change
        self._busy_threads: set[int] = set()
        self._is_stale = False  # whether anything was patched since the last search for aliases
        self._started = monotonic()
        self._searched_for = 0.0
        self._save_steps: Callable[[Places], None] | None = None
        self._append(self._rows_file(), "")  # which shows that a process was watched
        if migrating:
            from registry._tools.watch.steps import saver

            self._save_steps = saver(folder, migrating)

    def safely(self, work: Callable[..., Any], *arguments: Any) -> Any:
        """A fault of the recorder is reported, and must not become the job's."""
        thread = get_ident()
        if thread in self._busy_threads:  # we have called something of the job's, which patches
            return None
        self._busy_threads.add(thread)
        try:
            return work(*arguments)
        except Exception as error:
            *_, (frame, line) = walk_tb(error.__traceback__)
            # Not its message, which could quote a value.
            fault = f"{type(error).__name__} at {frame.f_code.co_filename}:{line}"
            with suppress(OSError):
                self._append(FAULTS_FILE, f"{fault}\n")
            return None
        finally:
            self._busy_threads.discard(thread)

    def before_write(self, frame: FrameType, owner: Any, name: str) -> Callable[[], None]:
        place = place_in(owner, name)
        return partial(self.safely, self._after_write, place, place.shows(), frame)

    def _after_write(self, place: Attribute, old: Any, frame: FrameType) -> None:
        new = place.shows()
        if new is old:
            return
        if place.key not in self._places.histories and not is_patch(place, old, new, frame):
            return
        history = self._places.history_of(place, old)
        self._places.write(history, layer_for(new, frame))
        self._save(history.rows())
        self._is_stale = True
        self._refresh_if_due()

    def after_change(self) -> None:
        """A patch of the registry's that is no longer bound counts as restored."""
        ended = [row._replace(state="restored", overwrote=[]) for row in self._of_registry]
        self._of_registry = list(engine.rows(self._places))
        latest = {(row.target, row.by): row for row in (*ended, *self._of_registry)}
        self._save(latest.values())

    def on_import(self, was_compiled: bool) -> None:
        if was_compiled:
            self.safely(self._append, PROGRESS_FILE, ".")
        self.safely(self._refresh_if_due)

    def _refresh_if_due(self) -> None:
        allowed = _SEARCH_SECONDS + _SEARCH_SHARE * (monotonic() - self._started)
        if self._is_stale and self._searched_for < allowed:
            self.refresh()

    def refresh(self) -> None:
        began, self._is_stale = monotonic(), False
        self._places.refresh()
        self._save(row for history in self._places.all() for row in history.rows())
        if self._save_steps:
            self._save_steps(self._places)
        self._searched_for += monotonic() - began

    def end(self) -> None:
        """Let go of the patched classes, or what they lead to would be finalized too late."""
        self.safely(self.refresh)
        hook.observer = None
        self._places.histories.clear()

    def _save(self, rows: Iterable[Row]) -> None:
        """Append the rows that have changed. Of those for one patch, the last counts."""
        changed = {}
        for row in rows:
            # What torch has cut out is wrong all the same.
            is_shown = self._everything or row.overwrote or not is_left_out(row.by)
            if is_shown and self._saved.get((row.target, row.by)) != row:
                changed[row.target, row.by] = row
        if changed:
            self._append(self._rows_file(), f"{_to_json([*changed.values()])}\n")
        self._saved.update(changed)  # only now, so that a failed write is tried again

    def _rows_file(self) -> str:
        return f"{self._name}-{os.getpid()}.rows"  # a forked child has one of its own

    def _append(self, name: str, text: str) -> None:
        with suppress(FileNotFoundError), FileIO(f"{self._folder}/{name}", "a") as file:
            file.write(text.encode(errors="replace"))  # the folder goes when the command ends
