"""The forms of the rotary embedding, and the ways in which the families call them."""

import inspect
from functools import wraps
from typing import Any, cast

import torch
from torch import nn

from registry import passed_on

from .layers import Function, is_bare
from .memory import derived
from .operators import obstacle
from .rotation import Form, rotate

# Functions of (q, k, cos, sin)


def fuse_rotary(original: Function) -> Function:
    """For Llama's."""
    return _fuse(original, Form())


def fuse_cast_back(original: Function) -> Function:
    """For OLMo's."""
    return _fuse(original, Form(keeps_dtype=True))


def fuse_partial(original: Function) -> Function:
    """For GPT-NeoX's, which Qwen3.5 has too."""
    return _fuse(original, Form(part="front"))


def fuse_gpt_oss(original: Function) -> Function:
    return _fuse(original, Form(spread=_all_twice))


def fuse_cohere(original: Function) -> Function:
    return _fuse(original, Form("neighbours", keeps_dtype=True))


def fuse_ernie(original: Function) -> Function:
    return _fuse(original, Form("neighbours", spread=_first_half_each_twice, keeps_dtype=True))


def fuse_glm(original: Function) -> Function:
    return _fuse(original, Form("neighbours", "front", spread=_first_half_each_twice))


def fuse_glm4v(original: Function) -> Function:
    return _fuse(original, Form("neighbours", "front"))


def fuse_deepseek_v3(original: Function) -> Function:
    return _fuse(original, Form("neighbours to halves", spread=_first_half_twice))


def fuse_early_deepseek_v3(original: Function) -> Function:
    return _fuse(original, Form("neighbours to halves"))


def _fuse(original: Function, form: Form) -> Function:
    def apply(q: Any, k: Any, cos: Any, sin: Any, *args: Any, **kwargs: Any) -> Any:
        result = _rotate_as_called(form, (q, k), cos, sin, args, kwargs)
        if isinstance(result, str):
            return passed_on(original, result)(q, k, cos, sin, *args, **kwargs)
        return result

    return _in_place_of(original, apply)


# Functions of (x, cos, sin)


def fuse_gemma4(original: Function) -> Function:
    return _fuse_single(original, Form())


def fuse_deepseek_v4(original: Function) -> Function:
    return _fuse_single(original, Form("neighbours", "back", keeps_dtype=True))


def fuse_early_deepseek_v4(original: Function) -> Function:
    return _fuse_single(original, Form("neighbours", "back", spread=_each_twice, keeps_dtype=True))


def _fuse_single(original: Function, form: Form) -> Function:
    def apply(x: Any, cos: Any, sin: Any, *args: Any, **kwargs: Any) -> Any:
        result = _rotate_as_called(form, (x,), cos, sin, args, kwargs)
        if isinstance(result, str):
            return passed_on(original, result)(x, cos, sin, *args, **kwargs)
        return result[0]

    return _in_place_of(original, apply)


# Functions with other parameters


def fuse_qwen4(original: Function) -> Function:
    """It is GPT-NeoX's, but the keys may be left out."""
    form = Form(part="front")

    def apply(
        q: Any, k: Any = None, cos: Any = None, sin: Any = None, unsqueeze_dim: int = 1
    ) -> Any:
        result = rotate(form, (q,) if k is None else (q, k), cos, sin, unsqueeze_dim)
        if isinstance(result, str):
            return passed_on(original, result)(q, k, cos, sin, unsqueeze_dim)
        return result[0] if k is None else result

    return _in_place_of(original, apply)


def fuse_vision(original: Function) -> Function:
    """For that of Qwen2-VL's vision tower, whose inputs are (tokens, heads, size)."""
    form = Form(keeps_dtype=True)

    def apply(q: Any, k: Any, cos: Any, sin: Any) -> Any:
        result = rotate(form, (q, k), cos, sin, -2)
        if isinstance(result, str):
            return passed_on(original, result)(q, k, cos, sin)
        return result

    return _in_place_of(original, apply)


def fuse_multimodal(original: Function) -> Function:
    """For Qwen2-VL's in older releases, which has angles for time, height and width."""
    form = Form()

    def apply(
        q: Any, k: Any, cos: Any, sin: Any, mrope_section: Any, unsqueeze_dim: int = 1
    ) -> Any:
        result = obstacle(q, cos, sin)
        if not result:
            sizes = tuple(mrope_section)
            mixed = derived(_by_section, cos, sizes), derived(_by_section, sin, sizes)
            result = rotate(form, (q, k), *mixed, unsqueeze_dim)
        if isinstance(result, str):
            return passed_on(original, result)(q, k, cos, sin, mrope_section, unsqueeze_dim)
        return result

    return _in_place_of(original, apply)


def fuse_deepseek_v2(original: Function) -> Function:
    return _fuse_complex(original, axis=1)


