"""torch's own operators: each runs its CPU kernel on the memory of the card's tensors."""

from functools import partial

import torch

from tests.support.bed import card, host

# These compute nothing themselves, so Ascend's own kernels stay. So do those of views.
KEPT = {
    *("empty", "empty_like", "empty_strided", "resize_", "resize_as_", "set_", "is_set_to"),
    *("_unsafe_view", "_to_copy", "contiguous", "_has_compatible_shallow_copy_type"),
    *("is_pinned", "_pin_memory", "record_stream"),
    "scaled_dot_product_attention",  # it chooses between fused attention and plain operators
    "_scaled_mm",  # see fused/float8.py
    "_scaled_mm_v2",
}


def install():
    for name, operator in host.operators_with_kernels("aten").items():
        if _runs_on_the_cpu(name, operator):
            host.register(name, partial(_run_operator, operator))
    for name, arithmetic in OWN_ARITHMETIC.items():
        host.register(name, partial(_run_function, arithmetic))
    # Ascend's autograd kernel for this one calls its own, without asking the dispatcher.
    one_hot = partial(_run_function, torch.nn.functional.one_hot)
    host.register("aten::one_hot", one_hot, "AutogradPrivateUse1")


def _runs_on_the_cpu(name, operator):
    """An operator that the CPU lacks keeps Ascend's kernel, which fails if it launches anything."""
    if name in OWN_ARITHMETIC or operator.overloadpacket.__name__ in KEPT:
        return False
    if operator.is_view or torch.Tag.inplace_view in operator.tags:
        return False
    return torch._C._dispatch_has_computed_kernel_for_dispatch_key(name, "CPU")


def _run_operator(operator, keys, *args, **kwargs):
    call = host.Call(args, kwargs)
    _refuse_host_operands(operator, call)
    function = _fitting_overload(operator, args)
    if torch.Tag.nondeterministic_seeded not in operator.tags:
        return call.finish(function(*call.args, **call.kwargs))
    with host.random_numbers_of(call.generator or _default_generator(call.device)):
        return call.finish(function(*call.args, **call.kwargs))


def _run_function(function, keys, *args, **kwargs):
    call = host.Call(args, kwargs)
    return call.finish(function(*call.args, **call.kwargs))


def _refuse_host_operands(operator, call):
    """A card takes scalars and indices from the host, but code that forgot to move data fails."""
    for tensor in call.host_tensors:
        if tensor.dim() and tensor.is_floating_point():
            raise RuntimeError(f"{operator}: expected all tensors on one device, found npu and cpu")


def _fitting_overload(operator, args):
    """The tensor that torch makes of the 2 in `x % 2` reaches Python as a number again."""
    for value, declared in zip(args, operator._schema.arguments, strict=False):
        if isinstance(value, int | float | complex) and isinstance(declared.type, torch.TensorType):
            return operator.overloadpacket
    return operator


def _default_generator(device):
    index = torch.npu.current_device() if device.index is None else device.index
    return torch.npu.default_generators[index]


# Operators whose CPU kernel is missing, or takes other calls than the card's.


def _check_cast(source, target):
    if source != target and "float8" in f"{source} {target}":
        card.require(card.family() == "950", "nothing is cast to or from float8")


def _copy(target, source, non_blocking=False):
    if isinstance(source, torch.Tensor):
        _check_cast(source.dtype, target.dtype)
    return target.copy_(source)


def _copy_each(targets, sources, non_blocking=False):
    for target, source in zip(targets, sources, strict=True):
        _copy(target, source)


def _cast(x, dtype):
    _check_cast(x.dtype, dtype)
    return x.to(dtype)


def _histc(x, bins=100, min=0, max=0):
    """The card takes integers too, and gives the counts in the dtype of the input."""
    return torch.histc(x.double(), bins, min, max).to(x.dtype)


def _matmul_backward(grad, a, b, wanted):
    """torch_npu differentiates `matmul` as a whole, where the CPU takes it apart."""
    left, right = a, b
    if b.dim() == 1:
        right, grad = b.unsqueeze(-1), grad.unsqueeze(-1)
    if a.dim() == 1:
        left, grad = a.unsqueeze(0), grad.unsqueeze(-2)
    grad_a = (grad @ right.mT).sum_to_size(left.shape).reshape(a.shape)
    grad_b = (left.mT @ grad).sum_to_size(right.shape).reshape(b.shape)
    return grad_a, grad_b


def _matmul_double_backward(for_grad_a, for_grad_b, grad, a, b, wanted):
    for_grad_a = torch.zeros_like(a) if for_grad_a is None else for_grad_a
    for_grad_b = torch.zeros_like(b) if for_grad_b is None else for_grad_b
    return for_grad_a @ b + a @ for_grad_b, *_matmul_backward(grad, for_grad_a, for_grad_b, wanted)


OWN_ARITHMETIC = {
    "aten::copy_": _copy,
    "aten::_foreach_copy_": _copy_each,
    "aten::histc": _histc,
    "aten::matmul_backward": _matmul_backward,
    "npu::matmul_double_backward": _matmul_double_backward,
    "npu::_npu_dtype_cast": _cast,
    "npu::_npu_dtype_cast_backward": _cast,
}
