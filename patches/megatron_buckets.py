"""Checkpoints of Megatron's distributed optimizer when its buckets hold padding.

Megatron lays the parameters of each dtype out in buckets. It pads each bucket to a multiple of 128
elements, and each parameter to a multiple of 64. Every rank owns an equal share of each bucket.
With small parameters, such as the few that a model keeps in fp32, much of a bucket is padding.
"""

import copy
from collections.abc import Callable
from functools import wraps
from typing import Any

import torch

_Method = Callable[..., Any]
_Entry = dict[str, Any]  # one parameter's tensors, and where they lie in this rank's share


def fill_empty_shares(original: _Method) -> _Method:
    """Wrap `get_parameter_state_dp_reshardable`, for a rank whose share of a bucket is all padding.

    Megatron saves the padding between parameters, but asserts that every share has a parameter.
    """

    @wraps(original)
    def get_state(self: Any) -> Any:
        state = original(self)
        for index, buffer in enumerate(self.buffers):
            (shares,) = state[index].values()  # a buffer has one dtype
            for share, bucket in zip(shares, buffer.buckets, strict=True):
                if not share:
                    share.append(_padding_entry(self, bucket))
        return state

    return get_state


def _padding_entry(optimizer: Any, bucket: Any) -> _Entry:
    ranks = optimizer.data_parallel_group
    size = bucket.grad_data.numel() // ranks.size()
    entry: _Entry = {"gbuf_local_start": 0, "gbuf_local_end": size, "padding": True}
    # The padding at a bucket's end is not saved. That between two parameters must be.
    if ranks.rank() * size < bucket.numel_unpadded:
        for name, dtype in _saved_dtypes(optimizer).items():
            entry[name] = torch.zeros(size, dtype=dtype, device=bucket.grad_data.device)
    return entry


def _saved_dtypes(optimizer: Any) -> dict[str, torch.dtype]:
    """The tensors that are saved for each parameter: Adam's, if this rank has none to look at."""
    param = next(iter(optimizer.model_param_group_index_map), None)
    if param is None:
        return dict.fromkeys(("param", "exp_avg", "exp_avg_sq"), torch.float32)
    tensors = optimizer._get_main_param_and_optimizer_states(param)
    return {name: tensor.dtype for name, tensor in tensors.items() if name != "step"}


def any_share_may_be_empty(*args: Any) -> bool:
    """Replace `_is_trailing_padding_only_shard`, which the loader asserts of an empty share."""
    return True


def keep_bucket_numbers(original: _Method) -> _Method:
    """Wrap `sharded_param_state_dp_reshardable`, so that each share comes back in its place.

    Loading drops from a list whatever holds no tensor, and the later shares would move up.
    """

    @wraps(original)
    def sharded_state(self: Any, *args: Any, **kwargs: Any) -> Any:
        state = original(self, *args, **kwargs)
        for index in range(len(self.buffers)):
            ((dtype, shares),) = state[index].items()
            if any("param" not in share[0] for share in shares):
                state[index][dtype] = dict(enumerate(shares))
        return state

    return sharded_state


def skip_bucket_padding(original: _Method) -> _Method:
    """Wrap `sharded_param_state_fully_reshardable`, which saves the wrong values after a padding.

    It joins the buckets without their padding, and then cuts each parameter out at an offset that
    counts the padding.
    """

    @wraps(original)
    def sharded_state(self: Any, *args: Any, **kwargs: Any) -> Any:
        view = copy.copy(self)
        view.buffers = [_with_unpadded_offsets(buffer) for buffer in self.buffers]
        return original(view, *args, **kwargs)

    return sharded_state


def _with_unpadded_offsets(buffer: Any) -> Any:
    padding_before = [0]
    for bucket in buffer.buckets:
        padding = bucket.grad_data.numel() - bucket.numel_unpadded
        padding_before.append(padding_before[-1] + padding)

    view = copy.copy(buffer)
    view.param_index_map = {}
    for param, (start, end, bucket_index) in buffer.param_index_map.items():
        shift = padding_before[bucket_index]
        view.param_index_map[param] = (start - shift, end - shift, bucket_index)
    return view
