"""What the library says while it runs."""

import logging
import os
import warnings

from registry._errors import PatchWarning

logger = logging.getLogger("registry")


def warn(message: str) -> None:
    """Warn on every rank, in the log too where there is one to receive it."""
    if logger.hasHandlers():
        logger.warning("%s", message)
    warnings.warn(message, PatchWarning, stacklevel=2)


def is_first_rank() -> bool:
    """Whether this process speaks for its job, as torchrun, Slurm and Open MPI number them."""
    ranks = (os.environ.get(name) for name in ("RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK"))
    return next(filter(None, ranks), "0") == "0"
