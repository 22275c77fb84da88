"""What a comparison does with torch's tensors. It is imported only once the job has torch."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from registry._tools.audit.isolation import autocast_dtypes
from registry._tools.audit.tripwires import Alarm

ELSEWHERE = "a tensor that is sharded or offloaded, as ZeRO-3 and FSDP leave a weight"
_LARGE_BYTES = 2**20
_COLLECTIVES = ("c10d", "_c10d_functional", "c10d_functional", "_c10d_functional_autograd")
_ONLY_WAITS = "_c10d_functional::wait_tensor"  # for a collective that the job has begun


def _is_dense(tensor: Any) -> bool:
    """Whether its numbers lie in a memory of its own, unlike those of a DTensor or a sparse one."""
    is_wrapper = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    return not (is_wrapper or tensor.layout != torch.strided or tensor.is_nested)


def is_elsewhere(tensor: Any) -> bool:
    """Whether a tensor lacks its numbers until a hook fetches them."""
    if tensor.numel() < getattr(tensor, "ds_numel", 0):  # DeepSpeed's count, of all ranks
        return True
    return _is_dense(tensor) and tensor.numel() > 0 and tensor.untyped_storage().nbytes() == 0


def is_worth_sharing(tensor: Any) -> bool:
    return _is_dense(tensor) and tensor.nbytes >= _LARGE_BYTES


def storage_of(tensor: Any) -> int:
    """The address of the memory that a tensor is a view of, or 0 if it has none."""
    return tensor.untyped_storage().data_ptr() if _is_dense(tensor) and tensor.numel() else 0


def overlap(one: Any, other: Any) -> bool:
    """Whether two views of one storage have a number in common. Slices of a fused QKV have none."""
    start = min(one.data_ptr(), other.data_ptr())
    if max(one.data_ptr(), other.data_ptr()) >= min(_end(one), _end(other)):
        return False
    size = one.element_size()
    if other.element_size() != size:
        return True
    count = (max(_end(one), _end(other)) - start) // size
    marks = torch.zeros(count, dtype=torch.bool, device="cpu")

    def marks_of(view: Any) -> Any:
        return marks.as_strided(view.shape, view.stride(), (view.data_ptr() - start) // size)

    marks_of(one).fill_(True)
    return bool(marks_of(other).any())


def _end(tensor: Any) -> int:
    """The address after its last number."""
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    last = sum((length - 1) * stride for length, stride in steps)
    return int(tensor.data_ptr() + (last + 1) * tensor.element_size())


def copy(tensor: Any, *, shares: bool, nudge: float) -> tuple[Any, Any]:
    """A tensor outside the job's graph, and the leaf at which its gradient arrives, if any.

    The copy is a leaf only if the job's tensor is, since only others may be written in place.
    """
    is_weight = isinstance(tensor, torch.nn.Parameter)
    numbers = tensor.data if shares else tensor.detach()  # `data` has a version count of its own
    if nudge and not is_weight and not shares and _is_dense(tensor):
        numbers = _nudged(numbers, nudge)

    if tensor.requires_grad and not tensor.is_leaf:
        leaf = numbers.requires_grad_()
        with torch.enable_grad():
            return _clone(leaf, like=tensor), leaf

    new = numbers if shares else _clone(numbers, like=tensor)
    if issubclass(type(tensor), torch.nn.Parameter):
        new = new.as_subclass(type(tensor))
    if not tensor.requires_grad:
        return new, None
    return new.requires_grad_(), new


def _clone(numbers: Any, *, like: Any) -> Any:
    """With the strides of `like`, or a kernel that is wrong for a slice would get none."""
    if type(numbers) is not torch.Tensor or not _is_dense(numbers) or like.is_contiguous():
        return numbers.clone()
    for dimension, stride in enumerate(like.stride()):
        if stride == 0:  # expanded: its numbers are there once
            numbers = numbers.narrow(dimension, 0, 1)
    new = torch.empty_strided(numbers.shape, like.stride(), dtype=like.dtype, device=like.device)
    new.copy_(numbers)
    return new if new.shape == like.shape else new.expand(like.shape)


def _nudged(numbers: Any, share: float) -> Any:
    """Whole numbers stay as they are, as they may be a mask, an index or a mask's fill."""
    if not numbers.is_floating_point():
        return numbers
    wide = numbers if numbers.dtype is torch.float64 else numbers.float()
    random = torch.rand(numbers.shape, generator=torch.Generator().manual_seed(0), device="cpu")
    change = (2 * random - 1).to(numbers.device) * share * wide
    return torch.where(wide == wide.round(), wide, wide + change).to(numbers.dtype)


def local(tensor: Any) -> Any:
    """Of a sharded tensor, this rank's part."""
    return tensor.to_local() if hasattr(tensor, "to_local") else tensor


