"""Tensors that every layer of a model would otherwise make again."""

import weakref
from collections.abc import Callable
from functools import cache
from typing import Any

import torch

_derived: dict[tuple[Any, ...], tuple[int, Any, weakref.ref[Any]]] = {}


def derived(function: Callable[..., Any], source: torch.Tensor, *constants: Any) -> Any:
    """`function(source, *constants)`, which is kept for as long as `source` lives unchanged.

    The result must be no view of `source`, which it would keep alive.
    """
    if is_recording() or _is_checkpointed_selectively():
        return function(source, *constants)
    # An inference tensor does not count its changes.
    if source.requires_grad or source.is_inference():
        return function(source, *constants)
    key = (id(source), function, constants)
    version, result, _ = _derived.get(key, (None, None, None))
    if version != source._version:
        with torch.inference_mode(False):  # or a later training step could not save the result
            result = function(source, *constants)
        forget = weakref.ref(source, lambda _, pop=_derived.pop: pop(key, None))  # type: ignore[misc]
        _derived[key] = source._version, result, forget
    return result


def ones(size: int, device: torch.device) -> torch.Tensor:
    """A vector of ones in fp32, which nobody may change."""
    if torch.compiler.is_compiling() or _is_checkpointed_selectively():
        return torch.ones(size, dtype=torch.float32, device=device)
    return _ones(size, device)


@cache
def _ones(size: int, device: torch.device) -> torch.Tensor:
    with torch.inference_mode(False):
        return torch.ones(size, dtype=torch.float32, device=device)


def _is_checkpointed_selectively() -> bool:
    """Selective checkpointing pairs the operators of its two passes by counting them.

    If the second pass left one out, the next of its kind would get that one's saved result.
    """
    for index in range(torch._C._len_torch_dispatch_stack()):
        if type(torch._C._get_dispatch_stack_at(index)).__module__ == "torch.utils.checkpoint":
            return True
    return False


def is_recording() -> bool:
    """Whether operators are recorded for a replay, which would not repeat what Python decides."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return True
    is_capturing = getattr(torch.npu, "is_current_stream_capturing", None)  # early releases lack it
    return bool(is_capturing and is_capturing())
