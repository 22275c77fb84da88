"""Wrappers of torchao's `Float8Linear.forward`, for calls that only `nn.Linear` takes."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch


def outside_inference_mode(original: Callable[..., Any]) -> Callable[..., Any]:
    """Run under `no_grad` where `inference_mode` would fail.

    Inference mode hands torchao `reshape` and `to` whole. It supports only what they decompose to.
    """

    @wraps(original)
    def forward(self: Any, input: Any) -> Any:
        if torch.is_grad_enabled():  # torch.compile cannot trace is_inference_mode_enabled()
            return original(self, input)
        with torch.inference_mode(False), torch.no_grad():
            return original(self, input)

    return forward


def follow_autocast(original: Callable[..., Any]) -> Callable[..., Any]:
    """Cast the input as autocast asks on its device. torchao looks only at CUDA's autocast."""

    @wraps(original)
    def forward(self: Any, input: Any) -> Any:
        device = input.device.type
        if device != "meta" and torch.is_autocast_enabled(device):
            input = input.to(torch.get_autocast_dtype(device))
        return original(self, input)

    return forward


def allow_no_tokens(original: Callable[..., Any]) -> Callable[..., Any]:
    """Take an empty input, which has no largest value to scale by.

    The layer runs on rows of zeros, which are then dropped. So its weights still get a gradient,
    of zero, and the ranks that average their gradients stay in step.
    """

    @wraps(original)
    def forward(self: Any, input: Any) -> Any:
        if input.numel():
            return original(self, input)
        no_rows = input.reshape(0, self.in_features)
        zeros = input.new_zeros(16, self.in_features)  # FP8 kernels take multiples of 16
        output = original(self, torch.cat([no_rows, zeros]))
        return output[:0].reshape(*input.shape[:-1], self.out_features)

    return forward
