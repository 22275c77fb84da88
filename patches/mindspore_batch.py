"""Whether Megatron's `get_batch_on_this_tp_rank` can be replaced without losing a feature."""

import sys
from typing import Any


def has_no_mindspeed_wrapper() -> bool:
    """False under `--enable-seq1f1b`, whose wrapper splits each batch into spans."""
    utils = sys.modules.get("megatron.training.utils")
    function: Any = getattr(utils, "get_batch_on_this_tp_rank", None)
    while hasattr(function, "__wrapped__"):
        # Its `__module__` is copied from the function inside. Its globals say who wrote it.
        if getattr(function, "__globals__", {}).get("__name__", "").startswith("mindspeed"):
            return False
        function = function.__wrapped__
    return True
