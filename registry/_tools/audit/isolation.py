"""Running a function beside the job, so that the job does not notice.

torch and NumPy are used only if the job has imported them.
"""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from registry._modules import is_loading

_CARD_TYPES = ("cuda", "xpu", "npu", "mlu", "musa")


class Incomparable(Exception):
    """Why a call cannot be compared."""


class _Thread(threading.local):
    is_aside = False  # whether what runs now is the audit's own work, and not the job's
    aside_seconds = 0.0  # how long that work has taken so far
    passed_on = 0  # goes up whenever a wrapper declines a call, also while `is_aside`


thread = _Thread()


def imported(name: str) -> Any:
    """The module of this name if the job has finished importing it, or else None."""
    return None if is_loading(name) else sys.modules.get(name)


def is_a(value: object, module: str, name: str) -> bool:
    """Like `isinstance`, for a class of a library that the job may not have imported."""
    return issubclass(type(value), getattr(imported(module), name, ()))


def is_being_traced() -> bool:
    """Whether torch is making a graph of the job, into which a second call would go too."""
    torch = imported("torch")
    return bool(torch and (torch.compiler.is_compiling() or torch.jit.is_tracing()))


def is_being_captured() -> bool:
    """Whether a card is recording a graph, during which nothing may wait for it."""
    for card in _cards():
        is_capturing = getattr(card, "is_current_stream_capturing", None)
        if is_capturing and is_capturing():
            return True
    return False


@contextmanager
def aside() -> Iterator[None]:
    """The audit's own work. Its calls of patched targets are not counted, nor is its time."""
    start = job_clock()
    passed_on = thread.passed_on
    thread.is_aside = True
    try:
        yield
    finally:
        thread.is_aside = False
        thread.passed_on = passed_on
        thread.aside_seconds += job_clock() - start


@contextmanager
def unnoticed() -> Iterator[None]:
    """What runs in here leaves the random state alone, and torch's bookkeeping."""
    with ExitStack() as stack:
        if random := imported("random"):
            stack.callback(random.setstate, random.getstate())
        if random := imported("numpy.random"):
            stack.callback(random.set_state, random.get_state())
        if torch := imported("torch"):
            _hide_from_torch(torch, stack)
        yield


def _hide_from_torch(torch: Any, stack: ExitStack) -> None:
    from torch.utils._python_dispatch import _disable_current_modes

    # Selective checkpointing numbers the operations that it sees, and any checkpointing the
    # tensors that are saved. Both must find the same ones when they recompute.
    stack.enter_context(_disable_current_modes())
    if _may_have_saving_hooks(torch):
        keep_as_they_are = torch.autograd.graph.saved_tensors_hooks(torch.detach, lambda x: x)
        stack.enter_context(keep_as_they_are)
    # Autocast would keep the casts of copied weights until the job leaves its block.
    stack.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
    torch.set_autocast_cache_enabled(False)
    for device in (torch, *_cards()):
        stack.callback(device.set_rng_state, device.get_rng_state())


def _may_have_saving_hooks(torch: Any) -> bool:
    """Older releases of torch cannot be asked."""
    innermost = getattr(torch._C._autograd, "_top_saved_tensors_default_hooks", None)  # noqa: SLF001
    return innermost is None or innermost(True) is not None


def job_clock() -> float:
    """The time once the cards have done what they were given, less all that was spent `aside`."""
    was_aside = thread.is_aside
    thread.is_aside = True  # `synchronize` may be a patched target too
    try:
        for card in _cards():
            card.synchronize()
        return time.perf_counter() - thread.aside_seconds
    finally:
        thread.is_aside = was_aside


def autocast_dtypes() -> dict[str, Any]:
    """The dtype of autocast on each type of device for which it is on."""
    torch = imported("torch")
    if not torch:
        return {}
    casting = filter(torch.is_autocast_enabled, ("cpu", *_card_types()))
    return {device: torch.get_autocast_dtype(device) for device in casting}


def _card_types() -> list[str]:
    """The types of device that the job has begun to use, other than the CPU."""
    torch = imported("torch")
    if not torch:
        return []
    used = []
    for name in _CARD_TYPES:
        is_initialized = getattr(vars(torch).get(name), "is_initialized", None)
        if is_initialized and is_initialized():
            used.append(name)
    return used


def _cards() -> list[Any]:
    return [getattr(imported("torch"), name) for name in _card_types()]
