"""Operators: each runs its CPU kernel on host views of its arguments."""

from functools import partial

import torch
from torch.utils._pytree import tree_map

from ._memory import CPU_KERNEL, on_device, on_host, point_at

aten = torch.ops.aten

# A registration lasts as long as its Library object.
_EVERY_OP = torch.library.Library("_", "IMPL")
_ATEN = torch.library.Library("aten", "IMPL")

_METADATA_ONLY = (
    aten._reshape_alias.default,
    aten.as_strided.default,
    aten.set_.source_Storage,
    aten.set_.source_Storage_storage_offset,
    aten.set_.source_Tensor,
    aten.unfold.default,
    aten.view.default,
)


def run_on_host(op, args, kwargs, finish=None):
    """Call `op` on the host. `finish` sees the result while the host views are still alive."""
    pairs = {}  # id of a host view -> (the view, the caller's tensor)

    def lower(value):
        if isinstance(value, torch.Tensor):
            host = on_host(value)
            pairs[id(host)] = host, value
            return host
        is_npu = isinstance(value, torch.device) and value.type == "npu"
        return torch.device("cpu") if is_npu else value

    def lift(value):
        if not isinstance(value, torch.Tensor):
            return value
        return pairs[id(value)][1] if id(value) in pairs else on_device(value)

    args, kwargs = tree_map(lower, (args, kwargs))
    if op.namespace == "aten" and op is not aten.copy_.default:
        _refuse_host_operands(op, [given for _, given in pairs.values()])
    result = _overload(op, args)(*args, **kwargs)
    if finish:
        finish(result)
    for host, given in pairs.values():
        if host.shape != given.shape:  # the kernel resized an `out=` argument
            point_at(given, host)
    return tree_map(lift, result)


def _overload(op, args):
    # The tensor that torch makes of the 2 in `x % 2` reaches Python as a number again, which few
    # Tensor overloads accept. The packet then picks the Scalar one.
    for value, declared in zip(args, op._schema.arguments, strict=False):
        if isinstance(value, int | float) and isinstance(declared.type, torch.TensorType):
            return op.overloadpacket
    return op


def _refuse_host_operands(op, tensors):
    # A card takes scalars and indices from the host, but not data. Code that forgets to move a
    # tensor must fail here too.
    if any(t.device.type != "npu" and t.dim() and t.is_floating_point() for t in tensors):
        raise RuntimeError(f"{op}: expected all tensors on one device, found npu and cpu")


def _fallback(op, *args, **kwargs):
    return run_on_host(op, args, kwargs)


def _copy_from(source, destination, non_blocking=False):
    on_host(destination).copy_(on_host(source))
    return destination


def _resize(tensor, size, memory_format=None):
    return point_at(tensor, on_host(tensor).resize_(size, memory_format=memory_format))


def _can_swap_data(first, second):
    return {first.device.type, second.device.type} <= {"cpu", "npu"}


def install():
    _EVERY_OP.fallback(_fallback, "PrivateUse1")
    _EVERY_OP.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    _ATEN.impl("_copy_from", _copy_from, "PrivateUse1")
    _ATEN.impl("resize_", _resize, "PrivateUse1")
    _ATEN.impl("record_stream", lambda tensor, stream: None, "PrivateUse1")
    for op in _METADATA_ONLY:
        _ATEN.impl(op, partial(op.redispatch, CPU_KERNEL), "PrivateUse1")
    # Without this, `Module.to("npu")` makes new Parameters and the optimizer keeps the old ones.
    for key in ("PrivateUse1", "AutogradPrivateUse1"):
        _ATEN.impl("_has_compatible_shallow_copy_type", _can_swap_data, key)
