"""Apex's `fused_weight_gradient_mlp_cuda` extension in plain torch."""

from functools import partial
from importlib import import_module
from types import SimpleNamespace

import torch


def wgrad_gemm_accum(
    total_input: torch.Tensor, grad_output: torch.Tensor, main_grad: torch.Tensor
) -> None:
    """Add `grad_output[..., out]^T @ total_input[..., in]` to `main_grad[out, in]`, in place."""
    # Multiply in the dtype of main_grad: a bf16 product would be rounded before an fp32 sum.
    # Detach, because Megatron drains deferred embedding gradients outside of backward.
    inputs, grads = (
        tensor.detach().flatten(end_dim=-2).to(main_grad.dtype)
        for tensor in (total_input, grad_output)
    )
    main_grad.addmm_(grads.t(), inputs)


def _call(name: str, *tensors: torch.Tensor) -> None:
    getattr(import_module("fused_weight_gradient_mlp_cuda"), name)(*tensors)


# The extension, for a Megatron that looked for it too early. It finds its kernels at each call,
# so that it follows a later patch to that module, as the `mindspore` profile makes.
extension = SimpleNamespace(
    wgrad_gemm_accum_fp32=partial(_call, "wgrad_gemm_accum_fp32"),
    wgrad_gemm_accum_fp16=partial(_call, "wgrad_gemm_accum_fp16"),
)
