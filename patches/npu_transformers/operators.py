"""What every kernel does around one of Ascend's operators: ask for an `obstacle`, then launch it.

The card waits for this thousands of times in a step, so benchmarks/npu_kernels.py times it.
`torch_npu` is imported only once a tensor is on the card.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.autograd import forward_ad

from registry import PatchError

from .card import lacks_kernels

_PLAIN_TENSORS = (torch.Tensor, nn.Parameter)
_DTYPES = (torch.bfloat16, torch.float32, torch.float16)

_NOT_PLAIN = "an operand is no plain tensor, as with tensor parallelism or quantisation"
_OTHER_DTYPE = "an operand is not fp16, bf16 or fp32"


# The inputs that gradient checkpointing has just computed again: (input, its version, way out).
_recomputed: list[tuple[torch.Tensor, int, str]] = []


def obstacle(x: Any, *others: Any) -> str | None:
    """Why none of the operators can take this input and these further operands, if none can."""
    if type(x) not in _PLAIN_TENSORS or x.is_nested:
        return _NOT_PLAIN
    if reason := lacks_kernels(x.device):
        return reason
    if x.dtype not in _DTYPES:
        return _OTHER_DTYPE
    if x.numel() == 0:
        return "the input is empty"
    for other in others:
        if type(other) not in _PLAIN_TENSORS:
            return _NOT_PLAIN
        if other.dtype not in _DTYPES:
            return _OTHER_DTYPE
    # The operators' forward-mode derivatives are zeros, and torch.func asks for higher ones too.
    if forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active():
        return "the operator has no derivative for forward mode or torch.func"
    return None


def switch_off(patch: str) -> str:
    return f"Switch its patch off, as with registry.apply(..., disable=['{patch}'])."


def operator(name: str, way_out: str) -> Callable[..., Any]:
    """A function that gives the first result of `torch_npu.<name>`.

    `way_out` is a sentence for the user whose gradient the operator cannot give.
    """
    refusal = _refusal_of_wrong_gradients(name, way_out)

    @torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
    def launch_whole(*arguments: Any, **keywords: Any) -> Any:
        """torch.compile keeps this call whole, as the hook in it would break the graph."""
        import torch_npu

        result = getattr(torch_npu, name)(*arguments, **keywords)
        if type(result) is tuple:
            result = result[0]
        if node := result.grad_fn:
            node._register_hook_dict(refusal)
        return result

    def launch(*arguments: Any, **keywords: Any) -> Any:
        if torch.compiler.is_compiling():
            # The operators' results and gradients are contiguous, but torch_npu tells the compiler
            # that they have the strides of the operands. For contiguous operands, both are true.
            arguments = tuple(
                argument.contiguous() if isinstance(argument, torch.Tensor) else argument
                for argument in arguments
            )
        elif torch._C._current_graph_task_id() >= 0 and torch.is_grad_enabled():
            x = arguments[0]  # this forward pass runs inside a backward pass
            if x.requires_grad:
                _recomputed.append((x, x._version, way_out))
        return launch_whole(*arguments, **keywords)

    return launch


def refuse_second_derivative(name: str, way_out: str) -> None:
    """The gradient operators have no derivative, which autograd would take for zero."""
    if torch.is_grad_enabled():  # in a backward pass, that means `create_graph=True`
        raise PatchError(
            f"{name} has no second derivative, which create_graph=True asks for. {way_out}"
        )


def _refusal_of_wrong_gradients(name: str, way_out: str) -> torch.Tensor:
    """A tensor that holds the backward hook that refuses, so that each call's node can take it.

    Registering the hook anew for each call would cost more than all the guards.
    """

    def refuse(gradient: Any) -> None:
        refuse_second_derivative(name, way_out)
        _refuse_changed_inputs()

    holder = torch.empty(0, device="cpu", requires_grad=True)
    holder.register_hook(refuse)
    return holder


def _refuse_changed_inputs() -> None:
    """torch checks that a saved tensor is unchanged, except under non-reentrant checkpointing."""
    while _recomputed:
        x, version, way_out = _recomputed.pop()
        if x._version != version:
            _recomputed.clear()
            raise PatchError(
                "The input of a fused layer was changed in place, and its gradient needs it. "
                f"Write `x = x + y` for `x += y`, or do without the operator. {way_out}"
            )
