"""RMSNorm. The families differ in how they scale, and in the dtype of the result."""

from typing import Any

import torch
from torch import nn

from registry import passed_on

from .card import lacks_fp32_gamma
from .layers import Function, in_place_of
from .memory import ones
from .operators import obstacle, operator, switch_off

_rms_norm = operator("npu_rms_norm", switch_off("npu-rms-norm"))

_GATES = {"silu": nn.functional.silu, "swish": nn.functional.silu, "sigmoid": torch.sigmoid}


def fuse_rms_norm(original: Function) -> Function:
    """For Llama's, whose result has the wider dtype of the input and the weight."""

    def forward(self: Any, x: torch.Tensor) -> Any:
        weight = self.weight
        if reason := _obstacle(x, weight):
            return passed_on(original, reason)(self, x)
        if weight.dtype == x.dtype:
            return _rms_norm(x, weight, _epsilon(self))
        return _normalise(x, weight, _epsilon(self)).float()

    return in_place_of(original, forward)


def fuse_cast_last(original: Function) -> Function:
    """For OLMo 2's, whose result has the input's dtype."""

    def forward(self: Any, x: torch.Tensor) -> Any:
        weight = self.weight
        if reason := _obstacle(x, weight):
            return passed_on(original, reason)(self, x)
        return _normalise(x, weight, _epsilon(self))

    return in_place_of(original, forward)


def fuse_cast_to_weight(original: Function) -> Function:
    """For T5's, whose result has the weight's dtype."""

    def forward(self: Any, x: torch.Tensor) -> Any:
        weight = self.weight
        if reason := _obstacle(x, weight):
            return passed_on(original, reason)(self, x)
        if weight.dtype != x.dtype:
            x = x.float()
        return _normalise(x, weight, self.variance_epsilon).to(weight.dtype)

    return in_place_of(original, forward)


def fuse_one_plus_weight(original: Function) -> Function:
    """For Gemma's. Qwen 4's has the same code unless it normalises in groups."""

    def forward(self: Any, x: torch.Tensor) -> Any:
        weight = self.weight
        if reason := _obstacle(x, weight) or _groups(self, x):
            return passed_on(original, reason)(self, x)
        # In bf16, the sum would lose a small weight. Ones in fp32 widen it without a cast.
        return _normalise(x, ones(1, x.device) + weight, self.eps)

    return in_place_of(original, forward)


def fuse_weightless(original: Function) -> Function:
    def forward(self: Any, x: torch.Tensor) -> Any:
        if reason := obstacle(x):
            return passed_on(original, reason)(self, x)
        weight = ones(x.shape[-1], x.device)
        if reason := _obstacle(x, weight):
            return passed_on(original, reason)(self, x)
        return _normalise(x, weight, _epsilon(self))

    return in_place_of(original, forward)


def fuse_optional_weight(original: Function) -> Function:
    """For Gemma 4's."""
    with_weight, without = fuse_cast_last(original), fuse_weightless(original)

    def forward(self: Any, x: torch.Tensor) -> Any:
        return with_weight(self, x) if self.with_scale else without(self, x)

    return in_place_of(original, forward)


def fuse_gate_after(original: Function) -> Function:
    """For Qwen3-Next's gated norm. Releases in which it has no `activation` use SiLU."""

    def forward(self: Any, x: torch.Tensor, gate: Any = None) -> Any:
        weight = self.weight
        if reason := _obstacle(x, weight) or obstacle(gate):
            return passed_on(original, reason)(self, x, gate)
        activation = _GATES.get(getattr(self, "activation", "silu"))
        if activation is None:
            return passed_on(original, "the gate is neither SiLU nor a sigmoid")(self, x, gate)
        if gate.dtype != x.dtype:
            gate = gate.float()
        return (_normalise(x, weight, self.variance_epsilon) * activation(gate)).to(x.dtype)

    return in_place_of(original, forward)


def fuse_gate_before(original: Function) -> Function:
    """For Mamba 2's gated norm."""

    def forward(self: Any, x: torch.Tensor, gate: Any = None) -> Any:
        weight = self.weight
        if reason := _obstacle(x, weight) or _groups(self, x):
            return passed_on(original, reason)(self, x, gate)
        gated = x if gate is None else x.float() * nn.functional.silu(gate.float())
        result = _normalise(gated, weight, self.variance_epsilon)
        return result.to(torch.promote_types(x.dtype, weight.dtype))

    return in_place_of(original, forward)


def _obstacle(x: torch.Tensor, weight: torch.Tensor) -> str | None:
    if reason := obstacle(x, weight):
        return reason
    shape = x.shape
    if not 2 <= len(shape) <= 8:
        return "the input has fewer than 2 dimensions, or more than 8"
    # The operator would normalise over all dimensions of a weight that has several.
    if weight.shape != (shape[-1],):
        return "the weight is no vector as long as the input's last dimension"
    return None


def _groups(layer: Any, x: torch.Tensor) -> str | None:
    if layer.__dict__.get("group_size") in (None, x.shape[-1]):
        return None
    return "the layer normalises in groups"


def _epsilon(layer: Any) -> Any:
    """Families and releases that share their arithmetic differ in this name."""
    try:
        return layer.variance_epsilon
    except AttributeError:
        return layer.eps


def _normalise(x: torch.Tensor, gamma: torch.Tensor, epsilon: float) -> Any:
    """The result has the dtype of `x`. The operator takes a gamma of that dtype, or in fp32."""
    if gamma.dtype == x.dtype:
        return _rms_norm(x, gamma, epsilon)
    if lacks_fp32_gamma():
        return _rms_norm(x.float(), gamma.float(), epsilon).to(x.dtype)
    return _rms_norm(x, gamma.float(), epsilon)
