"""Standing in for a layer's `forward`, and leaving out the call of a layer."""

import inspect
from collections.abc import Callable
from functools import update_wrapper
from typing import Any

from torch.nn.modules import module as all_layers

Function = Callable[..., Any]

_ZERO_3 = ("deepspeed.runtime.zero.parameter_offload", "deepspeed.utils.nvtx")


def in_place_of(original: Function, forward: Function) -> Function:
    """Give a kernel's `forward` the original's name, and the original's name for its input.

    One kernel serves layers that call their input `x`, `hidden_state` or `hidden_states`, and a
    caller may pass it by that name.
    """
    code = forward.__code__
    _, input_name, *_ = inspect.signature(original).parameters
    self, _, *others = code.co_varnames
    forward.__code__ = code.replace(co_varnames=(self, input_name, *others))
    return update_wrapper(forward, original)


def is_bare(layer: Any) -> bool:
    """Whether a call runs its class's `forward`, and nothing that would be missed."""
    if all_layers._global_forward_pre_hooks or all_layers._global_forward_hooks:
        return False
    if all_layers._global_backward_pre_hooks or all_layers._global_backward_hooks:
        return False
    if layer._backward_pre_hooks or layer._backward_hooks or "forward" in layer.__dict__:
        return False
    if layer._forward_pre_hooks or layer._forward_hooks:
        return _has_only_zero_3_hooks(layer)
    return True


def _has_only_zero_3_hooks(layer: Any) -> bool:
    """ZeRO-3 hooks every layer to gather its parameters, also a layer that has none.

    It records the order of the layers, so all ranks must leave out the same calls.
    """
    if layer._parameters or not hasattr(layer, "ds_id"):
        return False
    for hook in (*layer._forward_pre_hooks.values(), *layer._forward_hooks.values()):
        if getattr(hook, "__module__", None) not in _ZERO_3:
            return False
    return True