def fuse_llama4(original: Function) -> Function:
    return _fuse_complex(original, axis=2)


def _fuse_complex(original: Function, axis: int) -> Function:
    def apply(xq: Any, xk: Any, freqs_cis: Any) -> Any:
        result = _rotate_by_complex(xq, xk, freqs_cis, axis)
        if isinstance(result, str):
            return passed_on(original, result)(xq, xk, freqs_cis)
        return result

    return _in_place_of(original, apply)


def fuse_llama4_vision(original: Function) -> Function:
    def apply(query: Any, key: Any, freqs_ci: Any) -> Any:
        # These angles are (positions, 1, pairs), so it is the batch that they lack.
        result = _rotate_by_complex(query, key, freqs_ci, 0)
        if isinstance(result, str):
            return passed_on(original, result)(query, key, freqs_ci)
        return result

    return _in_place_of(original, apply)


_BY_COMPLEX = Form("neighbours", keeps_dtype=True)


def _rotate_by_complex(q: Any, k: Any, turns: Any, axis: int) -> Any:
    if reason := obstacle(q):
        return reason
    if not turns.is_complex() or turns.device != q.device:
        return "the angles are not complex, or are on another device"
    cos, sin = derived(_real_each_twice, turns), derived(_imaginary_each_twice, turns)
    return rotate(_BY_COMPLEX, (q, k), cos, sin, axis)


def _rotate_as_called(
    form: Form, inputs: tuple[Any, ...], cos: Any, sin: Any, args: Any, kwargs: Any
) -> Any:
    # The next argument is `position_ids`, which is not used, or `unsqueeze_dim`, by the release.
    if args:
        return "an argument after the sines is given by position: name it"
    return rotate(form, inputs, cos, sin, kwargs.get("unsqueeze_dim", 1))


# Ways to give each value of a head its angle, shown for the angles a, b, c, d


def _all_twice(angles: torch.Tensor) -> torch.Tensor:
    """a, b, c, d, a, b, c, d"""
    return torch.cat((angles, angles), -1)


def _first_half_twice(angles: torch.Tensor) -> torch.Tensor:
    """a, b, a, b"""
    return _all_twice(angles[..., : angles.shape[-1] // 2])


def _each_twice(angles: torch.Tensor) -> torch.Tensor:
    """a, a, b, b, c, c, d, d"""
    return angles.repeat_interleave(2, -1)


def _first_half_each_twice(angles: torch.Tensor) -> torch.Tensor:
    """a, a, b, b"""
    return _each_twice(angles[..., : angles.shape[-1] // 2])


def _real_each_twice(turns: torch.Tensor) -> torch.Tensor:
    return _each_twice(turns.real)


def _imaginary_each_twice(turns: torch.Tensor) -> torch.Tensor:
    return _each_twice(turns.imag)


def _by_section(angles: torch.Tensor, sizes: tuple[int, ...]) -> torch.Tensor:
    """The sections of a head take their angles from time, height and width in turn."""
    sections = angles.split(sizes * 2, -1)
    return torch.cat([section[index % 3] for index, section in enumerate(sections)], -1)


def _in_place_of(original: Any, function: Function) -> Function:
    """The `kernels` package may have made a layer of the original, and expects one under its name.

    It makes a further instance of that layer's class for each attention block, to which the
    original passes its calls on. Those must not lead back to `function`.
    """
    wraps(original, updated=())(function)
    if not isinstance(original, nn.Module):
        return function
    base = type(original)
    helpers = _helpers_of(base)

    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        if self is not twin:
            return base.__call__(self, *args, **kwargs)
        if not is_bare(original):
            return passed_on(original, "it has a hook, or a kernel from the hub")(*args, **kwargs)
        for namespace, name, upstreams in helpers:
            if namespace.get(name) is not upstreams:
                return passed_on(original, f"{name} is no longer upstream's")(*args, **kwargs)
        return function(*args, **kwargs)

    twin: Any = type(base.__name__, (base,), {"__call__": call, "__module__": base.__module__})()
    twin.__dict__ = vars(original)  # a hook on either is a hook on both
    return cast(Function, twin)


def _helpers_of(layer_class: Any) -> list[tuple[dict[str, Any], str, Function]]:
    """What the function inside such a layer calls by name, as `rotate_half`, and where it looks.

    `like` notices a later assignment to one of them only for a kernel that is a plain function.
    """
    helpers: list[tuple[dict[str, Any], str, Function]] = []
    for inside in inspect.getclosurevars(layer_class.forward).nonlocals.values():
        if inspect.isfunction(inside):
            for name, value in inspect.getclosurevars(inside).globals.items():
                if inspect.isfunction(value):
                    helpers.append((inside.__globals__, name, value))
    return helpers
