"""Transformers' attention on an NPU, with the windows, sinks and biases that it drops.

No other code would compute these rightly, so what the operator cannot do is an error.
"""

from functools import wraps
from typing import Any

import torch

from registry import PatchError, passed_on

from .card import lacks_sinks
from .layers import Function
from .memory import derived, is_recording
from .operators import obstacle, operator

_USE_EAGER = "Load the model with attn_implementation='eager'."
_fusion_attention = operator("npu_fusion_attention", _USE_EAGER)

_NOTHING_TO_ADD = "there is no window and no sink, so Transformers' own call is right"
_NO_WINDOW = (-1, -1)  # as flash-attn says it
_ALL_KEYS = 2**31 - 1
# The operator's sparse modes. Both take the last query and the last key to be at the same place.
_CAUSAL, _WINDOW = 3, 4

# Flash attention kernels that have sinks. A model that asks for one of them wants no more.
_KERNELS_WITH_SINKS = {"kernels-community/vllm-flash-attn3", "flash_attention_4"}

# Masks hide a key with -inf, their dtype's minimum, or -10,000, which bf16 rounds to this.
_HIDES = -9984


def with_windows_and_sinks(original: Function) -> Function:
    """For `npu_flash_attn_func`, whose operands are (batch, length, heads, size)."""

    @wraps(original)
    def attend(
        q: Any,
        k: Any,
        v: Any,
        dropout_p: float = 0.0,
        softmax_scale: float | None = None,
        causal: bool = False,
        **features: Any,
    ) -> Any:
        settings = dropout_p, softmax_scale, causal
        if not _would_be_dropped(**features):
            return passed_on(original, _NOTHING_TO_ADD)(q, k, v, *settings, **features)
        return _fusion_attention(q, k, v, q.shape[2], "BSND", **_keywords(q, *settings, **features))

    return attend


def packed_with_windows_and_sinks(original: Function) -> Function:
    """For `npu_flash_attn_varlen_func`, whose operands are (tokens, heads, size)."""

    @wraps(original)
    def attend(
        q: Any,
        k: Any,
        v: Any,
        cu_seqlens_q: Any,
        cu_seqlens_k: Any,
        max_seqlen_q: Any = None,
        max_seqlen_k: Any = None,
        dropout_p: float = 0.0,
        softmax_scale: float | None = None,
        causal: bool = False,
        **features: Any,
    ) -> Any:
        settings = dropout_p, softmax_scale, causal
        if not _would_be_dropped(**features):
            lengths = cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k
            return passed_on(original, _NOTHING_TO_ADD)(q, k, v, *lengths, *settings, **features)
        keywords = _keywords(q, *settings, **features)
        keywords["actual_seq_qlen"] = cu_seqlens_q[1:].tolist()
        keywords["actual_seq_kvlen"] = cu_seqlens_k[1:].tolist()
        return _fusion_attention(q, k, v, q.shape[1], "TND", **keywords)

    return attend


def _would_be_dropped(
    window_size: Any = _NO_WINDOW, s_aux: Any = None, softcap: Any = None, **_: Any
) -> bool:
    return tuple(window_size) != _NO_WINDOW or s_aux is not None or bool(softcap)


def _keywords(
    q: torch.Tensor,
    dropout: float,
    scale: float | None,
    causal: bool,
    window_size: Any = _NO_WINDOW,
    s_aux: Any = None,
    softcap: Any = None,
    **_: Any,
) -> dict[str, Any]:
    """The operator's keyword arguments for those of flash-attn."""
    from transformers.integrations.npu_flash_attention import get_attn_mask_npu

    if softcap:
        raise _cannot("Ascend's operator has no softcap")
    if reason := obstacle(q):
        raise _cannot(reason)
    if scale is None:
        scale = q.shape[-1] ** -0.5
    keywords: dict[str, Any] = {"scale": scale, "keep_prob": 1 - dropout}

    if tuple(window_size) != _NO_WINDOW:
        before, after = (keys if keys >= 0 else _ALL_KEYS for keys in window_size)
        keywords.update(
            sparse_mode=_WINDOW, pre_tockens=before, next_tockens=0 if causal else after
        )
    elif causal:
        keywords.update(sparse_mode=_CAUSAL)
    if "sparse_mode" in keywords:
        keywords["atten_mask"] = get_attn_mask_npu(q.device)  # or the mode would be ignored

    if s_aux is not None:
        if reason := lacks_sinks() or obstacle(q, s_aux):
            raise _cannot(reason)
        keywords["sink"] = s_aux.float()
    return keywords


def _cannot(reason: str) -> PatchError:
    return PatchError(f"flash_attention_2 cannot compute this attention: {reason}. {_USE_EAGER}")


def outside_inference_mode(original: Function) -> Function:
    """For `get_attn_mask_npu`. It keeps its first mask, which a training step has to save."""

    @wraps(original)
    def get_mask(device: torch.device) -> Any:
        if torch.compiler.is_compiling():
            return original(device)
        with torch.inference_mode(False):
            return original(device)

    return get_mask


def with_flash_attention_2(names: list[str] | None) -> list[str] | None:
    """For a model's list of the flash attention kernels that it may use."""
    if names is None or _KERNELS_WITH_SINKS.isdisjoint(names):
        return names
    return [*names, "flash_attention_2"]


def mask_for_sdpa(mask: torch.Tensor, query: torch.Tensor) -> torch.Tensor:
    """An additive mask as a boolean one, which the fused operator takes, unless it holds a bias."""
    mask = mask.to(query.device)
    if not mask.is_floating_point():
        return mask == 0
    if not (mask.requires_grad or obstacle(mask) or is_recording()):
        # Looking at the values waits for the card, but all layers share one mask. Only the answer
        # is kept, as a collective can fill the mask anew without torch counting a change.
        if derived(_only_hides, _unsliced(mask)):
            return mask == 0
    return mask.to(query.dtype)


def _unsliced(mask: torch.Tensor) -> torch.Tensor:
    """Transformers 4 slices the mask in each layer, though that mostly leaves all of it."""
    base = mask._base
    if base is not None and base.shape == mask.shape and base.stride() == mask.stride():
        return base
    return mask


def _only_hides(mask: torch.Tensor) -> bool:
    return bool(((mask == 0) | (mask <= _HIDES)).all())
