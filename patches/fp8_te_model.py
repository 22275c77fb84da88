"""Mend how Accelerate converts a model for Transformer Engine, and how it then runs it."""

import re
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from ._fp8_layers import ADAPTERS, matches
from ._messages import warn
from .fp8_check import FP8Error

# Where torch's CheckpointWrapper and a Transformers block keep their checkpoint function.
_CHECKPOINT_ATTRIBUTES = ("checkpoint_fn", "_gradient_checkpointing_func")
# The keywords of torch's checkpoint that Transformer Engine's has. It hands others to the block.
_CHECKPOINT_SETTINGS = ("use_reentrant", "context_fn", "determinism_check", "debug")


def leave_adapters(original: Callable[..., None]) -> Callable[..., None]:
    """Wrap the recursive `convert_model`: adapters stay as they are, and frozen layers frozen."""

    @wraps(original)
    def convert_model(model: Any, *args: Any, **kwargs: Any) -> None:
        children = dict(model.named_children())
        adapters = {name: child for name, child in children.items() if matches(ADAPTERS, name)}
        frozen = [
            f"{name}.{own_name}"
            for name, child in children.items()
            for own_name, parameter in child.named_parameters(recurse=False)
            if not parameter.requires_grad
        ]
        model._modules.update(dict.fromkeys(adapters))  # named_children() passes over None
        try:
            original(model, *args, **kwargs)
        finally:
            model._modules.update(adapters)
        for name in frozen:
            model.get_parameter(name).requires_grad_(False)

    return convert_model


def recompute_in_fp8(original: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `apply_fp8_autowrap`, to checkpoint with Transformer Engine's function.

    That one recomputes under the first pass's autocast, and with its scaling factors.
    """

    @wraps(original)
    def apply_fp8_autowrap(model: Any, *args: Any, **kwargs: Any) -> Any:
        model = original(model, *args, **kwargs)
        model.register_forward_pre_hook(_CheckpointSwap())
        return model

    return apply_fp8_autowrap


class _CheckpointSwap:
    """Runs before each forward pass, since checkpointing can be turned on after `prepare`."""

    has_warned = False

    def __call__(self, model: Any, inputs: Any) -> None:
        for module in model.modules() if model.training else ():
            for name in _CHECKPOINT_ATTRIBUTES:
                if function := vars(module).get(name):
                    setattr(module, name, self.swap(function, module))

    def swap(self, function: Any, module: Any) -> Any:
        from torch.utils.checkpoint import checkpoint as torch_checkpoint
        from transformer_engine.pytorch import checkpoint

        plain, keywords = getattr(function, "func", function), getattr(function, "keywords", {})
        if plain is torch_checkpoint:
            settings = {k: keywords[k] for k in _CHECKPOINT_SETTINGS if keywords.get(k) is not None}
            return partial(checkpoint, **settings)
        if plain is not checkpoint and not self.has_warned:
            self.has_warned = True
            warn(
                f"FP8: {type(module).__name__} has a checkpoint function of its own. Unless that "
                "calls transformer_engine.pytorch.checkpoint, it recomputes outside the FP8 "
                "autocast, and the gradients do not match the forward pass."
            )
        return function


def explain_token_count(original: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `contextual_fp8_autocast`, to say what to do about a batch that FP8 cannot take."""

    @wraps(original)
    def contextual_fp8_autocast(*args: Any, **kwargs: Any) -> Any:
        autocast_forward = original(*args, **kwargs)

        @wraps(autocast_forward)
        def forward(*args: Any, **kwargs: Any) -> Any:
            try:
                return autocast_forward(*args, **kwargs)
            except (AssertionError, RuntimeError, ValueError) as error:  # differs by release
                if not (
                    refusal := re.search("FP8 execution requires|(MXFP8) requires", str(error))
                ):
                    raise
                # The forward pass takes a multiple of 8, but the weight gradient needs 16.
                multiple = 32 if refusal[1] else 16
                raise FP8Error(
                    "FP8: Transformer Engine refused a shape. The token count of each batch (rows "
                    f"times length) must be a multiple of {multiple}: give the data collator "
                    f"pad_to_multiple_of={multiple}, or use fp8-torchao, which pads by itself.\n"
                    f"Transformer Engine said: {error}"
                ) from error

        return forward

    return contextual_fp8_autocast
