"""Megatron's precision converters, deciding by dtype and so for tensors of any device."""

from collections.abc import Callable
from typing import Any

import torch


def fp32_to_float16(val: Any, float16_convertor: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    """Pass the fp32 tensors of `val`, which may nest in lists and tuples, through the convertor."""
    return _convert(val, (torch.float32,), float16_convertor)


def float16_to_fp32(val: Any) -> Any:
    """Cast the fp16 and bf16 tensors of `val`, which may nest in lists and tuples, to fp32."""
    return _convert(val, (torch.float16, torch.bfloat16), lambda tensor: tensor.float())


def _convert(
    value: Any, dtypes: tuple[torch.dtype, ...], cast: Callable[[torch.Tensor], torch.Tensor]
) -> Any:
    from megatron.core.transformer.module import conversion_helper

    def convert(item: Any) -> Any:
        return cast(item) if isinstance(item, torch.Tensor) and item.dtype in dtypes else item

    return conversion_helper(value, convert)
