"""Ascend's fused RMSNorm, rotary embedding and SwiGLU, for layers that have Llama's code.

Each function takes the original and returns what stands in for it. A call that the operator is not
documented to take runs the original. `torch_npu` is imported only once a tensor is on the card.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch import nn

Function = Callable[..., Any]

_DTYPES = (torch.float16, torch.bfloat16, torch.float32)
_MAX_DIMENSIONS = 8
_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")


def fuse_rms_norm(original: Function) -> Function:
    """For a `forward` like `LlamaRMSNorm`'s."""

    @wraps(original)
    def forward(self: Any, hidden_states: torch.Tensor) -> Any:
        weight = self.weight
        if not (
            _are_operands(hidden_states, weight)
            and hidden_states.dim() >= 2
            # The operator would normalise over all dimensions of a weight that has several.
            and weight.shape == hidden_states.shape[-1:]
        ):
            return original(self, hidden_states)
        import torch_npu

        return torch_npu.npu_rms_norm(hidden_states, weight, self.variance_epsilon)[0]

    return forward


def fuse_rotary(original: Function) -> Function:
    """For a function like Llama's `apply_rotary_pos_emb`."""

    @wraps(original, updated=())
    def rotate(q: Any, k: Any, cos: Any, sin: Any, *args: Any, **kwargs: Any) -> Any:
        # A fifth argument is `position_ids` in Transformers 4, and `unsqueeze_dim` in 5.
        heads_come_second = not args and kwargs in ({}, {"unsqueeze_dim": 1})
        if not (
            heads_come_second
            and _are_operands(q, k, cos, sin)
            and _can_rotate(q, cos, sin)
            and _can_rotate(k, cos, sin)
        ):
            return original(q, k, cos, sin, *args, **kwargs)
        import torch_npu

        cos, sin = cos.unsqueeze(1), sin.unsqueeze(1)
        return torch_npu.npu_rotary_mul(q, cos, sin), torch_npu.npu_rotary_mul(k, cos, sin)

    return _as_layer(rotate, original) if isinstance(original, nn.Module) else rotate


def fuse_swiglu(original: Function) -> Function:
    """For a `forward` like `LlamaMLP`'s, whose activation is whichever the config names."""

    @wraps(original)
    def forward(self: Any, x: torch.Tensor) -> Any:
        if not (_are_operands(x) and _is_bare_silu(self.act_fn)):
            return original(self, x)
        gate, up = self.gate_proj(x), self.up_proj(x)
        if not (_are_operands(gate, up) and gate.shape == up.shape):
            # The original would run the projections again, with their hooks and their dropout.
            return self.down_proj(self.act_fn(gate) * up)
        import torch_npu

        return self.down_proj(torch_npu.npu_swiglu(torch.cat((gate, up), -1).contiguous(), dim=-1))

    return forward


def _are_operands(*tensors: Any) -> bool:
    """Whether all three operators could take these together. A sharded tensor is a subclass."""
    return all(
        type(tensor) in (torch.Tensor, nn.Parameter)
        and tensor.device.type == "npu"
        and tensor.device == tensors[0].device
        and tensor.dtype in _DTYPES
        and tensor.dtype == tensors[0].dtype
        and not tensor.is_nested
        and 1 <= tensor.dim() <= _MAX_DIMENSIONS
        and tensor.numel() > 0
        for tensor in tensors
    )


def _can_rotate(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> bool:
    if x.dim() != 4:
        return False
    batch, heads, length, size = x.shape
    return bool(
        size % 2 == 0
        and size < 896
        and batch < 1000
        and heads < 1000
        and cos.shape == sin.shape
        and cos.shape in ((1, length, size), (batch, length, size))
        and (batch * heads <= 1024 or not (cos.requires_grad or sin.requires_grad))
    )


def _is_bare_silu(activation: Any) -> bool:
    """Whether calling it computes SiLU and does nothing else, so that the call can be left out."""
    kind = type(activation)
    is_transformers = (kind.__module__, kind.__name__) == (
        "transformers.activations",
        "SiLUActivation",
    )
    if not (is_transformers or kind is nn.SiLU):
        return activation is nn.functional.silu
    return _is_bare(activation)


def _is_bare(layer: Any) -> bool:
    """Whether a call runs its class's `forward` and nothing else."""
    return "forward" not in vars(layer) and not any(
        getattr(layer, hooks) or getattr(nn.modules.module, f"_global{hooks}") for hooks in _HOOKS
    )


def _as_layer(function: Function, original: Any) -> Any:
    """The `kernels` package has made a layer of the original, and expects one under its name.

    It makes a further instance of that layer's class for each attention block, to which the
    original passes its calls on. Those must not lead back to `function`.
    """
    base = type(original)

    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        if self is not twin:
            return base.__call__(self, *args, **kwargs)
        return (function if _is_bare(original) else original)(*args, **kwargs)

    twin = type(base.__name__, (base,), {"__call__": call, "__module__": base.__module__})()
    twin.__dict__ = vars(original)  # a hook on either is a hook on both
    return twin
