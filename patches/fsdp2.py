"""Cast a model to fp32 before Accelerate shards it with FSDP2 on an NPU."""

from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any

from registry._errors import PatchError, describe
from registry._log import warn

_SCOPES = ("all", "trainable")


class NPUCastError(PatchError):
    """A module could not be cast to fp32."""


def cast_to_fp32(module: Any, scope: str = "all") -> Any:
    """Cast the bf16 and fp16 parameters of `module` in place: `all`, or the `trainable` ones.

    Each tensor stays the same object, so ties and optimizers hold. If anything needs the cast,
    a module on the card is left on the CPU, from where FSDP2 moves it back unit by unit.
    """
    import torch
    from torch.distributed.tensor import DTensor

    _check_scope(scope)
    chosen = _to_cast(module, scope)
    sharded = _sharded(module)  # FSDP2 has recorded the dtype and the device of these
    if too_late := chosen & sharded:
        warn(
            f"{type(module).__name__} is already sharded, so {len(too_late)} of its tensors keep "
            "their low precision. Call cast_to_fp32() before fully_shard()."
        )
    if not (chosen := chosen - sharded):
        return module

    tensors = [t for t in _tensors(module) if t not in sharded and not _is_packed(t)]
    before = {t: (t.device, t.dtype) for t in tensors}
    # FSDP2 cannot move a tensor-parallel shard back, so those are cast where they are.
    on_card = [t for t in tensors if t.device.type == "npu" and not isinstance(t, DTensor)]
    try:
        if on_card:
            for tensor in on_card:
                _convert(tensor, torch.device("cpu"), tensor.dtype)
            torch.npu.synchronize()
            torch.npu.empty_cache()
        for tensor in chosen:
            _convert(tensor, tensor.device, torch.float32)
    except Exception as error:
        for tensor, (device, dtype) in before.items():
            with suppress(Exception):  # a card that has failed may fail again: report the first
                _convert(tensor, device, dtype)
        raise NPUCastError(
            f"Cannot cast {type(module).__name__} to fp32 for FSDP2: {describe(error)}"
        ) from error
    return module


def cast_before_sharding(
    original: Callable[..., Any], *, fsdp2_cast: str = "all"
) -> Callable[..., Any]:
    """Wrap `fsdp2_prepare_model`."""
    _check_scope(fsdp2_cast)

    @wraps(original)
    def fsdp2_prepare_model(accelerator: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        if accelerator.device.type == "npu":
            cast_to_fp32(model, fsdp2_cast)
        return original(accelerator, model, *args, **kwargs)

    return fsdp2_prepare_model


def cast_before_preparing(
    original: Callable[..., Any], *, fsdp2_cast: str = "all"
) -> Callable[..., Any]:
    """Wrap `Accelerator._prepare_fsdp2`, ahead of activation checkpointing and compilation."""
    _check_scope(fsdp2_cast)

    @wraps(original)
    def _prepare_fsdp2(self: Any, *args: Any, **kwargs: Any) -> Any:
        import torch

        for model in args if self.device.type == "npu" else ():
            # Accelerate pairs a wrapped weight (float8 all-gather) with the optimizer's by the
            # address inside it, which a cast changes. `cast_before_sharding` runs after that.
            if isinstance(model, torch.nn.Module) and not any(map(_is_wrapper, model.parameters())):
                cast_to_fp32(model, fsdp2_cast)
        return original(self, *args, **kwargs)

    return _prepare_fsdp2


def _check_scope(scope: str) -> None:
    if scope not in _SCOPES:
        raise ValueError(f"fsdp2_cast is {scope!r}; it must be 'all' or 'trainable'")


def _tensors(module: Any) -> list[Any]:
    return [*module.parameters(), *module.buffers()]


def _to_cast(module: Any, scope: str) -> set[Any]:
    import torch

    def is_low(tensor: Any) -> bool:
        return tensor.dtype in (torch.bfloat16, torch.float16) and not _is_packed(tensor)

    chosen = set()
    for owner in module.modules():
        parameters = owner.parameters(recurse=False)
        own = {p for p in parameters if is_low(p) and (scope == "all" or p.requires_grad)}
        if own or scope == "all":  # a norm's running statistics must match its weight
            chosen |= own | set(filter(is_low, owner.buffers(recurse=False)))
    return chosen


def _sharded(module: Any) -> set[Any]:
    from torch.distributed.fsdp import FSDPModule

    units = (unit for unit in module.modules() if isinstance(unit, FSDPModule))
    return {tensor for unit in units for tensor in _tensors(unit)}


def _is_packed(tensor: Any) -> bool:
    """Quantized weights of bitsandbytes and torchao can say bf16, and a cast would ruin them."""
    import torch
    from torch.distributed.tensor import DTensor

    ordinary = (torch.Tensor, torch.nn.Parameter, DTensor)
    return not tensor.requires_grad and type(tensor) not in ordinary


def _is_wrapper(tensor: Any) -> bool:
    return hasattr(tensor, "__tensor_flatten__")


def _convert(tensor: Any, device: Any, dtype: Any) -> None:
    import torch

    if (tensor.device, tensor.dtype) == (device, dtype):
        return
    grad, converted = tensor.grad, tensor.detach().to(device, dtype)
    if _is_wrapper(tensor):  # assigning `.data` would relabel it and leave its contents
        tensor.grad = None
        converted.requires_grad_(tensor.requires_grad)
        vars(converted).update(vars(tensor) | vars(converted))  # its mark as a Parameter too
        torch.utils.swap_tensors(tensor, converted)
    else:
        tensor.data = converted
    if grad is not None:
        tensor.grad = grad.to(device, dtype)
