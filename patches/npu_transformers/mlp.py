"""Gated MLPs. Their activation is whichever the config names, and only SiLU is fused.

The projections are called as the original calls them, with their hooks and adapters.
"""

from typing import Any

import torch
from torch import nn

from registry import passed_on

from .layers import Function, in_place_of, is_bare
from .operators import obstacle, operator, switch_off

_swiglu = operator("npu_swiglu", switch_off("npu-swiglu"))

_NOT_SILU = "the activation is not SiLU"


def fuse_swiglu(original: Function) -> Function:
    """For Llama's."""
    return _fuse_two_projections(original, "act_fn")


def fuse_llama4(original: Function) -> Function:
    return _fuse_two_projections(original, "activation_fn")


def _fuse_two_projections(original: Function, activation: str) -> Function:
    def forward(self: Any, x: torch.Tensor) -> Any:
        if reason := _activation_obstacle(getattr(self, activation)):
            return passed_on(original, reason)(self, x)
        return self.down_proj(_gated(original, self.gate_proj(x), self.up_proj(x)))

    return in_place_of(original, forward)


def fuse_lfm2(original: Function) -> Function:
    def forward(self: Any, x: torch.Tensor) -> Any:
        return self.w2(_gated(original, self.w1(x), self.w3(x)))

    return in_place_of(original, forward)


def fuse_dropout_inside(original: Function) -> Function:
    """For T5Gemma's."""

    def forward(self: Any, x: torch.Tensor) -> Any:
        if reason := _activation_obstacle(self.act_fn):
            return passed_on(original, reason)(self, x)
        return self.down_proj(self.dropout(_gated(original, self.gate_proj(x), self.up_proj(x))))

    return in_place_of(original, forward)


def fuse_dropout_after(original: Function) -> Function:
    """For Seed-OSS's."""

    def forward(self: Any, x: torch.Tensor) -> Any:
        if reason := _activation_obstacle(self.act_fn):
            return passed_on(original, reason)(self, x)
        result = self.down_proj(_gated(original, self.gate_proj(x), self.up_proj(x)))
        return nn.functional.dropout(result, self.residual_dropout, self.training)

    return in_place_of(original, forward)


def fuse_clamped(original: Function) -> Function:
    """For DeepSeek V4's."""

    def forward(self: Any, x: torch.Tensor) -> Any:
        if reason := _activation_obstacle(self.act_fn):
            return passed_on(original, reason)(self, x)
        gate = self.gate_proj(x).clamp(max=self.limit)
        up = self.up_proj(x).clamp(-self.limit, self.limit)
        return self.down_proj(_gated(original, gate, up))

    return in_place_of(original, forward)


def fuse_patch_merger(original: Function) -> Function:
    """For the end of GLM-4V's vision tower."""

    def forward(self: Any, x: torch.Tensor) -> Any:
        if reason := _activation_obstacle(self.act_fn):
            return passed_on(original, reason)(self, x)
        x = self.act1(self.post_projection_norm(self.proj(x)))
        return self.down_proj(_gated(original, self.gate_proj(x), self.up_proj(x)))

    return in_place_of(original, forward)


def fuse_packed(original: Function) -> Function:
    """For Phi-3's, in which one projection gives the gate and then the values."""

    def forward(self: Any, x: torch.Tensor) -> Any:
        if reason := _activation_obstacle(self.activation_fn):
            return passed_on(original, reason)(self, x)
        return self.down_proj(_gated_halves(original, self.gate_up_proj(x)))

    return in_place_of(original, forward)


def fuse_granite(original: Function) -> Function:
    def forward(self: Any, x: torch.Tensor) -> Any:
        if reason := _activation_obstacle(self.activation):
            return passed_on(original, reason)(self, x)
        return self.output_linear(_gated_halves(original, self.input_linear(x)))

    return in_place_of(original, forward)


def fuse_llama4_experts(original: Function) -> Function:
    """Each of Llama 4's experts gets every token, so they have nothing to permute."""

    def forward(self: Any, x: torch.Tensor) -> Any:
        if reason := _activation_obstacle(self.act_fn):
            return passed_on(original, reason)(self, x)
        gate_up = self.gate_up_proj
        both = torch.bmm(x.view(gate_up.shape[0], -1, self.hidden_size), gate_up)
        return torch.bmm(_gated_halves(original, both), self.down_proj).view(-1, self.hidden_size)

    return in_place_of(original, forward)


def fuse_experts_gate(original: Function) -> Function:
    """For the `_apply_gate` that Transformers gives to experts that have none of their own."""
    if original.__qualname__ != "_default_apply_gate":
        return original

    def gate(self: Any, gate_up: torch.Tensor) -> Any:
        if reason := _activation_obstacle(self.act_fn):
            return passed_on(original, reason)(self, gate_up)
        return _gated_halves(original, gate_up)

    return in_place_of(original, gate)


def _activation_obstacle(activation: Any) -> str | None:
    """Why its call cannot be left out, unless it computes SiLU and does nothing else."""
    kind = type(activation)
    is_transformers = (
        kind.__name__ == "SiLUActivation" and kind.__module__ == "transformers.activations"
    )
    if not (is_transformers or kind is nn.SiLU):
        return None if activation is nn.functional.silu else _NOT_SILU
    if not is_bare(activation):
        return "the activation has a hook or a `forward` of its own, as with `device_map`"
    return None


# Once the projections have run, the original cannot take over: it would run them again, with their
# hooks and their dropout. So these two note a call as passed on, and do its arithmetic themselves.


def _gated(original: Function, gate: torch.Tensor, up: torch.Tensor) -> Any:
    reason = obstacle(gate, up)
    if not reason and (gate.shape != up.shape or gate.dtype != up.dtype or gate.dim() > 8):
        reason = "the projections differ in shape or dtype, or have more than 8 dimensions"
    if reason:
        passed_on(original, reason)
        return nn.functional.silu(gate) * up
    return _swiglu(torch.cat((gate, up), -1).contiguous(), -1)


def _gated_halves(original: Function, both: torch.Tensor) -> Any:
    reason = obstacle(both)
    if not reason and (both.shape[-1] % 2 != 0 or both.dim() > 8):
        reason = "the projection has an odd size, or more than 8 dimensions"
    if reason:
        passed_on(original, reason)
        gate, up = both.chunk(2, -1)
        return nn.functional.silu(gate) * up
    return _swiglu(both.contiguous(), -1)
