"""The one kernel behind all forms of the rotary embedding.

Its limits are from Ascend's reference, and from the tiling code of CANN's RotaryPositionEmbedding.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import torch

from .memory import derived
from .operators import obstacle, operator, switch_off

_rotary_mul = operator("npu_rotary_mul", switch_off("npu-rotary"))

Shape = tuple[int, ...]
_MODES = {"halves": "half", "neighbours": "interleave", "neighbours to halves": "half"}


class Form(NamedTuple):
    """How a family rotates. The defaults are Llama's."""

    # Which two values of a head turn together. DeepSeek takes neighbours, and returns halves.
    pairs: Literal["halves", "neighbours", "neighbours to halves"] = "halves"
    # Which values of a head turn, if it is wider than the angles.
    part: Literal["all", "front", "back"] = "all"
    # Makes one angle for each value that turns, if the family's are not like that already.
    spread: Callable[[torch.Tensor], torch.Tensor] | None = None
    # Whether the result has the input's dtype. Otherwise it has the wider of that and the angles'.
    keeps_dtype: bool = False


def rotate(form: Form, inputs: tuple[Any, ...], cos: Any, sin: Any, axis: int) -> Any:
    """The rotated inputs, or else the reason why the operator cannot take them.

    `axis` is where the angles lack the axis of the heads.
    """
    if reason := obstacle(*inputs, cos, sin):
        return reason
    if cos.requires_grad or sin.requires_grad:
        return "the angles are learnt"
    if form.keeps_dtype and inputs[0].dtype != inputs[-1].dtype:
        return "the queries and the keys differ in dtype"
    if form.spread:
        cos, sin = derived(form.spread, cos), derived(form.spread, sin)
    cos, sin = cos.unsqueeze(axis), sin.unsqueeze(axis)

    angles, dtype = cos.shape, cos.dtype
    if sin.shape != angles or sin.dtype != dtype:
        return "the cosines and the sines differ in shape or dtype"
    choose = _choose if torch.compiler.is_compiling() else _choose_once
    results = []
    for x in inputs:
        reason, mode = choose(form, x.shape, x.dtype, angles, dtype)
        if reason:
            return reason
        results.append(_rotary_mul(x, cos, sin, mode) if mode else _rotate_part(form, x, cos, sin))
    return tuple(results)


def _choose(
    form: Form, shape: Shape, dtype: torch.dtype, angles: Shape, angles_dtype: torch.dtype
) -> tuple[str | None, str | None]:
    """The obstacle, if any; and the operator's mode, if it takes the operands just as they are."""
    if reason := _shape_obstacle(form, shape, angles):
        return reason, None
    mode = _MODES[form.pairs]
    is_ready = len(shape) == len(angles) == 4 and shape[3] == angles[3] and dtype == angles_dtype
    if is_ready and form.pairs != "neighbours to halves" and _is_taken(shape, dtype, angles, mode):
        return None, mode
    return None, None


_choose_once = lru_cache(maxsize=256)(_choose)


def _shape_obstacle(form: Form, shape: Shape, angles: Shape) -> str | None:
    if len(shape) != 4 or len(angles) != 4:
        if not 3 <= len(angles) <= len(shape) <= 4:
            return "the input has no axes for heads, positions and size, or has more than a batch"
        shape, angles = (1, *shape)[-4:], (1, *angles)[-4:]
    batch, second, third, size = shape
    rows, width = angles[0], angles[3]

    if _has_heads_second(shape, angles):
        heads = second
    elif angles[1] == second and angles[2] == 1:
        heads = third
    else:
        return "the angles are not one for each position"
    if not (0 < batch < 1000 and 0 < heads < 1000 and rows in (1, batch)):
        return "the operator takes up to 999 rows and 999 heads, with angles for all or each row"
    if width % 2 != 0 or not 0 < width < 896:
        return "the operator takes an even head size below 896"
    if width > size or (width < size and form.part == "all"):
        return "the angles are not as wide as a head"
    return None


def _rotate_part(form: Form, x: Any, cos: Any, sin: Any) -> Any:
    if form.part == "all" or x.shape[-1] == cos.shape[-1]:
        return _rotate_whole(form, x, cos, sin)
    # The gradient of a split is one operator, where that of two slices is five.
    width = cos.shape[-1]
    if form.part == "front":
        turning, rest = x.split((width, x.shape[-1] - width), -1)
        return torch.cat((_rotate_whole(form, turning, cos, sin), rest), -1)
    rest, turning = x.split((x.shape[-1] - width, width), -1)
    return torch.cat((rest, _rotate_whole(form, turning, cos, sin)), -1)


def _rotate_whole(form: Form, x: Any, cos: Any, sin: Any) -> Any:
    if x.dtype != cos.dtype:
        # The operator would round the angles to the dtype of x.
        result = _rotate_whole(form, x.float(), cos.float(), sin.float())
        return result.to(x.dtype) if form.keeps_dtype else result
    if cos.dim() == 3:
        cos, sin = cos.unsqueeze(0), sin.unsqueeze(0)
    if x.dim() == 3:
        return _rotate_whole(form, x.unsqueeze(0), cos, sin).squeeze(0)
    if form.pairs == "neighbours to halves":
        x = x.unflatten(-1, (-1, 2)).mT.flatten(-2)
    return _launch(x, cos, sin, _MODES[form.pairs])


def _launch(x: Any, cos: Any, sin: Any, mode: str) -> Any:
    """All operands have four dimensions, one dtype and one width."""
    if _is_taken(x.shape, x.dtype, cos.shape, mode):
        return _rotary_mul(x, cos, sin, mode)
    if _has_heads_second(x.shape, cos.shape):
        x, cos, sin = x.transpose(1, 2), cos.transpose(1, 2), sin.transpose(1, 2)
        return _launch_with_heads_third(x, cos, sin, mode).transpose(1, 2).contiguous()
    return _launch_with_heads_third(x, cos, sin, mode)


def _launch_with_heads_third(x: Any, cos: Any, sin: Any, mode: str) -> Any:
    if mode == "half":
        return _rotary_mul(x, cos, sin, mode)
    # The other mode shares the angles over the batch, so the rows are laid end to end.
    batch, _, heads, size = x.shape
    cos = cos.expand(batch, -1, -1, -1).reshape(1, -1, 1, size)
    sin = sin.expand(batch, -1, -1, -1).reshape(1, -1, 1, size)
    return _rotary_mul(x.reshape(1, -1, heads, size), cos, sin, mode).view(x.shape)


def _has_heads_second(shape: Shape, angles: Shape) -> bool:
    return angles[1] == 1 and angles[2] == shape[2]


def _is_taken(shape: Shape, dtype: torch.dtype, angles: Shape, mode: str) -> bool:
    """Whether the card takes this layout. With the heads third, it takes every batch and length."""
    has_heads_second = _has_heads_second(shape, angles)
    if mode == "interleave":
        heads = shape[1] if has_heads_second else shape[2]
        return angles[0] == 1 and shape[0] * heads < 1000
    if not has_heads_second:
        return True
    batch, heads, length, size = shape
    if angles[0] == batch:
        return batch < length  # or the backward pass is refused
    half_is_aligned = size // 2 * dtype.itemsize % 32 == 0
    return half_is_aligned and batch * heads <= 8 * length
