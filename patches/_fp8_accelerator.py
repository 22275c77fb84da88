"""Build an Accelerator for FP8, whatever its caller asked for."""

import inspect
from collections.abc import Callable
from typing import Any

from ._messages import announce, warn

_ASCEND_950 = ("Ascend950", "Ascend910_95")  # the chip goes by both names


def init_with_recipe(
    original: Callable[..., None],
    accelerator: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    make_recipe: Callable[[], Any],
) -> Any:
    """Run `Accelerator.__init__` in FP8. Returns the recipe added, or None if it came with one."""
    if args:
        _, *named = inspect.signature(original).bind(accelerator, *args, **kwargs).arguments.items()
        kwargs = dict(named)
    if str(kwargs.get("mixed_precision")) == "fp16":
        warn("The FP8 profile replaces fp16: what is not FP8 runs in bf16, with no loss scaling.")

    handlers = list(kwargs.get("kwargs_handlers") or ())
    recipe = None
    # By name, since the set of recipe classes differs between releases.
    if not any(type(handler).__name__.endswith("RecipeKwargs") for handler in handlers):
        recipe = make_recipe()
        handlers.append(recipe)
    original(accelerator, **kwargs | {"mixed_precision": "fp8", "kwargs_handlers": handlers})

    if recipe is None:
        announce(
            "registry.fp8",
            "FP8: the Accelerator came with a recipe, which wins over the profile's options",
        )
    return recipe


def can_cast_to_float8(device: Any) -> bool:
    """Whether this device holds float8 values at all, which emulating FP8 takes too."""
    import torch

    return bool(device.type != "npu" or torch.npu.get_device_name(device).startswith(_ASCEND_950))


def why_no_fp8(device: Any) -> str | None:
    """Why this device cannot multiply in FP8, as the rest of a sentence. None if it can."""
    import torch

    if device.type == "cuda":
        first = (9, 4) if torch.version.hip else (8, 9)
        if torch.cuda.get_device_capability(device) >= first:
            return None
    elif device.type == "npu" and can_cast_to_float8(device):
        if torch.npu.get_device_name(device).startswith("Ascend950DT"):
            return "is an Ascend 950DT, on which torch_npu does not support _scaled_mm"
        if torch._C._dispatch_has_kernel_for_dispatch_key("aten::_scaled_mm", "PrivateUse1"):
            return None
        return "has FP8 hardware, but this torch_npu has no _scaled_mm to reach it"
    return "has no FP8 hardware (NVIDIA from compute capability 8.9, AMD from MI300, Ascend 950)"
