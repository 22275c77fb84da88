"""Three fused operators, from the formulas and limits in Ascend's API reference for Atlas A2.

Each computes in fp32 and rounds once, so in bf16 it differs from unfused code as a kernel would.
Where the reference is silent, on empty tensors and operands of several dtypes, they refuse.
"""

import torch


def _require(condition, operator, rule):
    if not condition:
        raise RuntimeError(f"{operator}: {rule}")


def _check_operands(operator, *tensors):
    for tensor in tensors:
        _require(
            type(tensor) in (torch.Tensor, torch.nn.Parameter), operator, "takes plain tensors"
        )
        _require(tensor.device.type == "npu", operator, "takes tensors on the npu")
        dtypes = (torch.float16, torch.bfloat16, torch.float32)
        _require(tensor.dtype in dtypes, operator, "takes fp16, bf16 or fp32")
        _require(tensor.dtype == tensors[0].dtype, operator, "takes operands of one dtype")
        _require(tensor.numel(), operator, "takes no empty tensor")


def npu_rms_norm(x, gamma, epsilon=1e-6):
    name = "npu_rms_norm"
    _check_operands(name, x, gamma)
    _require(2 <= x.dim() <= 8, name, "x has 2 to 8 dimensions")
    _require(gamma.shape == x.shape[-gamma.dim() :], name, "gamma has the last dimensions of x")
    wide = x.float()
    rstd = (wide.square().mean(tuple(range(-gamma.dim(), 0)), keepdim=True) + epsilon).rsqrt()
    return (wide * rstd * gamma.float()).to(x.dtype), rstd


def npu_rotary_mul(x, r1, r2):
    """Of the documented layouts, only BNSD."""
    name = "npu_rotary_mul"
    _check_operands(name, x, r1, r2)
    _require(x.dim() == r1.dim() == r2.dim() == 4, name, "takes 4 dimensions")
    b, n, s, d = x.shape
    _require(d % 2 == 0 and d < 896, name, "the last dimension is even and below 896")
    _require(b < 1000 and n < 1000, name, "batch and heads are below 1000")
    layouts = ((1, 1, s, d), (b, 1, s, d), (b, n, s, d))
    _require(r1.shape == r2.shape and r1.shape in layouts, name, "r1 and r2 are 11SD, B1SD or BNSD")
    if r1.requires_grad or r2.requires_grad:
        _require(
            b * n <= 1024, name, "batch times heads is at most 1024 for a gradient of r1 or r2"
        )
    wide = x.float()
    first, second = wide.chunk(2, -1)
    return (r1.float() * wide + r2.float() * torch.cat((-second, first), -1)).to(x.dtype)


def npu_swiglu(x, dim=-1):
    name = "npu_swiglu"
    _check_operands(name, x)
    _require(1 <= x.dim() <= 8, name, "x has 1 to 8 dimensions")
    _require(x.shape[dim] % 2 == 0, name, "the size of dim is even")
    _require(x.is_contiguous(), name, "x is contiguous")
    a, b = x.float().chunk(2, dim)
    return (a * a.sigmoid() * b).to(x.dtype)
