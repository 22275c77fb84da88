"""Which linear layers can run in FP8, and which do."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

from ._fp8_experts import is_named_router

ROUTER = "a router of experts"
ADAPTERS = "lora_*"
DEFAULT_SKIP = ("*embed*", "*lm_head*", "*classifier*", "*output*.weight", ADAPTERS)

# What activation checkpointing, FSDP1 and torch.compile insert into a layer's name.
_WRAPPERS = {"_checkpoint_wrapped_module", "_fsdp_wrapped_module", "_orig_mod"}
# Named rather than imported: only one of the two backends need be installed.
_FP8_CLASSES = {("torchao", "Float8Linear"), ("transformer_engine", "Linear")}


def is_fp8(layer: Any) -> bool:
    bases = type(layer).__mro__
    return any((base.__module__.partition(".")[0], base.__name__) in _FP8_CLASSES for base in bases)


def linear_layers(model: Any) -> Iterator[tuple[str, Any]]:
    """Every linear layer, converted or not, under the name that the model's author gave it."""
    import torch

    for name, layer in model.named_modules():
        if isinstance(layer, torch.nn.Linear) or is_fp8(layer):
            yield ".".join(_parts(name)), layer


def matches(pattern: str, name: str) -> bool:
    """Whether the dotted parts of `pattern`, each a glob, occur in a row in `<name>.weight`.

    Letter case does not count.
    """
    globs, parts = pattern.lower().split("."), [*_parts(name.lower()), "weight"]
    starts = range(len(parts) - len(globs) + 1)
    return any(all(map(fnmatchcase, parts[start:], globs)) for start in starts)


def shape_objection(layer: Any) -> str | None:
    """Why no FP8 kernel takes this layer's weight, if that is so."""
    if layer.in_features % 16 or layer.out_features % 16:
        return "a side not divisible by 16"
    return None


@dataclass(frozen=True)
class LayerFilter:
    """A `module_filter_func` for torchao that can say why it refuses a layer."""

    skip: tuple[str, ...] = DEFAULT_SKIP
    also_skip: tuple[str, ...] = ()
    # torchao shows a filter one layer at a time. Whoever has the whole model can name more routers.
    routers: frozenset[Any] = frozenset()

    @classmethod
    def from_options(cls, fp8_skip: Any, fp8_also_skip: Any) -> "LayerFilter":
        return cls(_names("fp8_skip", fp8_skip), _names("fp8_also_skip", fp8_also_skip))

    def patterns(self) -> dict[str, str]:
        """Each name to skip, with the option that lists it."""
        return dict.fromkeys(self.skip, "fp8_skip") | dict.fromkeys(self.also_skip, "fp8_also_skip")

    def with_routers(self, routers: set[Any]) -> "LayerFilter":
        return replace(self, routers=frozenset(routers))

    def __call__(self, layer: Any, name: str) -> bool:
        return self.objection(layer, name) is None

    def objection(self, layer: Any, name: str) -> str | None:
        import torch

        if not isinstance(layer, torch.nn.Linear):
            return "not a linear layer"
        if layer in self.routers or is_named_router(layer, name):
            return ROUTER
        for pattern, option in self.patterns().items():
            if matches(pattern, name):
                return f"{pattern!r} in {option}"
        if objection := shape_objection(layer):
            return objection
        if layer.weight.dim() != 2 or not layer.weight.is_floating_point():
            return "not a 2-D floating-point weight"
        # torchao puts a new module in the layer's place, with its weight and bias and no more.
        if not name:
            return "the whole model, which cannot be swapped in place"
        if type(layer) is not torch.nn.Linear:
            return f"a {type(layer).__name__}, whose own behaviour would be lost"
        if layer._forward_hooks or layer._forward_pre_hooks:
            return "hooks that would be lost"
        return None


def _names(option: str, value: Any) -> tuple[str, ...]:
    names = value.split(",") if isinstance(value, str) else value
    names = list(names) if isinstance(names, Iterable) else [names]
    if not all(isinstance(name, str) for name in names):
        raise ValueError(f"{option} is {value!r}; it must be a list of layer names")
    return tuple(filter(None, map(str.strip, names)))


def _parts(name: str) -> list[str]:
    return [part for part in name.split(".") if part not in _WRAPPERS]
