"""Give every Accelerator a torchao FP8 recipe."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial, wraps
from typing import Any

from ._fp8_accelerator import init_with_recipe, why_no_fp8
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
        recipe = init_with_recipe(original, self, args, kwargs, make)
        if why := why_no_fp8(self.device):  # only now is the device known
            warn(f"Device '{self.device}' {why}. Expect FP8's rounding, and none of its speed.")
        if recipe is None:
            return
        if all_gather and not self.is_fsdp2:
            raise FP8Error(
                "fp8_all_gather=true needs FSDP2, which this Accelerator does not use: the "
                "converted weights would leave their optimizer. Use FSDP2, or turn the option off."
            )
        if why:
            recipe.config = replace(recipe.config, emulate=True)

    return __init__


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


def outside_inference_mode(original: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `Float8Linear.forward`, to run under `no_grad` where `inference_mode` would fail.

    Inference mode hands torchao `reshape` and `to` whole. It supports only what they decompose to.
    """

    @wraps(original)
    def forward(self: Any, input: Any) -> Any:
        import torch

        if torch.is_grad_enabled():  # torch.compile cannot trace is_inference_mode_enabled()
            return original(self, input)
        with torch.inference_mode(False), torch.no_grad():
            return original(self, input)

    return forward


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
