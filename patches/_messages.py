"""How the bundled fixes speak to the user."""

import logging
import os
import sys
import warnings

from registry import PatchWarning


def announce(logger: str, line: str) -> None:
    """Log a line at INFO on rank 0, or print it in a script that never set up logging."""
    if not _is_first_rank():
        return
    log = logging.getLogger(logger)
    if log.hasHandlers():
        log.info("%s", line)
    else:
        print(line, file=sys.stderr)


def warn(message: str) -> None:
    """Warn on every rank at the line that called into the fixes, and in the log, if any."""
    log = logging.getLogger("registry")
    if log.hasHandlers():
        log.warning("%s", message)
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, PatchWarning, stacklevel=level)


def _is_first_rank() -> bool:
    import torch.distributed as dist

    if dist.is_available() and dist.is_initialized():
        return bool(dist.get_rank() == 0)
    return os.environ.get("RANK", "0") == "0"
