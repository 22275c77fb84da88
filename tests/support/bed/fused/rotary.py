"""npu_rotary_mul, where r1 holds the cosines and r2 the sines.

The limits are those of Ascend's reference, and of the tiling code of rotary_position_embedding and
its gradient in CANN's ops-transformer. A layout names the axes of x: batch (B), heads (N), sequence
(S) and the size of a head (D).
"""

import math

import torch

from tests.support.bed import card
from tests.support.bed.fused import limits

LAYOUTS = ("BNS", "BSN", "SBN")
VECTOR_CORES = 48  # the most that an A2 or an A3 has, which is the strictest


def forward(x, r1, r2, rotary_mode):
    _check(x, r1, r2, rotary_mode)
    if _has_a2_tiling(x, rotary_mode):
        _check_forward_tiling(x, r1)
    cos, sin = _rounded_like(x, r1), _rounded_like(x, r2)
    return x * cos + _turn(x, rotary_mode) * sin


def backward(grad, x, r1, r2, rotary_mode):
    _check(x, r1, r2, rotary_mode)
    if _has_a2_tiling(x, rotary_mode):
        _check_backward_tiling(x, r1)
    grad, cos, sin = (_rounded_like(x, tensor) for tensor in (grad, r1, r2))
    grad_x = grad * cos - _turn(grad * sin, rotary_mode)
    grad_cos = (grad * x).sum_to_size(cos.shape)
    grad_sin = (grad * _turn(x, rotary_mode)).sum_to_size(sin.shape)
    return grad_x, grad_cos, grad_sin


def _rounded_like(x, tensor):
    """Ascend's kernel casts the other operands to the dtype of x."""
    return tensor.to(x.dtype).float()


def _turn(x, mode):
    """Each pair (a, b) becomes (-b, a). A pair is two neighbours, or one value of each half."""
    if mode == "interleave":
        return torch.stack((-x[..., 1::2], x[..., 0::2]), -1).flatten(-2)
    first, second = x.chunk(2, -1)
    return torch.cat((-second, first), -1)


def _check(x, cos, sin, mode):
    if mode not in ("half", "interleave"):
        raise NotImplementedError(f"The test bed has no arithmetic for the rotary mode {mode}.")
    limits.require_floats(x)
    limits.require_values(x)
    if x.dim() == 3 and card.has_cann((9, 1)):
        x, cos, sin = x[None], cos[None], sin[None]
    card.require(x.dim() == cos.dim() == 4, "x and the angles have 4 dimensions")
    card.require(cos.shape == sin.shape, "r1 and r2 have one shape")

    size = x.shape[-1]
    card.require(cos.shape[-1] == size, "the angles are as wide as x")
    card.require(size % 2 == 0 and size < 896, "the head size is even and below 896")
    if card.family() == "910":
        card.require(size == 128, "the head size is 128")
    if card.family() == "310P":
        card.require(size in (32, 64, 96, 128), "the head size is 32, 64, 96 or 128")

    fits = any(_fits(layout, x, cos, mode) for layout in LAYOUTS)
    card.require(fits, f"{mode} mode has a layout for {list(x.shape)} and {list(cos.shape)}")


def _fits(layout, x, cos, mode):
    sizes = dict(zip(layout, x.shape, strict=False))
    angles = dict(zip(layout, cos.shape, strict=False))
    if angles["S"] != sizes["S"]:
        return False
    batch, heads = sizes["B"], sizes["N"]
    if mode == "interleave":
        return (angles["B"], angles["N"]) == (1, 1) and batch * heads < 1000
    sharing = ((1, 1), (batch, 1), (batch, heads))
    return (angles["B"], angles["N"]) in sharing and batch < 1000 and heads < 1000


def _has_a2_tiling(x, mode):
    return mode == "half" and x.dim() == 4 and card.family() in ("A2", "A3")


def _check_forward_tiling(x, cos):
    """With heads second and angles shared by the batch, the card declines what it is slow at."""
    batch, heads, length, size = x.shape
    if cos.shape[0] == batch or cos.shape[1] == heads:
        return
    half_is_aligned = size // 2 * x.element_size() % 32 == 0
    if half_is_aligned:
        card.require(batch * heads <= 8 * length, "batch times heads is at most 8 times the length")
    elif size < 80:
        enough_work = 2 * batch * heads <= math.ceil(length / VECTOR_CORES)
        card.require(enough_work, "half a head is a multiple of 32 bytes, or the rows are long")


def _check_backward_tiling(x, cos):
    """With heads second and angles for each row, the gradient has a limit of its own."""
    batch, heads, length, _ = x.shape
    if cos.shape[:3] == (batch, 1, length) and heads > 1 and length > 1:
        card.require(batch < length, "the batch is smaller than the length")
