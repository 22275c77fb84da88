"""Give every Accelerator a Transformer Engine FP8 recipe, and see that it takes effect."""

import os
from collections.abc import Callable, Iterable
from functools import wraps
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from registry import passed_on

from ._fp8_accelerator import init_with_recipe
from ._fp8_layers import DEFAULT_SKIP, LayerFilter
from ._messages import warn
from .fp8_check import FP8Error

# Each setting of the recipe, with the variable through which `accelerate config` sets it.
_HYBRID = (
    ("fp8_format", "HYBRID", "ACCELERATE_FP8_FORMAT"),
    ("amax_history_len", 16, "ACCELERATE_FP8_AMAX_HISTORY_LEN"),
    ("amax_compute_algo", "max", "ACCELERATE_FP8_AMAX_COMPUTE_ALGO"),
)
_MXFP8 = "ACCELERATE_FP8_USE_MXFP8_BLOCK_SCALING"


def build_recipe() -> Any:
    """The hybrid recipe as a `TERecipeKwargs`. What the user's Accelerate config sets, wins."""
    from accelerate.utils import TERecipeKwargs, parse_flag_from_env

    if parse_flag_from_env(_MXFP8):
        if hasattr(TERecipeKwargs, "use_mxfp8_block_scaling"):
            return TERecipeKwargs()  # MXFP8 keeps no history, and refuses settings for one
        warn(f"FP8: {_MXFP8} needs Accelerate 1.11 or later. This run uses delayed scaling.")
    return TERecipeKwargs(**{key: value for key, value, name in _HYBRID if name not in os.environ})


def add_recipe(
    original: Callable[..., None],
    *,
    fp8_skip: str | Iterable[str] = DEFAULT_SKIP,
    fp8_also_skip: str | Iterable[str] = (),
) -> Callable[..., None]:
    """Wrap `Accelerator.__init__`."""
    skips_more = set(LayerFilter.from_options(fp8_skip, fp8_also_skip).patterns()) - {*DEFAULT_SKIP}

    @wraps(original)
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        from transformer_engine.pytorch.fp8 import check_fp8_support

        supported, why_not = check_fp8_support()
        if not supported:
            raise FP8Error(
                f"Transformer Engine cannot run FP8 here: {why_not.rstrip('.')}. Train without the "
                "profile, or use fp8-torchao, which emulates FP8."
            )
        if skips_more:
            warn(
                "FP8: fp8_skip and fp8_also_skip have no effect on Transformer Engine, where "
                "Accelerate chooses the layers. Use fp8-torchao to choose them yourself."
            )
        init_with_recipe(original, self, args, kwargs, build_recipe)

    return __init__


def autocast_under_fsdp2(original: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `Accelerator._prepare_fsdp2`, which never turns on the layers' FP8 autocast."""

    @wraps(original)
    def _prepare_fsdp2(self: Any, *args: Any, **kwargs: Any) -> Any:
        import torch
        from accelerate.utils import apply_fp8_autowrap

        if self.fp8_backend != "TE":
            reason = "the Accelerator does not use Transformer Engine"
            return passed_on(original, reason)(self, *args, **kwargs)
        for model in args:
            if isinstance(model, torch.nn.Module) and model not in self._models:
                apply_fp8_autowrap(model, self.te_recipe_handler or self.fp8_recipe_handler)
        return original(self, *args, **kwargs)

    return _prepare_fsdp2


def mxfp8_check_is_missing() -> bool:
    """Whether `transformer_engine.pytorch.fp8.check_mxfp8_support` cannot be had.

    Where the package only leaves that submodule unimported, importing it here is the whole cure.
    """
    name = "transformer_engine.pytorch.fp8"
    module = import_module(name) if find_spec(name) else None
    return getattr(module, "check_mxfp8_support", no_mxfp8_support) is no_mxfp8_support


def no_mxfp8_support() -> tuple[bool, str]:
    """Stands in for `check_mxfp8_support`."""
    return False, "this Transformer Engine has no check_mxfp8_support"
