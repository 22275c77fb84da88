"""Apex's `fused_weight_gradient_mlp_cuda` extension in plain torch."""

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
