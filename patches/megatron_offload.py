"""Megatron's optimizer offload, made to train and resume as the optimizer on the card does.

With offload, a weight has up to three copies:

- the model's parameter;
- the *outer* parameter, in the groups of `HybridDeviceOptimizer`. It is Megatron's fp32 copy. With
  `use_precision_aware_optimizer`, or for an fp32 weight, it is a view of the model's parameter;
- the *inner* parameter, which one of the hybrid's sub-optimizers updates, and which is then copied
  over the outer one. It is the outer parameter itself, if that is in fp32 and stays on the card.

So whatever is loaded must reach the inner parameter, or the next step overwrites it.
"""

import copy
from collections.abc import Callable
from functools import wraps
from typing import Any

import torch

from ._optimizer_steps import hand_step_down, is_hybrid

_Method = Callable[..., Any]


def reload_every_copy(original: _Method) -> _Method:
    """Wrap `_copy_model_params_to_main_params`, with which a fine-tune takes up loaded weights.

    For a hybrid optimizer, Megatron updates neither its own fp32 copies nor theirs on the host.
    """

    @wraps(original)
    def copy_params(self: Any, *args: Any, **kwargs: Any) -> None:
        if not is_hybrid(self.optimizer) or self.ddp_config.use_megatron_fsdp:
            original(self, *args, **kwargs)
            return
        without_offload = copy.copy(self)
        without_offload.optimizer = None
        original(without_offload, *args, **kwargs)
        _copy_outer_to_inner(self.optimizer)

    return copy_params


def start_from_current_weights(original: _Method) -> _Method:
    """Wrap `_sync_hdo_param_groups_to_sub_optimizers`, with which a hybrid begins each update.

    The first update takes up weights that have been loaded, which Megatron announces only in a
    bf16 or fp16 run. `step` is no place for this: torch binds its own wrapper over that method.
    """

    @wraps(original)
    def sync_groups(self: Any) -> None:
        if not self.state:
            _copy_outer_to_inner(self)
        original(self)

    return sync_groups


def pass_fp32_gradients(original: _Method) -> _Method:
    """Wrap `_set_sub_optimizer_grads`, which passes over the fp32 weights that stay on the card.

    With `use_precision_aware_optimizer` their gradient is in `decoupled_grad`, where the card's
    sub-optimizer does not look, so they would never change.
    """

    @wraps(original)
    def set_grads(self: Any) -> None:
        original(self)
        for outer, inner in self.param_to_inner_param.items():
            if inner is outer and hasattr(outer, "decoupled_grad"):
                inner.grad = outer.decoupled_grad

    return set_grads


def count_on_from_loaded_step(original: _Method) -> _Method:
    """Wrap `_sync_hdo_state_to_sub_optimizers`, with which a hybrid optimizer ends each load."""

    @wraps(original)
    def sync_state(self: Any) -> None:
        original(self)
        hand_step_down(self)

    return sync_state


def copy_masters_to_inner(self: Any) -> None:
    """Replace `_update_fp32_params_by_new_state`, which raises KeyError if `outer` is in fp32."""
    if self.param_update_in_fp32:
        for outer, state in self.state.items():
            self.param_to_inner_param[outer].data.copy_(state["master_param"])


def load_every_copy(original: _Method) -> _Method:
    """Wrap `_set_main_param_and_optimizer_states`, through which every format loads a parameter.

    For a hybrid optimizer, Megatron misses the inner parameter, asks for a `master_param` that most
    formats lack, and takes the step of the still empty optimizer for a loaded one.
    """

    @wraps(original)
    def set_states(self: Any, model_param: Any, tensors: dict[str, Any]) -> None:
        hybrid = self.optimizer
        if not is_hybrid(hybrid):
            original(self, model_param, tensors)
            return
        group_index, position = self.model_param_group_index_map[model_param]
        outer = hybrid.param_groups[group_index]["params"][position]
        inner = hybrid.param_to_inner_param[outer]
        state = hybrid.state[outer]
        with torch.no_grad():
            inner.copy_(tensors["param"])
            outer.copy_(inner)  # Megatron has moved it, in a dummy step that creates the state
            for name in state.keys() - {"master_param", "step"}:
                state[name].copy_(tensors[name])
        state["master_param"] = inner

    return set_states


def _copy_outer_to_inner(hybrid: Any) -> None:
    with torch.no_grad():
        for outer, inner in hybrid.param_to_inner_param.items():
            inner.copy_(outer)
