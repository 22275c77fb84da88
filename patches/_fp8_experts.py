"""Find the routers and the experts of a mixture-of-experts model.

A router's output is ranked to choose each token's experts. FP8's rounding changes that ranking, and
with it what the model computes, so a router stays in high precision.
"""

from typing import Any


def is_named_router(layer: Any, name: str) -> bool:
    """Whether a linear layer has a router's name: `router`, `router.layer`, `gate`, `gate.wg`."""
    parts = name.lower().split(".")
    if any("router" in part for part in parts):
        return True
    # Some dense blocks, and some experts, have a `gate` where Llama has its `gate_proj`.
    narrows = layer.out_features < layer.in_features
    return "gate" in parts[-2:] and narrows and not _is_in_an_expert(parts)


def find_routers(model: Any) -> set[Any]:
    """The linear layers with a router's name, or with one output for each expert beside them."""
    routers = {layer for name, layer in _linear_layers(model) if is_named_router(layer, name)}
    for block, experts in _blocks_with_experts(model):
        count = _count(experts)
        for name, layer in _linear_layers(block):
            if layer.out_features == count and not _is_in_an_expert(name.lower().split(".")):
                routers.add(layer)
    return routers


def find_experts(model: Any) -> set[Any]:
    """The modules that hold routed experts, each of which sees only some of a batch's tokens."""
    return {experts for _, experts in _blocks_with_experts(model)}


def _blocks_with_experts(model: Any) -> list[tuple[Any, Any]]:
    found = []
    for block in model.modules():
        for name, child in block.named_children():
            if name.lower().endswith("experts") and "shared" not in name.lower():
                found.append((block, child))
    return found


def _count(experts: Any) -> int | None:
    """Experts are a list or a dict of modules, or share weights whose first axis counts them."""
    if hasattr(experts, "__len__"):
        return len(experts)
    for weight in experts.parameters():
        if weight.dim() == 3:
            return int(weight.shape[0])
    return None


def _is_in_an_expert(parts: list[str]) -> bool:
    return any("expert" in part or "shared" in part for part in parts[:-1])


def _linear_layers(model: Any) -> list[tuple[str, Any]]:
    """Those of either backend too, whose classes need not derive from `nn.Linear`."""
    found = []
    for name, layer in model.named_modules():
        sizes = getattr(layer, "in_features", None), getattr(layer, "out_features", None)
        if all(isinstance(size, int) for size in sizes):
            found.append((name, layer))
    return found
