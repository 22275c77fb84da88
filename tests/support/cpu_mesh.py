"""FSDP2 through Accelerate on a CPU mesh, where there is neither a card nor the test bed."""

import os
from functools import wraps

from accelerate import DistributedType, PartialState

from registry.patches import fsdp2


def install():
    """Make Accelerate, which ignores its FSDP plugin on CPUs, and the cast take them for cards."""
    os.environ["ACCELERATE_USE_CPU"] = "true"
    initialize = PartialState.__init__

    @wraps(initialize)
    def __init__(state, *args, **kwargs):
        initialize(state, *args, **kwargs)
        if state.distributed_type == DistributedType.MULTI_CPU:
            state.distributed_type = DistributedType.MULTI_GPU

    PartialState.__init__ = __init__
    fsdp2._on_npu = lambda accelerator: True
