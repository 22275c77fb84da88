"""Cast a model to fp32 before Accelerate shards it with FSDP2 on an NPU."""

from collections.abc import Callable, Collection
from contextlib import nullcontext, suppress
from functools import wraps
from typing import Any

from registry import PatchError, passed_on

from ._messages import announce, warn
from .fsdp2_frozen import dtypes_kept

_SCOPES = ("all", "trainable")
_ELSEWHERE = "the Accelerator does not use an NPU"


class NPUCastError(PatchError):
    """A module could not be cast to fp32."""


def cast_to_fp32(module: Any, scope: str = "all") -> Any:
    """Cast the bf16 and fp16 parameters of `module` in place: `all`, or the `trainable` ones.

    Each tensor stays the same object, so ties and optimizers hold. If anything needs the cast,
    a module on the card is left on the CPU, from where FSDP2 moves it back unit by unit.
    """
    _check_scope(scope)
    _cast(module, scope)
    return module


def cast_before_sharding(
    original: Callable[..., Any], *, fsdp2_cast: str = "all"
) -> Callable[..., Any]:
    """Wrap `fsdp2_prepare_model`."""
    _check_scope(fsdp2_cast)

    @wraps(original)
    def fsdp2_prepare_model(accelerator: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        if not _on_npu(accelerator):
            return passed_on(original, _ELSEWHERE)(accelerator, model, *args, **kwargs)
        _cast_for(accelerator, model, fsdp2_cast)
        with dtypes_kept(model) if fsdp2_cast == "trainable" else nullcontext():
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

        if not _on_npu(self):
            return passed_on(original, _ELSEWHERE)(self, *args, **kwargs)
        for model in args:
            # Accelerate pairs a wrapped weight (float8 all-gather) with the optimizer's by the
            # address inside it, which a cast changes. `cast_before_sharding` runs after that.
            if isinstance(model, torch.nn.Module) and not any(map(_is_wrapper, model.parameters())):
                _cast_for(self, model, fsdp2_cast)
        return original(self, *args, **kwargs)

    return _prepare_fsdp2


def _check_scope(scope: str) -> None:
    if scope not in _SCOPES:
        raise ValueError(f"fsdp2_cast is {scope!r}; it must be 'all' or 'trainable'")


def _on_npu(accelerator: Any) -> bool:
    return bool(accelerator.device.type == "npu")


def _cast_for(accelerator: Any, model: Any, scope: str) -> None:
    """Cast in the way that suits what this Accelerator is about to do with the model."""
    plugin = accelerator.state.fsdp_plugin
    ignored = getattr(plugin, "ignored_modules", None) or ()
    if isinstance(ignored, str):  # Accelerate itself moves the modules that a pattern names
        ignored = ()
    elif not isinstance(ignored, Collection):  # an iterator, which Accelerate has yet to read
        ignored = plugin.ignored_modules = list(ignored)

    # Accelerate sends rank 0's weights to the other ranks, unless bitsandbytes has quantized them.
    receives_weights = (
        plugin.cpu_ram_efficient_loading
        and not accelerator.is_main_process
        and not any(type(p).__name__ == "Params4bit" for p in model.parameters())
    )
    _cast(
        model,
        scope,
        stay={tensor for module in ignored for tensor in _tensors(module)},
        unloaded=set(model.parameters() if receives_weights else ()),
    )


def _cast(
    module: Any,
    scope: str,
    stay: Collection[Any] = frozenset(),
    unloaded: Collection[Any] = frozenset(),
) -> None:
    """The tensors in `stay` are cast where they are. Those in `unloaded` lose their values."""
    import torch
    from torch.distributed.tensor import DTensor

    chosen = _to_cast(module, scope)
    sharded = _sharded(module)  # FSDP2 has recorded the dtype and the device of these
    if too_late := chosen & sharded:
        warn(
            f"{type(module).__name__} is already sharded, so {len(too_late)} of its tensors keep "
            "their low precision. Call cast_to_fp32() before fully_shard()."
        )
    if not (chosen := chosen - sharded):
        return

    summary = _summary(module, chosen)
    tensors = [t for t in _tensors(module) if t not in sharded and not _is_packed(t)]
    before = {t: (t.device, t.dtype) for t in tensors}
    # FSDP2 moves neither a tensor-parallel shard nor an ignored module back to the card.
    movable = (t for t in tensors if not isinstance(t, DTensor) and t not in stay)
    on_card = [t for t in movable if t.device.type == "npu"]
    try:
        if on_card:
            for tensor in on_card:
                _convert(tensor, torch.device("cpu"), tensor.dtype, tensor in unloaded)
            torch.npu.synchronize()
            torch.npu.empty_cache()
        for tensor in chosen:
            _convert(tensor, tensor.device, torch.float32, tensor in unloaded)
    except Exception as error:
        for tensor, (device, dtype) in before.items():
            with suppress(Exception):  # a card that has failed may fail again: report the first
                _convert(tensor, device, dtype, tensor in unloaded)
        cause = f"{type(error).__name__}: {error}".removesuffix(": ")
        raise NPUCastError(
            f"Cannot cast {type(module).__name__} to fp32 for FSDP2: {cause}"
        ) from error
    announce("registry.fsdp2", summary)


def _summary(module: Any, chosen: set[Any]) -> str:
    """What casting these tensors costs. Each grows from two bytes an element to four."""
    import torch

    kinds = sorted({"bf16" if t.dtype == torch.bfloat16 else "fp16" for t in chosen})
    size = sum(t.numel() * t.element_size() for t in _tensors(module))
    growth = 2 * sum(t.numel() for t in chosen)
    line = (
        f"FSDP2: cast {len(chosen)} {' and '.join(kinds)} tensors of {type(module).__name__} to "
        f"fp32; before sharding it grows from {_in_units(size)} to {_in_units(size + growth)}."
    )
    frozen = chosen - _to_cast(module, "trainable")
    if any(isinstance(t, torch.nn.Parameter) for t in frozen):
        line += f" fsdp2_cast=trainable would save {_in_units(2 * sum(t.numel() for t in frozen))}."
    return line


def _in_units(size: int) -> str:
    for unit, factor in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if size >= factor:
            return f"{size / factor:.1f} {unit}"
    return f"{size} bytes"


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


def _convert(tensor: Any, device: Any, dtype: Any, unloaded: bool) -> None:
    import torch

    if (tensor.device, tensor.dtype) == (device, dtype):
        return
    grad = tensor.grad
    if unloaded and not _is_wrapper(tensor):  # memory costs nothing until it is written
        converted = torch.empty_like(tensor, device=device, dtype=dtype)
    else:
        converted = tensor.detach().to(device, dtype)
    if _is_wrapper(tensor):  # assigning `.data` would relabel it and leave its contents
        tensor.grad = None
        converted.requires_grad_(tensor.requires_grad)
        vars(converted).update(vars(tensor) | vars(converted))  # its mark as a Parameter too
        torch.utils.swap_tensors(tensor, converted)
    else:
        tensor.data = converted
    if grad is not None:
        tensor.grad = grad.to(device, dtype)
