"""Say what an FP8 conversion did to a model, and stop one that would not train."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from functools import wraps
from typing import Any, NamedTuple

from registry import PatchError

from ._fp8_experts import find_experts, find_routers
from ._fp8_layers import (
    ADAPTERS,
    DEFAULT_SKIP,
    ROUTER,
    LayerFilter,
    is_fp8,
    linear_layers,
    matches,
    shape_objection,
)
from ._messages import announce, warn

# `prepare` calls `prepare_model` itself, and has the last word.
_inside_prepare = ContextVar("inside_prepare", default=False)


class FP8Error(PatchError):
    """FP8 training is set up in a way that cannot run, or would leave weights untrained."""


class Conversion(NamedTuple):
    """The linear layers of a model, by name. Its `str` is the summary line."""

    model: str
    converted: tuple[str, ...]
    skipped: dict[str, str]  # name -> why

    def __str__(self) -> str:
        total = len(self.converted) + len(self.skipped)
        line = f"FP8: converted {len(self.converted)} of {total} linear layers of {self.model}"
        for why in dict.fromkeys(self.skipped.values()):
            names = [name for name, reason in self.skipped.items() if reason == why]
            line += f"; left {_some(names)}: {why}"
        return line


def check_conversion(model: Any, *optimizers: Any, recipe: Any = None) -> Conversion:
    """Log what was converted, warn if nothing was, and raise FP8Error for a lost weight.

    `recipe`, the handler that the model was converted with, makes the reasons more exact.
    """
    _check_optimizers([model], optimizers)
    return _report(model, recipe, "not converted")


def check_after_prepare(original: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `Accelerator.prepare`."""

    @wraps(original)
    def prepare(self: Any, *args: Any, **kwargs: Any) -> Any:
        import torch

        models = [arg for arg in args if isinstance(arg, torch.nn.Module)]
        if models and not self.fp8_enabled:
            raise FP8Error(
                "This Accelerator has no FP8 recipe. Apply the FP8 profile before the Accelerator "
                "or the Trainer is built."
            )
        tied = [_tied_layers(model) for model in models]
        token = _inside_prepare.set(True)
        try:
            prepared = original(self, *args, **kwargs)
        finally:
            _inside_prepare.reset(token)

        has_optimizer = any(isinstance(arg, torch.optim.Optimizer) for arg in args)
        for model, names in zip(models, tied, strict=True):
            _check_ties(model, names)
        if models or has_optimizer:
            _check_optimizers(self._models, self._optimizers)
        for model in models:
            _report(model, _recipe(self), _why_else(self))
        if has_optimizer and not models and not any(map(_converted, self._models)):
            warn(
                "FP8: prepare() got an optimizer, but has converted no model so far. Trainer does "
                "this with a model that is wrapped or sharded already, as under DataParallel, and "
                "then does not train in FP8."
            )
        return prepared

    return prepare


def check_after_prepare_model(original: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `Accelerator.prepare_model`, which converts nothing when it is called directly."""

    @wraps(original)
    def prepare_model(
        self: Any, model: Any, device_placement: bool | None = None, evaluation_mode: bool = False
    ) -> Any:
        prepared = original(self, model, device_placement, evaluation_mode)
        if not evaluation_mode and not _inside_prepare.get():
            _report(model, None, "prepare_model() does not convert; use prepare()")
        return prepared

    return prepare_model


def _recipe(accelerator: Any) -> Any:
    return accelerator.ao_recipe_handler or accelerator.te_recipe_handler


def _why_else(accelerator: Any) -> str:
    if accelerator.fp8_backend == "AO":
        return "the recipe's filter"
    return "Accelerate passed over it, as it does after a sibling with an unfit shape"


def _report(model: Any, recipe: Any, why_else: str) -> Conversion:
    layers = dict(linear_layers(model))
    routers = find_routers(model)
    chooser = getattr(recipe, "module_filter_func", None)
    objection: Callable[[Any, str], str | None]
    if isinstance(chooser, LayerFilter):
        objection = chooser.with_routers(routers).objection
        _warn_of_unused_patterns(chooser, model)
    else:
        objection = _evident_objections(model, routers)
    skipped = {}
    for name, layer in layers.items():
        if not is_fp8(layer):
            skipped[name] = objection(layer, name) or why_else
    conversion = Conversion(type(model).__name__, tuple(_converted(model)), skipped)

    if rounded := [name for name in conversion.converted if layers[name] in routers]:
        warn(
            f"FP8: the recipe converted the router {_some(rounded)}. Its rounding sends tokens to "
            "other experts: leave it out of the conversion."
        )
    if not conversion.converted:
        warn(f"{conversion}. It will not train in FP8.")
    else:
        announce("registry.fp8", str(conversion))
    return conversion


def _warn_of_unused_patterns(chooser: LayerFilter, model: Any) -> None:
    names = [name for name, _ in linear_layers(model)]
    for pattern, option in chooser.patterns().items():
        if pattern not in DEFAULT_SKIP and not any(matches(pattern, name) for name in names):
            warn(f"FP8: {pattern!r} in {option} matches no linear layer of {type(model).__name__}")


def _evident_objections(model: Any, routers: set[Any]) -> Callable[[Any, str], str | None]:
    """Why a layer was left, as far as that shows without the filter that chose."""
    in_experts = {layer for experts in find_experts(model) for layer in experts.modules()}

    def objection(layer: Any, name: str) -> str | None:
        if layer in routers:
            return ROUTER
        if matches(ADAPTERS, name):
            return "an adapter"
        if layer in in_experts:
            return "in a routed expert"
        return shape_objection(layer)

    return objection


def _converted(model: Any) -> dict[str, Any]:
    return {name: layer.weight for name, layer in linear_layers(model) if is_fp8(layer)}


def _check_optimizers(models: Sequence[Any], optimizers: Iterable[Any]) -> None:
    from torch.distributed.tensor import DTensor

    held = {p for optimizer in optimizers for g in optimizer.param_groups for p in g["params"]}
    # An optimizer may leave a weight out on purpose. One that lost it holds its predecessor, a
    # tensor of that shape which is in no model. FSDP2's shards only look so after a forward pass.
    strays = held.difference(*(model.parameters() for model in models))
    shapes = {stray.shape for stray in strays if not isinstance(stray, DTensor)}
    lost = [
        name
        for model in models
        for name, weight in _converted(model).items()
        if weight.requires_grad and weight not in held and weight.shape in shapes
    ]
    if lost:
        raise FP8Error(
            f"FP8: the optimizer no longer holds the weight of {_some(lost)}, which would never "
            "change. Conversion replaces weights when float8 all-gather is on: turn it off outside "
            "FSDP2, or build the optimizer after the model is prepared."
        )


def _uses(model: Any) -> Counter[Any]:
    return Counter(parameter for _, parameter in model.named_parameters(remove_duplicate=False))


def _tied_layers(model: Any) -> set[str]:
    uses = _uses(model)
    weights = {name: layer.weight for name, layer in linear_layers(model)}
    return {name for name, weight in weights.items() if weight.requires_grad and uses[weight] > 1}


def _check_ties(model: Any, tied: set[str]) -> None:
    uses = _uses(model)
    if untied := [name for name, w in _converted(model).items() if name in tied and uses[w] == 1]:
        raise FP8Error(
            f"FP8: conversion untied the weight of {_some(untied)}, and the optimizer holds only "
            "one of the copies. Untie it in the model, or use fp8-torchao with it in fp8_also_skip."
        )


def _some(names: Sequence[str]) -> str:
    first = names[0] or "the model"
    return f"{first} and {len(names) - 1} more" if len(names) > 1 else first
