"""Megatron's optimizers for a model that keeps some of its parameters, or all, in fp32."""

import copy
from collections.abc import Callable
from functools import wraps
from typing import Any

import torch

_Method = Callable[..., Any]


def index_fp32_first(original: _Method) -> _Method:
    """Wrap `DistributedOptimizer._build_optimizer_group_ranges`.

    It notes each parameter's place in its group. Megatron then moves the fp32 parameters to the
    front of the group, and a checkpoint looks for each state at the place that was noted.
    """

    @wraps(original)
    def build_ranges(*args: Any, **kwargs: Any) -> Any:
        places, groups = original(*args, **kwargs)
        for group_index, group in enumerate(groups):
            fp32_first = sorted(group["params"], key=lambda param: param.dtype != torch.float32)
            for position, param in enumerate(fp32_first):
                places[param] = (group_index, position)
        return places, groups

    return build_ranges


def detach_fp32_shards(original: _Method) -> _Method:
    """Wrap `DistributedOptimizer._build_model_and_main_param_groups`.

    Its shard of an fp32 parameter is a view that autograd tracks. A checkpoint cannot be copied
    into such a view, and the offloading optimizer refuses it.
    """

    @wraps(original)
    def build_groups(
        cls: type, gbuf_ranges: Any, param_gbuf_map: Any, opt_group_ranges: Any, config: Any
    ) -> Any:
        result = original(cls, gbuf_ranges, param_gbuf_map, opt_group_ranges, config)
        _, _, _, fp32_shards_by_group, _ = result
        for shards, group in zip(fp32_shards_by_group, opt_group_ranges, strict=True):
            for position, shard in enumerate(shards):
                detached = shard.detach()
                vars(detached).update(vars(shard))  # such as the marks of tensor parallelism
                shards[position] = detached
                group["orig_group"]["params"][position] = detached  # fp32 shards come first
        return result

    return build_groups


def name_fp32_states(original: _Method) -> _Method:
    """Wrap `sharded_state_dict` of the mixed-precision optimizer that is not distributed.

    It names the states by counting the bf16 and fp16 parameters, so an fp32 parameter between
    them shifts every name. Here it counts them all, as if each had an fp32 copy.
    """

    @wraps(original)
    def sharded_state_dict(self: Any, *args: Any, **kwargs: Any) -> Any:
        if self.is_stub_optimizer or not any(self.fp32_from_fp32_groups):
            return original(self, *args, **kwargs)

        model_param_of: dict[Any, Any] = {}
        for copies, params in zip(self.fp32_from_float16_groups, self.float16_groups, strict=True):
            model_param_of.update(zip(copies, params, strict=True))
        groups = [group["params"] for group in self.optimizer.param_groups]
        view = copy.copy(self)
        view.fp32_from_float16_groups = groups
        view.float16_groups = [[model_param_of.get(p, p) for p in group] for group in groups]
        state = original(view, *args, **kwargs)

        # An fp32 parameter is saved with the model, and Megatron's loader expects no copy of it.
        for group, saved in zip(groups, state["fp32_from_fp16_params"], strict=True):
            pairs = zip(group, saved, strict=True)
            saved[:] = [entry for param, entry in pairs if param in model_param_of]
        return state

    return sharded_state_dict
