"""Give every Accelerator a torchao FP8 recipe."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, wraps
from typing import Any

from ._fp8_accelerator import can_cast_to_float8, init_with_recipe, why_no_fp8
from ._fp8_experts import find_routers
from ._fp8_layers import DEFAULT_SKIP, LayerFilter
from ._messages import warn
from .fp8_check import FP8Error
from .fsdp2 import cast_to_fp32

_SCALINGS = ("rowwise", "rowwise_with_gw_hp", "tensorwise")
_FLAGS = {"true": True, "1": True, "false": False, "0": False}


def build_recipe(
    *,
    fp8_recipe: str = "rowwise",
    fp8_skip: str | Iterable[str] = DEFAULT_SKIP,
    fp8_also_skip: str | Iterable[str] = (),
    fp8_all_gather: bool | str = False,
) -> Any:
    """An `AORecipeKwargs` for `Accelerator(kwargs_handlers=[...])`, from the profile's options."""
    layers = LayerFilter.from_options(fp8_skip, fp8_also_skip)
    return _recipe(fp8_recipe, layers, _read_all_gather(fp8_recipe, fp8_all_gather))


def _recipe(scaling: str, layers: LayerFilter, all_gather: bool) -> Any:
    from accelerate.utils import AORecipeKwargs
    from torchao.float8 import Float8LinearConfig

    # Both switches go in the config: AORecipeKwargs ignores its own when it has one. The padding
    # is for the weight gradient, whose inner dimension is the batch's token count.
    config = replace(
        Float8LinearConfig.from_recipe_name(scaling),
        enable_fsdp_float8_all_gather=all_gather,
        pad_inner_dim=True,
    )
    return AORecipeKwargs(config=config, module_filter_func=layers)


def add_recipe(
    original: Callable[..., None],
    *,
    fp8_recipe: str = "rowwise",
    fp8_skip: str | Iterable[str] = DEFAULT_SKIP,
    fp8_also_skip: str | Iterable[str] = (),
    fp8_all_gather: bool | str = False,
) -> Callable[..., None]:
    """Wrap `Accelerator.__init__`."""
    all_gather = _read_all_gather(fp8_recipe, fp8_all_gather)
    layers = LayerFilter.from_options(fp8_skip, fp8_also_skip)
    make = partial(_recipe, fp8_recipe, layers, all_gather)

    @wraps(original)
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        with _state_restored_on_refusal():
            recipe = init_with_recipe(original, self, args, kwargs, make)
            # Only now are the device and the kind of parallelism known.
            _check_accelerator(self, gathers=all_gather and recipe is not None)
        if why := why_no_fp8(self.device):
            warn(f"Device '{self.device}' {why}. Expect FP8's rounding, and none of its speed.")
            if recipe is not None:
                recipe.config = replace(recipe.config, emulate=True)

    return __init__


@contextmanager
def _state_restored_on_refusal() -> Iterator[None]:
    """Accelerate's shared state would hold the next Accelerator to the FP8 that was refused."""
    from accelerate.state import AcceleratorState, PartialState

    before = {kind: dict(kind._shared_state) for kind in (AcceleratorState, PartialState)}
    try:
        yield
    except FP8Error:
        for kind, state in before.items():
            kind._shared_state.clear()
            kind._shared_state.update(state)
        raise


def _check_accelerator(accelerator: Any, *, gathers: bool) -> None:
    if not can_cast_to_float8(accelerator.device):
        raise FP8Error(
            f"Device '{accelerator.device}' cannot cast to float8, so it can neither run FP8 nor "
            "emulate it. Of Ascend's chips only the 950 can. Train in bf16, without this profile."
        )
    if gathers and not accelerator.is_fsdp2:
        raise FP8Error(
            "fp8_all_gather=true needs FSDP2, which this Accelerator does not use: the "
            "converted weights would leave their optimizer. Use FSDP2, or turn the option off."
        )


def show_filter_the_model(original: Callable[..., None]) -> Callable[..., None]:
    """Wrap `convert_model_to_fp8_ao`, so that the profile's filter knows a router of any name."""

    @wraps(original)
    def convert_model_to_fp8_ao(model: Any, *args: Any, **kwargs: Any) -> None:
        chooser = kwargs.get("module_filter_func")
        if isinstance(chooser, LayerFilter):
            kwargs["module_filter_func"] = chooser.with_routers(find_routers(model))
        original(model, *args, **kwargs)

    return convert_model_to_fp8_ao


def upcast_before_all_gather(original: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `Accelerator._prepare_ao`, to do Accelerate's own fp32 upcast while it still works.

    All-gather wraps each weight, and the later upcast assigns `.data`, which relabels the wrapper
    and leaves bf16 inside it.
    """

    @wraps(original)
    def _prepare_ao(self: Any, *args: Any) -> Any:
        import torch

        for model in (arg for arg in args if isinstance(arg, torch.nn.Module)):
            if self.is_fsdp2 and self.ao_recipe_handler.config.enable_fsdp_float8_all_gather:
                cast_to_fp32(model, "trainable")
        return original(self, *args)

    return _prepare_ao


def any_card_will_do() -> bool:
    """Replaces `check_cuda_fp8_capability`: torchao emulates what the card lacks."""
    return True


def _read_all_gather(scaling: str, all_gather: Any) -> bool:
    """The option as a flag, once it and the scaling are known to be valid together."""
    if scaling not in _SCALINGS:
        raise ValueError(f"fp8_recipe is {scaling!r}; it must be one of {', '.join(_SCALINGS)}")
    flag = _FLAGS.get(str(all_gather).lower())
    if flag is None:
        raise ValueError(f"fp8_all_gather is {all_gather!r}; it must be true or false")
    if flag and scaling != "tensorwise":
        raise ValueError(
            f"fp8_all_gather=true does not go with fp8_recipe={scaling}: torchao gathers in "
            "float8 only with fp8_recipe=tensorwise"
        )
    return flag