def on_host(tensor: Any) -> Any:
    return local(tensor.detach()).cpu().to_dense()


def upstream_gradient(output: Any, path: str, *, strided: bool) -> Any:
    """Random numbers that depend only on the path and the shape, so each run gets the same.

    `strided` leaves a gap after each. A kernel that takes no notice reads zeros there, and never
    reads past the end of the memory.
    """
    generator = torch.Generator().manual_seed(zlib.crc32(path.encode()))
    dtype = torch.complex64 if output.is_complex() else torch.float32
    gradient = torch.empty_like(output.detach())
    if strided and _is_dense(gradient):
        gradient = gradient.new_zeros((*gradient.shape, 2))[..., 0]
    own = local(gradient)
    own.copy_(torch.randn(own.shape, generator=generator, dtype=dtype, device="cpu"))
    return gradient


def forget_gradient(leaf: Any) -> None:
    leaf.grad = None
    if hasattr(leaf, "main_grad"):  # a copy, like all that a copied tensor holds
        leaf.main_grad.zero_()


def backward(outputs: Sequence[Any], upstream: Sequence[Any], leaves: Sequence[Any]) -> None:
    """Only `leaves` get gradients, and no tensor of the job's that a global has brought in."""
    with ExitStack() as stack:
        for device in autocast_dtypes():  # the job's own backward pass runs outside autocast
            stack.enter_context(torch.autocast(device, enabled=False))
        # On this thread, or the targets that the backward pass calls would count as the job's.
        stack.enter_context(torch.autograd.set_multithreading_enabled(False))
        torch.autograd.backward(outputs, upstream, inputs=leaves)


def take_gradient(leaf: Any) -> Any:
    """Move a leaf's gradient to the host, which leaves room on the card for the next run's."""
    gradient = None if leaf.grad is None else on_host(leaf.grad)
    leaf.grad = None
    if not hasattr(leaf, "main_grad"):
        return gradient
    # Megatron's layers add the gradient to `main_grad`, and may then return an unfilled tensor.
    added = on_host(leaf.main_grad)
    if gradient is None or getattr(leaf, "grad_added_to_main_grad", False):
        return added
    return added + gradient


class Guard(TorchDispatchMode):  # type: ignore[misc]
    """Stops an operator before it talks to other ranks, or writes to memory that is the job's."""

    supports_higher_order_operators = True

    def __init__(self, shared: Sequence[Any], alarm: Alarm) -> None:
        super().__init__()
        self._shared = {tensor.untyped_storage().data_ptr() for tensor in shared}
        self._alarm = alarm

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # or torch would run a compiled kernel's Python instead of the kernel

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Any = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if not isinstance(operator, torch._ops.OpOverload):  # noqa: SLF001
            return operator(*args, **kwargs)  # such as flex attention
        if any(hasattr(kind, "to_local") for kind in types):
            return NotImplemented  # a DTensor then makes plain operators of it, which come here
        if operator.namespace in _COLLECTIVES and operator.name() != _ONLY_WAITS:
            self._alarm.refuse(f"it talks to other ranks, through {operator.name()}")
        if self._shared:
            for tensor in _written(operator, args, kwargs):
                if _is_dense(tensor) and tensor.untyped_storage().data_ptr() in self._shared:
                    self._alarm.need_weights()
        return operator(*args, **kwargs)


def _written(operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Iterator[Any]:
    """The tensors that an operator writes to, by its schema."""
    for index, parameter in enumerate(operator._schema.arguments):  # noqa: SLF001
        if parameter.alias_info and parameter.alias_info.is_write:
            value = args[index] if index < len(args) else kwargs.get(parameter.name)
            yield from filter(torch.is_tensor, tree_leaves(value))


@contextmanager
def guarded(shared: Sequence[Any], alarm: Alarm) -> Iterator[None]:
    with ExitStack() as stack:
        # Older releases never compile a function again once they have met it under a guard.
        is_older = not hasattr(TorchDispatchMode, "ignore_compile_internals")
        if is_older and hasattr(torch.compiler, "set_stance"):
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.enter_context(Guard(shared, alarm))
        if shared:
            stack.enter_context(_resizing_guarded(shared, alarm))
        yield


def _resizing_guarded(shared: Sequence[Any], alarm: Alarm) -> Any:
    """Offloading frees a weight by resizing its storage, which is no operator."""
    addresses = set(map(storage_of, shared))
    real = torch.UntypedStorage.resize_

    def resize_(storage: Any, size: int) -> Any:
        if storage.data_ptr() in addresses:
            alarm.need_weights()
        return real(storage, size)

    return mock.patch.object(torch.UntypedStorage, "resize_", resize_)
