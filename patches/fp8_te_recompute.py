"""Under gradient checkpointing, recompute in FP8 what Transformer Engine first computed in FP8.

The FP8 autocast surrounds the model's forward pass, and has ended when the backward pass
recomputes a block. Only Transformer Engine's own `checkpoint` brings it back, with the scaling
factors of the first pass.
"""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from ._fp8_layers import is_fp8, linear_layers
from .fp8_check import FP8Error

# Where torch's CheckpointWrapper and a Transformers block keep their checkpoint function.
_CHECKPOINT_ATTRIBUTES = ("checkpoint_fn", "_gradient_checkpointing_func")
# The keywords of torch's checkpoint that Transformer Engine's has. It hands others to the block.
_CHECKPOINT_SETTINGS = ("use_reentrant", "context_fn", "determinism_check", "debug")


def recompute_in_fp8(original: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `apply_fp8_autowrap`: swap the checkpoint functions within reach, and stop others."""

    @wraps(original)
    def apply_fp8_autowrap(model: Any, *args: Any, **kwargs: Any) -> Any:
        model = original(model, *args, **kwargs)
        model.register_forward_pre_hook(_swap_checkpoint_functions)
        for name, layer in linear_layers(model):
            if is_fp8(layer):
                layer.register_forward_pre_hook(_RecomputeGuard(name))
        return model

    return apply_fp8_autowrap


def _swap_checkpoint_functions(model: Any, inputs: Any) -> None:
    """Runs before each forward pass, since checkpointing can be turned on after `prepare`."""
    from torch.utils.checkpoint import checkpoint as torch_checkpoint
    from transformer_engine.pytorch import checkpoint

    if not model.training:
        return
    for module in model.modules():
        for name in _CHECKPOINT_ATTRIBUTES:
            function = vars(module).get(name)
            if getattr(function, "func", function) is torch_checkpoint:
                given = getattr(function, "keywords", {})
                settings = {k: given[k] for k in _CHECKPOINT_SETTINGS if given.get(k) is not None}
                setattr(module, name, partial(checkpoint, **settings))


class _RecomputeGuard:
    """A layer's hook, which stops a backward pass that would recompute the layer outside FP8."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.trained_in_fp8 = False

    def __call__(self, layer: Any, inputs: Any) -> None:
        import torch
        from transformer_engine.pytorch.distributed import in_fp8_activation_recompute_phase
        from transformer_engine.pytorch.fp8 import FP8GlobalStateManager

        if not layer.training:
            return
        # The `checkpoint` of earlier releases recomputes in FP8 without entering the autocast.
        in_fp8 = FP8GlobalStateManager.is_fp8_enabled() or in_fp8_activation_recompute_phase()
        in_backward_pass = torch._C._current_graph_task_id() != -1
        if not in_backward_pass:
            self.trained_in_fp8 = in_fp8
        elif self.trained_in_fp8 and not in_fp8:
            raise FP8Error(
                f"FP8: {self.name} ran in FP8 and is now recomputed outside it, so its gradients "
                "would not match the forward pass. The model has gradient checkpointing of its "
                "own, such as a call of torch.utils.checkpoint. Make that call "
                "transformer_engine.pytorch.checkpoint, turn it off, or use fp8-torchao."
            )
