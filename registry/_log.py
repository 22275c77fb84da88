"""What the library says while it runs."""

import os
import sys
import warnings
import zlib
from collections.abc import Sequence
from types import FrameType
from typing import TYPE_CHECKING

from registry._errors import PatchWarning
from registry._modules import package_of

if TYPE_CHECKING:
    from logging import Logger

said: set[str] = set()  # checksums of what `warn_once` has said, here or in a process above


def logger() -> "Logger":
    import logging  # here, as it would be a fifth of a worker's start

    return logging.getLogger("registry")


def is_logging() -> bool:
    """Whether the program has set up a log that would receive ours."""
    return "logging" in sys.modules and logger().hasHandlers()


def warn(message: str) -> None:
    """Warn on every rank, in the log too where there is one to receive it."""
    if is_logging():
        logger().warning("%s", message)
    warnings.warn(message, PatchWarning, stacklevel=_caller()[1])


def warn_once(message: str) -> None:
    """Warn of something that holds for a whole job: on its first rank, and once."""
    checksum = f"{zlib.crc32(message.encode(errors='replace')):x}"
    if checksum not in said and is_first_rank():
        said.add(checksum)
        warn(message)


def listed(names: Sequence[str], most: int = 10) -> str:
    """Names for a message, with a count in the place of those that are too many."""
    shown = ", ".join(names[:most])
    return f"{shown} and {len(names) - most} more" if len(names) > most else shown


def is_first_rank() -> bool:
    """Whether this process speaks for its job, as torchrun, Slurm and Open MPI number them."""
    ranks = (os.environ.get(name) for name in ("RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK"))
    return next(filter(None, ranks), "0") == "0"


def call_site() -> str:
    """File and line of the user's code that led here."""
    frame, _ = _caller()
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def _caller() -> tuple[FrameType, int]:
    """The nearest frame outside this package, and its `stacklevel`."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and package_of(frame.f_globals.get("__name__", "")) == "registry":
        frame, level = frame.f_back, level + 1
    return frame, level
