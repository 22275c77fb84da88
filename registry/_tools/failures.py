"""Where the processes of a command failed, by which `bisect` tells one failure from another."""

import atexit
import os
import sys
import time
import traceback
from contextlib import suppress
from pathlib import Path

from registry._modules import package_of

_MACHINERY = ("registry", "importlib", "_frozen_importlib")  # the same lines for any failed import


def start(folder: str) -> None:
    # Python keeps an uncaught exception in `sys.last_value`, whoever has taken `sys.excepthook`.
    atexit.register(lambda: note(folder, getattr(sys, "last_value", None)))


def note(folder: str, error: BaseException | None) -> None:
    """Leave the message out: it may have a time, a rank or an address in it."""
    if error is None:
        return
    places = [
        f" at {frame.f_code.co_filename}:{line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if package_of(frame.f_globals.get("__name__", "")) not in _MACHINERY
    ]
    text = "".join([type(error).__name__, *places[-1:]])
    with suppress(FileNotFoundError):  # the run has ended
        Path(folder, f"{time.time_ns()}-{os.getpid()}").write_bytes(os.fsencode(text))


def first_in(folder: Path) -> str:
    """The later ones follow from it, as a launcher's does from its rank's."""
    return next((os.fsdecode(file.read_bytes()) for file in sorted(folder.iterdir())), "")
