"""npu_rms_norm. The limits are those of norm/rms_norm and norm/rms_norm_grad in CANN's ops-nn."""

import torch

from tests.support.bed import card
from tests.support.bed.fused import limits

MIXED_DTYPES = (9, 0)  # the first CANN for which an fp32 gamma beside a half x is documented


def forward(x, gamma, epsilon):
    _check(x, gamma)
    x = x.float()
    rstd = (x.square().mean(_normalised_axes(gamma), keepdim=True) + epsilon).rsqrt()
    return x * rstd * gamma, rstd


def backward(dy, x, gamma, rstd):
    _check(x, gamma)
    limits.require_floats(x, dy)
    if card.family() == "910":
        card.require(gamma.numel() % 64 == 0, "gamma has a multiple of 64 elements")
    normalised, scaled = x * rstd, dy.float() * gamma
    along_x = (scaled * normalised).mean(_normalised_axes(gamma), keepdim=True)
    return (scaled - normalised * along_x) * rstd, (dy * normalised).sum_to_size(gamma.shape)


def _normalised_axes(gamma):
    return tuple(range(-gamma.dim(), 0))


def _check(x, gamma):
    if gamma.dtype == torch.float32 and not card.is_before_a2() and card.has_cann(MIXED_DTYPES):
        limits.require_floats(x)
    else:
        limits.require_floats(x, gamma)
    limits.require_values(x)
    card.require(2 <= x.dim() <= 8, "x has 2 to 8 dimensions")
    card.require(gamma.shape == x.shape[-gamma.dim() :], "gamma has the last dimensions of x")
