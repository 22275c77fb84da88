"""Ascend's fused operators. Its own kernel checks a call and allocates the results, and then a
function of this package applies CANN's limits and computes the values.

Such a function names its parameters as the operator's schema does, with `x` for `self` or `input`,
and gets CPU tensors. It computes in fp32, and its results are rounded once, as a kernel's are. A
call fails if it sets an argument that the function does not name. A parameter `results` gets what
Ascend's kernel returned.
"""

import ctypes
import inspect
from functools import partial

import torch

from tests.support.bed import card, host
from tests.support.bed.fused import attention, experts, float8, norm, rotary, swiglu

# Releases of torch_npu differ in which of these they have.
OPERATORS = {
    "npu::npu_rms_norm": norm.forward,
    "npu::npu_rms_norm_backward": norm.backward,
    "npu::npu_rotary_mul": rotary.forward,
    "npu::npu_rotary_mul_backward": rotary.backward,
    "npu::npu_swiglu": swiglu.forward,
    "npu::npu_swiglu_backward": swiglu.backward,
    "npu::npu_moe_token_permute": experts.permute,
    "npu::npu_moe_token_permute_grad": experts.permute_backward,
    "npu::npu_moe_token_permute_grad_v2": experts.permute_backward_v2,
    "npu::_npu_moe_token_unpermute": experts.unpermute,
    "npu::npu_moe_token_unpermute_grad": experts.unpermute_backward,
    "npu::npu_moe_token_unpermute_grad_v2": experts.unpermute_backward,
    "npu::npu_grouped_matmul": experts.grouped_matmul,
    "npu::npu_fusion_attention": attention.forward,
    "npu::npu_fusion_attention_v3": attention.forward,
    "npu::npu_fusion_attention_grad": attention.backward,
    "npu::npu_fusion_attention_grad_v3": attention.backward,
    "aten::_scaled_mm": float8.scaled_mm,
}

# These say how the card schedules its work, or repeat what another argument shows.
WITHOUT_EFFECT = {
    *("gen_mask_parallel", "sync", "inner_precise", "use_fast_accum", "numels"),
    *("softmax_max", "softmax_sum", "softmax_in", "attention_in"),
    *("tokens_size_0", "tokens_dtype", "permuted_tokens_size_0", "permuted_tokens_dtype"),
    "out_dtype",
}


def install():
    promise_results = ctypes.CDLL("libascendcl.so").bed_promise_results
    for name, arithmetic in OPERATORS.items():
        if operator := host.find_operator(name):
            ascends = torch.library.get_kernel(operator, "PrivateUse1")
            host.register(name, partial(_run, promise_results, ascends, operator, arithmetic))


def _run(promise_results, ascends, operator, arithmetic, keys, *args, **kwargs):
    before = promise_results(True)
    try:
        results = ascends.call_boxed(keys, *args, **kwargs)
    finally:
        promise_results(before)

    arguments = _arguments_for(arithmetic, operator, args, kwargs, results)
    try:
        values = arithmetic(**host.map_values(host.view, arguments))
    except card.Refused as refusal:
        raise card.Refused(f"{operator.overloadpacket.__name__}: {refusal}") from None
    _fill(results, values)
    return results


def _arguments_for(arithmetic, operator, args, kwargs, results):
    taken = inspect.signature(arithmetic).parameters
    arguments = {"results": results} if "results" in taken else {}
    for index, declared in enumerate(operator._schema.arguments):
        name = "x" if declared.name in ("self", "input") else declared.name
        value = args[index] if index < len(args) else kwargs.get(name, declared.default_value)
        if name in taken:
            arguments[name] = value
        elif name not in WITHOUT_EFFECT and not _is_default(value, declared):
            raise NotImplementedError(f"The test bed has no arithmetic for `{name}` of {operator}.")
    return arguments


def _is_default(value, declared):
    if isinstance(value, torch.Tensor):
        return False
    return value in (None, [], declared.default_value)


def _fill(results, values):
    """Write the values into Ascend's tensors. None stands for a result that is already complete."""
    if isinstance(results, torch.Tensor):
        results, values = [results], [values]
    for result, value in zip(results, values, strict=True):
        if result is None or value is None:
            continue
        assert result.shape == value.shape, f"torch_npu expects {result.shape}, not {value.shape}"
        host.view(result).copy_(value)
