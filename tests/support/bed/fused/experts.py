"""The operators of a mixture of experts: permute, grouped matmul and unpermute.

The limits are those of Ascend's reference, and of moe/ and gmm/ in CANN's ops-transformer. A slot
is one choice of one token, and slot i goes to the row `sorted_indices[i]`.
"""

import torch

from tests.support.bed import card
from tests.support.bed.fused import limits

# Ascend's release 7.2, which goes with this CANN, is the first that can train experts.
TRAINING = (8, 3)
SPLIT_ROWS, SPLIT_INNER_AXIS = 0, 2


def permute(tokens, indices):
    _check_rows(tokens)
    card.require(indices.dtype in (torch.int32, torch.int64), "the ids are int32 or int64")
    card.require(indices.dim() in (1, 2), "the ids have 1 or 2 dimensions")
    card.require(len(indices) == len(tokens), "each token has a row of ids")
    card.require((indices >= 0).all(), "no id is negative")
    choices = _choices(indices)
    _check_slots(indices.numel(), choices)
    slot_of_row = indices.flatten().argsort(stable=True)
    return tokens[slot_of_row // choices], slot_of_row.argsort()


def permute_backward(tokens, grad_permuted_tokens, indices, sorted_indices):
    return permute_backward_v2(grad_permuted_tokens, sorted_indices, _choices(indices))


def permute_backward_v2(grad_permuted_tokens, sorted_indices, num_topK):
    _require_training()
    return grad_permuted_tokens.float()[sorted_indices].unflatten(0, (-1, num_topK)).sum(1)


def unpermute(permuted_tokens, sorted_indices, probs):
    """The second result is the rows themselves, which torch_npu keeps for the backward pass."""
    _check_rows(permuted_tokens)
    card.require(sorted_indices.dtype == torch.int32, "the index is int32")
    card.require(sorted_indices.shape == permuted_tokens.shape[:1], "each row has one index")
    slots = permuted_tokens.float()[sorted_indices]
    if probs is None:
        return slots, None
    limits.require_floats(probs)
    card.require(probs.dim() == 2 and probs.numel() == len(slots), "probs is (tokens, choices)")
    _check_slots(len(slots), _choices(probs))
    return (slots.unflatten(0, probs.shape) * probs[..., None]).sum(1), None


def unpermute_backward(permuted_tokens, grad_unpermuted_tokens, sorted_indices, probs, results):
    _require_training()
    grad = grad_unpermuted_tokens.float()
    slot_of_row = sorted_indices.argsort()
    if probs is None:
        return grad[slot_of_row], torch.zeros(results[1].shape)
    grad_slots = (grad[:, None] * probs[..., None]).flatten(0, 1)
    slots = permuted_tokens[sorted_indices].unflatten(0, probs.shape)
    return grad_slots[slot_of_row], (slots * grad[:, None]).sum(-1)


def grouped_matmul(x, weight, group_list, split_item, group_type, group_list_type):
    is_one_product = len(x) == len(weight) == 1 and split_item in (2, 3)
    if not is_one_product or group_type not in (SPLIT_ROWS, SPLIT_INNER_AXIS):
        raise NotImplementedError("The test bed's grouped matmul takes one x and one weight.")
    (x,), (weight,) = x, weight
    limits.require_a2()
    limits.require_floats(x, weight)
    card.require(x.dim() == 2, "x has 2 dimensions")
    card.require(x.shape[1] == weight.shape[-2], "the inner sizes agree")
    card.require(max(_inner_size(x), _inner_size(weight)) < 65536, "inner axes are below 65,536")
    counts = _counts(group_list, group_list_type)
    if group_type == SPLIT_ROWS:
        return [_multiply_rows(x, weight, counts)]
    return [_weight_gradient(x, weight, counts)]


def _multiply_rows(x, weight, counts):
    card.require(not _is_transposed(x), "x is not transposed")
    card.require(weight.dim() == 3 and len(weight) == len(counts), "each group has a weight")
    card.require(sum(counts) == len(x), "the groups hold every row")
    groups = zip(x.float().split(counts), weight.float(), strict=True)
    return torch.cat([rows @ matrix for rows, matrix in groups])


def _weight_gradient(x, grad, counts):
    """Nobody documents what a card gives for a group without rows, so here that is NaN."""
    _require_training()
    card.require(_is_transposed(x), "x is a transposed view")
    card.require(grad.dim() == 2 and not _is_transposed(grad), "the weight is a plain matrix")
    card.require(sum(counts) == len(grad), "the groups hold every row")
    groups = zip(x.float().split(counts, dim=1), grad.float().split(counts), strict=True)
    products = torch.stack([columns @ rows for columns, rows in groups])
    products[torch.tensor(counts) == 0] = torch.nan
    return products


def _counts(group_list, kind):
    card.require(group_list is not None, "there is a group_list")
    card.require(group_list.dtype == torch.int64, "group_list is int64")
    card.require(group_list.dim() == 1, "group_list has 1 dimension")
    card.require(len(group_list) <= 1024, "there are at most 1,024 groups")
    card.require(kind in (0, 1), "group_list_type is 0 or 1")
    if kind == 1:
        card.require(len(group_list) >= 2, "a list of counts has at least 2")
        counts = group_list
    else:
        counts = group_list.diff(prepend=group_list.new_zeros(1))
    card.require((counts >= 0).all(), "no group has a negative size")
    return counts.tolist()


def _is_transposed(matrix):
    rows, columns = matrix.shape[-2:]
    return matrix.stride()[-2:] == (1, rows) and (rows, columns) != (1, 1)


def _inner_size(matrix):
    """The length of the axis whose values are neighbours in memory."""
    return matrix.shape[-2] if _is_transposed(matrix) else matrix.shape[-1]


def _choices(per_token):
    return per_token.shape[1] if per_token.dim() == 2 else 1


def _check_rows(rows):
    limits.require_a2()
    limits.require_floats(rows)
    card.require(rows.dim() == 2, "the tokens have 2 dimensions")


def _check_slots(slots, choices):
    card.require(choices <= 512, "a token has at most 512 experts")
    card.require(slots < 16_777_215, "there are fewer than 16,777,215 ids")


def _require_training():
    card.require(card.has_cann(TRAINING), "experts are trained on CANN 8.3 or later")
