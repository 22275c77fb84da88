import torch
import torch.utils.checkpoint

from ..common.recipe import MXFP8BlockScaling
from .quantization import current_recipe, fp8_autocast


def checkpoint(function, *args, use_reentrant=True, **kwargs):
    """Recomputes all of `function` under the recipe of the first pass.

    Unlike torch's, it hands `preserve_rng_state` to the function.
    """
    recipe = current_recipe()
    names = ("context_fn", "determinism_check", "debug")
    settings = {name: kwargs.pop(name) for name in names if name in kwargs}

    def run(*args):
        with fp8_autocast(recipe is not None, recipe):
            return function(*args, **kwargs)

    with torch.utils.checkpoint.set_checkpoint_early_stop(False):
        return torch.utils.checkpoint.checkpoint(
            run, *args, use_reentrant=use_reentrant, **settings
        )


def _check_shape(tensor, recipe):
    rows, columns = tensor.shape[:-1].numel(), tensor.shape[-1]
    if rows % 8 or columns % 16:
        raise ValueError(f"FP8 execution requires multiples of 8 by 16, not {list(tensor.shape)}")
    if isinstance(recipe, MXFP8BlockScaling) and (rows % 32 or columns % 32):
        raise RuntimeError(f"MXFP8 requires multiples of 32, not {list(tensor.shape)}")


class Linear(torch.nn.Module):
    """Like the real one, no `nn.Linear`, and in FP8 only inside `fp8_autocast`."""

    def __init__(self, in_features, out_features, bias=True, params_dtype=None):
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self.weight = torch.nn.Parameter(torch.zeros(out_features, in_features, dtype=params_dtype))
        self.bias = torch.nn.Parameter(self.weight.new_zeros(out_features)) if bias else None
        self.recipes = []  # that of each forward pass; None outside FP8

    def forward(self, inputs):
        self.recipes.append(recipe := current_recipe())
        for tensor in (inputs, self.weight) if recipe else ():
            _check_shape(tensor, recipe)
        return torch.nn.functional.linear(inputs, self.weight, self.bias)


class LayerNorm(torch.nn.LayerNorm):
    def __init__(self, hidden_size, eps=1e-5, params_dtype=None):
        super().__init__(hidden_size, eps, dtype=params_dtype)
