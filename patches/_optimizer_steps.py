"""The `step` of an optimizer's parameter groups: ints for Megatron, tensors for MindSpeed."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

from registry._errors import PatchError


class OptimizerStateError(PatchError):
    """An optimizer cannot be saved, or a state cannot be loaded into it. It has not changed."""


class _Group(NamedTuple):
    values: dict[str, Any]
    owner: Any

    @property
    def counts(self) -> bool:
        """Whether training advances this step. Any other is left over from the last load."""
        params = self.values["params"]
        if not params or getattr(self.owner, "sub_optimizers", None):
            return False
        return "step" not in getattr(self.owner, "state", {}).get(params[0], ())


def _walk(optimizer: Any, path: str) -> Iterator[tuple[str, _Group]]:
    # A chain comes first and alone: with several children, reading its `optimizer` raises.
    if hasattr(optimizer, "chained_optimizers"):
        for index, child in enumerate(optimizer.chained_optimizers):
            yield from _walk(child, f"{path}.chained_optimizers[{index}]")
    elif getattr(optimizer, "optimizer", None) is not None:
        yield from _walk(optimizer.optimizer, f"{path}.optimizer")
    else:
        for index, values in enumerate(getattr(optimizer, "param_groups", ())):
            yield f"{path}.param_groups[{index}]", _Group(values, optimizer)
    for index, child in enumerate(getattr(optimizer, "sub_optimizers", ())):
        yield from _walk(child, f"{path}.sub_optimizers[{index}]")


def _stepped_groups(optimizer: Any) -> dict[str, _Group]:
    """The groups that have a step, by the expression that reaches each."""
    groups = _walk(optimizer, "optimizer")
    return {path: group for path, group in groups if group.values.get("step") is not None}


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
    """Make tensor steps ints, and put the same tensors back afterwards."""
    groups = _stepped_groups(optimizer)
    steps = {path: group.values["step"] for path, group in groups.items()}
    common_step((path, step) for path, step in steps.items() if groups[path].counts)
    tensors = {
        path: step
        for path, step in steps.items()
        if isinstance(step, torch.Tensor) and _is_scalar(step)
    }
    try:
        for path, step in tensors.items():
            groups[path].values["step"] = int(step)
        yield
    finally:
        # By position: with `is_loading`, Megatron reloads the optimizer, which makes new groups.
        for path, group in _walk(optimizer, "optimizer"):
            if path in tensors:
                group.values["step"] = tensors[path]


def make_tensor_steps(optimizer: Any) -> None:
    """Give each group an int64 step on its optimizer's device.

    MindSpeed's AdamW adds to the step in place, in empty groups too, so none may be shared.
    """
    for values, owner in _stepped_groups(optimizer).values():
        if _is_scalar(values["step"]):
            params = (param for group in (values, *owner.param_groups) for param in group["params"])
            device = getattr(next(params, None), "device", None)
            values["step"] = torch.tensor(int(values["step"]), dtype=torch.int64, device=device)
