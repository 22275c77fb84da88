"""A mixture of experts, without a loop on the host.

A token has one row for each expert that it chose. The rows are sorted by expert, each expert
multiplies its own run of them, and each token gets the weighted sum of its rows.
"""

from functools import wraps
from typing import Any

import torch

from registry import passed_on

from .card import lacks_experts
from .layers import Function
from .operators import obstacle, operator, refuse_second_derivative, switch_off

_WAY_OUT = switch_off("npu-experts")
_unpermute = operator("npu_moe_token_unpermute", _WAY_OUT)


def fuse_experts(original: Function) -> Function:
    """For Transformers' `grouped_mm_experts_forward`. Early layers lack some of its flags."""

    @wraps(original)
    def forward(self: Any, hidden_states: Any, top_k_index: Any, top_k_weights: Any) -> Any:
        has_gate = getattr(self, "has_gate", True)
        up_name = "gate_up_proj" if has_gate else "up_proj"
        up, down = getattr(self, up_name), self.down_proj  # with LoRA, each read computes a sum
        reason = obstacle(hidden_states, top_k_weights, up, down)
        if reason := reason or _obstacle(self, hidden_states, top_k_index, up, down):
            return passed_on(original, reason)(self, hidden_states, top_k_index, top_k_weights)

        import torch_npu

        tokens = hidden_states.to(up.dtype)
        rows, row_of_choice = torch_npu.npu_moe_token_permute(tokens, top_k_index)
        experts = self.num_experts
        counts = torch.histc(top_k_index, bins=experts, min=0, max=experts).long()
        is_idle = (counts == 0).view(-1, 1, 1)
        has_norm = getattr(self, "has_post_expert_norm", False)
        if self.has_bias or has_norm:
            # The card sorts floats faster than integers.
            expert_of_row = top_k_index.flatten().float().sort().values.long()

        rows = _project(rows, up, counts, is_idle, self.is_transposed)
        if self.has_bias:
            rows = rows + getattr(self, f"{up_name}_bias")[expert_of_row]
        rows = self._apply_gate(rows) if has_gate else self.act_fn(rows)
        rows = _project(rows.to(down.dtype), down, counts, is_idle, self.is_transposed)
        if self.has_bias:
            rows = rows + self.down_proj_bias[expert_of_row]
        if has_norm:
            rows = self._apply_post_expert_norm(rows, expert_of_row)

        # With fp32 weights beside half rows, older releases of the operator get the gradient wrong.
        result = _weighted_sums(rows, row_of_choice, top_k_weights.to(rows.dtype))
        return result.to(hidden_states.dtype)

    return forward


def _obstacle(
    layer: Any, tokens: torch.Tensor, ids: torch.Tensor, up: torch.Tensor, down: torch.Tensor
) -> str | None:
    # Expert parallelism gives other ranks' choices an id beyond the last. Releases without the flag
    # only mark the layer as one that is split in some way.
    is_split = getattr(layer, "_is_expert_parallel", None)
    if is_split is None:
        is_split = hasattr(layer, "_hf_tp_plan")
    if is_split or up.shape[0] != layer.num_experts:
        return "the experts are split over ranks, as with expert parallelism"
    if tokens.dim() != 2 or ids.dim() != 2 or ids.dtype not in (torch.int64, torch.int32):
        return "the tokens and their experts' ids are not a matrix each"
    if not 2 <= layer.num_experts <= 1024 or ids.shape[1] > 512:
        return "the operators take 2 to 1,024 experts, and at most 512 for a token"
    if ids.numel() >= 2**24 - 1 or max(*up.shape, *down.shape) >= 2**16:
        return "the operators take fewer than 16,777,215 choices, and sizes below 65,536"
    return lacks_experts()


def _weighted_sums(rows: Any, row_of_choice: Any, weights: Any) -> Any:
    if not torch.compiler.is_compiling():
        return _unpermute(rows, row_of_choice, weights)
    # The operator hands `rows` to its backward pass as a second result, which it declares to be a
    # new tensor. A compiler that believes it may reuse the memory of `rows` too early.
    choices = rows.index_select(0, row_of_choice).view(*weights.shape, -1)
    return (choices * weights.unsqueeze(-1)).sum(dim=1)


class _GroupedLinear(torch.autograd.Function):  # type: ignore[misc]
    """Each expert's rows times its weight. Ascend's grouped matmul has no gradient of its own.

    The weight is (experts, out, in), or (experts, in, out) if it `is_transposed`.
    """

    @staticmethod
    def forward(
        ctx: Any, rows: Any, weight: Any, counts: Any, is_idle: Any, is_transposed: bool
    ) -> Any:
        needs_rows, needs_weight = ctx.needs_input_grad[:2]
        # Each gradient needs only the other operand.
        ctx.save_for_backward(
            rows if needs_weight else None, weight if needs_rows else None, counts, is_idle
        )
        ctx.is_transposed = is_transposed
        return _multiply(rows, weight if is_transposed else weight.mT, counts)

    @staticmethod
    def backward(ctx: Any, grad: Any) -> Any:
        refuse_second_derivative("npu_grouped_matmul", _WAY_OUT)
        rows, weight, counts, is_idle = ctx.saved_tensors
        grad = grad.contiguous()
        grad_rows = grad_weight = None
        if weight is not None:
            grad_rows = _multiply(grad, weight.mT if ctx.is_transposed else weight, counts)
        if rows is not None:
            # In the weight's own layout, so that autograd need not copy it.
            left, right = (rows, grad) if ctx.is_transposed else (grad, rows)
            grad_weight = _multiply(left.mT, right, counts, group_type=2, split_item=3)
            # Nobody documents what the card leaves there for an expert without rows.
            grad_weight.masked_fill_(is_idle, 0)
        return grad_rows, grad_weight, None, None, None


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _project(rows: Any, weight: Any, counts: Any, is_idle: Any, is_transposed: bool) -> Any:
    return _GroupedLinear.apply(rows.contiguous(), weight, counts, is_idle, is_transposed)


def _multiply(left: Any, right: Any, counts: Any, group_type: int = 0, split_item: int = 2) -> Any:
    """`counts` splits the rows of `left`, or with `group_type` 2 the axis that is summed over."""
    import torch_npu

    (product,) = torch_npu.npu_grouped_matmul(
        [left],
        [right],
        group_list=counts,
        group_list_type=1,  # counts, and not running sums
        group_type=group_type,
        split_item=split_item,
    )
    return product
