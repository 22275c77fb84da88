"""The `step` of an optimizer's parameter groups: ints for Megatron, tensors for MindSpeed."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

from registry import PatchError


class OptimizerStateError(PatchError):
    """An optimizer cannot be saved, or a state cannot be loaded into it. It has not changed."""


class _Group(NamedTuple):
    values: dict[str, Any]
    owner: Any

    @property
    def step(self) -> Any:
        return self.values.get("step")

    @property
    def counts(self) -> bool:
        """Whether training advances this step. Any other is left over from the last load."""
        params = self.values["params"]
        if not params or is_hybrid(self.owner):
            return False
        return "step" not in getattr(self.owner, "state", {}).get(params[0], ())


def is_hybrid(optimizer: Any) -> bool:
    """True of Megatron's HybridDeviceOptimizer, which splits the work between card and host."""
    return bool(getattr(optimizer, "sub_optimizers", None))


def walk(
    optimizer: Any, path: str = "optimizer", above: tuple[Any, ...] = ()
) -> Iterator[tuple[str, Any]]:
    """The optimizers that hold parameter groups, each with the expression that reaches it.

    A reference back to an optimizer `above` is not followed.
    """
    above = (*above, optimizer)

    def leads_back(other: Any) -> bool:
        return any(other is outer for outer in above)

    # A chain comes first and alone: with several children, reading its `optimizer` raises.
    if hasattr(optimizer, "chained_optimizers"):
        for index, child in enumerate(optimizer.chained_optimizers):
            where = f"{path}.chained_optimizers[{index}]"
            if leads_back(child):  # Megatron's own methods would never return
                raise OptimizerStateError(f"{where} contains itself. Take it out of that chain.")
            yield from walk(child, where, above)
    elif (inner := getattr(optimizer, "optimizer", None)) is not None and not leads_back(inner):
        yield from walk(inner, f"{path}.optimizer", above)
    else:
        yield path, optimizer
    for index, child in enumerate(getattr(optimizer, "sub_optimizers", ())):
        if not leads_back(child):
            yield from walk(child, f"{path}.sub_optimizers[{index}]", above)


def _groups(optimizer: Any) -> dict[str, _Group]:
    """All parameter groups, by the expression that reaches each."""
    return {
        f"{path}.param_groups[{index}]": _Group(values, owner)
        for path, owner in walk(optimizer)
        for index, values in enumerate(getattr(owner, "param_groups", ()))
    }


def common_step(steps: Iterable[tuple[str, Any]]) -> int | None:
    """The one value of `(where, step)` pairs, or None if there are none."""
    places: dict[int, str] = {}
    for where, step in steps:
        if isinstance(step, torch.Tensor) and step.numel() != 1:
            shape = tuple(step.shape)
            raise OptimizerStateError(f"The step of {where} is not a scalar: its shape is {shape}.")
        value = step.item() if isinstance(step, torch.Tensor) else step
        if not float(value).is_integer():
            raise OptimizerStateError(f"The step of {where} is not a whole number: {value}.")
        places.setdefault(int(value), where)
    if len(places) > 1:
        found = ", ".join(f"{step} in {where}" for step, where in places.items())
        raise OptimizerStateError(
            f"The optimizer steps disagree: {found}. A checkpoint holds one step for all groups."
        )
    return next(iter(places), None)


def _is_scalar(step: Any) -> bool:
    return not isinstance(step, torch.Tensor) or step.numel() == 1


@contextmanager
def integer_steps(optimizer: Any) -> Iterator[None]:
    """Make the steps ints, and put the same objects back afterwards."""
    groups = _groups(optimizer)
    steps = {path: group.step for path, group in groups.items() if group.step is not None}
    common = common_step((path, step) for path, step in steps.items() if groups[path].counts)
    integers = {path: int(step) for path, step in steps.items() if _is_scalar(step)}
    if common is not None:
        # Megatron saves and compares a hybrid's groups, but only its sub-optimizers count steps.
        integers |= {path: common for path, group in groups.items() if is_hybrid(group.owner)}
    try:
        for path, step in integers.items():
            groups[path].values["step"] = step
        yield
    finally:
        # By position: with `is_loading`, Megatron reloads the optimizer, which makes new groups.
        for path, group in _groups(optimizer).items():
            if path in steps:
                group.values["step"] = steps[path]
            elif path in integers or group.step is None:  # Megatron 0.14 writes None for no step
                group.values.pop("step", None)


def restore_steps(optimizer: Any) -> None:
    """After a load, keep each step where and as training does: an int64 tensor on the device.

    MindSpeed's AdamW adds to the step in place, in empty groups too, so none may be shared.
    """
    for _, owner in walk(optimizer):
        if is_hybrid(owner):
            hand_step_down(owner)
    for group in _groups(optimizer).values():
        if group.step is not None and _is_scalar(group.step):
            nearest_first = (group.values, *group.owner.param_groups)
            params = (param for values in nearest_first for param in values["params"])
            device = getattr(next(params, None), "device", None)
            group.values["step"] = torch.tensor(int(group.step), dtype=torch.int64, device=device)


def hand_step_down(hybrid: Any) -> None:
    """Move a loaded step from a hybrid's own groups to the optimizers that count it.

    Left there, it would be copied over theirs before every update.
    """
    loaded = [group.pop("step") for group in hybrid.param_groups if "step" in group]
    if not loaded:
        return
    step = int(loaded[0])
    for child in hybrid.sub_optimizers:
        per_parameter = isinstance(child, torch.optim.Adam | torch.optim.AdamW)
        for group in child.param_groups:
            group.pop("step", None)
            if not per_parameter:
                group["step"] = step
        # Megatron gives every parameter a step, and `dp_reshardable` then resets it to 1.
        for state in child.state.values():
            stale = state.pop("step", None)
            if per_parameter and stale is not None:
                state["step"] = torch.full_like(stale, step)
