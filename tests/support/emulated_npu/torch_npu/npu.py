"""`torch.npu`. Every operation finishes before it returns, so there is never anything to await."""

import os
import sys
from contextlib import nullcontext

import torch
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from . import _memory

random = sys.modules[__name__]  # Trainer saves its state through `torch.npu.random`


def install():
    _setup_privateuseone_for_python_backend("npu", backend_module=sys.modules[__name__])
    torch.accelerator.current_stream = current_stream  # torch's own needs a C++ backend


def _nothing(*args, **kwargs):
    pass


def _yes(*args, **kwargs):
    return True


class Event:
    __init__ = record = wait = synchronize = _nothing
    query = _yes


class Stream:
    __init__ = wait_event = wait_stream = synchronize = _nothing
    query = _yes

    def record_event(self, event=None):
        return event or Event()


_STREAM = Stream()

is_available = is_initialized = is_bf16_supported = _yes
set_device = synchronize = empty_cache = _nothing
manual_seed = manual_seed_all = _nothing  # random numbers come from the CPU's generator
stream = device = nullcontext


def current_stream(device=None):
    return _STREAM


def current_device():
    return 0


def device_count():
    """A card for each local rank. Within a process they are all `npu:0`."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", "1"))


def get_device_name(device=None):
    return "emulated NPU"


def get_amp_supported_dtype():
    return [torch.float16, torch.bfloat16]


def get_rng_state(device=None):
    return torch.get_rng_state()


def set_rng_state(state, device=None):
    torch.set_rng_state(state)


def get_rng_state_all():
    return [get_rng_state(index) for index in range(device_count())]


def set_rng_state_all(states):
    for index, state in enumerate(states):
        set_rng_state(state, index)


def memory_allocated(device=None):
    return _memory.allocated()


def _is_in_bad_fork():
    return False
