"""npu_fusion_attention, in every layout, with the sparse modes 0 to 4, dropout and sinks.

The limits are those of Ascend's reference, and of attention/flash_attention_score in CANN's
ops-transformer. Each layout is taken apart into sequences of the shape (heads, length, size).
"""

from itertools import pairwise

import torch

from tests.support.bed import card
from tests.support.bed.fused import attention_masks, limits

SINKS = (8, 5)  # the first CANN that has them


def forward(
    query, key, value, head_num, input_layout, atten_mask, scale, keep_prob, pre_tockens,
    next_tockens, actual_seq_qlen, actual_seq_kvlen, sparse_mode, sink, results,
):  # fmt: skip
    output, softmax_max, _, _, seed, offset, *_ = results
    layout = Layout(input_layout, query, head_num, actual_seq_qlen, actual_seq_kvlen)
    masking = attention_masks.Masking(atten_mask, sparse_mode, pre_tockens, next_tockens)
    sequences = _attend(layout, masking, query, key, value, scale, sink, keep_prob, seed, offset)

    def statistic(parts):
        """The card repeats each number eight times, and stores one sequence after another."""
        numbers = torch.cat([part.flatten() for part in parts])
        return numbers.repeat_interleave(8).view(softmax_max.shape)

    return (
        layout.join([sequence.output() for sequence in sequences]).reshape(output.shape),
        statistic(sequence.highest for sequence in sequences),
        statistic(sequence.total for sequence in sequences),
        *[None] * len(results[3:]),
    )


def backward(
    query, key, value, dy, head_num, input_layout, atten_mask, scale_value, keep_prob, pre_tockens,
    next_tockens, seed, offset, actual_seq_qlen, actual_seq_kvlen, sparse_mode, sink,
):  # fmt: skip
    limits.require_floats(query, dy)
    layout = Layout(input_layout, query, head_num, actual_seq_qlen, actual_seq_kvlen)
    masking = attention_masks.Masking(atten_mask, sparse_mode, pre_tockens, next_tockens)
    sequences = _attend(
        layout, masking, query, key, value, scale_value, sink, keep_prob, seed, offset
    )
    upstream = layout.split(dy, head_num, layout.query_ends)
    gradients = map(Sequence.gradients, sequences, upstream)
    grad_query, grad_key, grad_value, grad_sink = zip(*gradients, strict=True)
    return (
        layout.join(grad_query),
        layout.join(grad_key),
        layout.join(grad_value),
        None,
        None if sink is None else sum(grad_sink),
    )


def _attend(layout, masking, query, key, value, scale, sink, keep_prob, seed, offset):
    limits.require_a2()
    limits.require_floats(query, key, value)
    limits.require_values(query)
    if sink is not None:
        _check_sink(sink, layout.heads)
    key_heads = layout.heads_of(key)
    queries = layout.split(query, layout.heads, layout.query_ends)
    keys = layout.split(key, key_heads, layout.key_ends)
    values = layout.split(value, key_heads, layout.key_ends)
    card.require(len(queries) == len(keys) == len(values), "the operands have one batch")

    dropout = torch.Generator()
    if keep_prob < 1:
        dropout.manual_seed(hash((int(seed), int(offset))))
    all_hidden = masking.hidden(queries, keys, packed=layout.name == "TND")
    sequences = []
    for q, k, v, hidden in zip(queries, keys, values, all_hidden, strict=True):
        _check_sizes(q, k, v)
        kept = torch.rand(len(q), *hidden.shape[-2:], generator=dropout) < keep_prob
        sequences.append(Sequence(q, k, v, hidden, scale, sink, kept / keep_prob))
    return sequences


def _check_sink(sink, heads):
    card.require(card.has_cann(SINKS), "a sink runs on CANN 8.5 or later")
    card.require(card.family() != "950", "there is no sink, which torch_npu drops on a 950")
    card.require(sink.dtype == torch.float32, "the sink is fp32")
    card.require(sink.shape == (heads,), "the sink has one value for each head")


def _check_sizes(q, k, v):
    card.require(q.shape[-1] <= 768, "the head size is at most 768")
    card.require(q.shape[-1] == k.shape[-1] >= v.shape[-1], "keys are as wide as queries")
    card.require(k.shape[:2] == v.shape[:2], "each key has a value")
    card.require(len(q) % len(k) == 0, "the query heads are a multiple of the key heads")


class Layout:
    """The order of an operand's axes: batch (B), heads (N), sequence (S) and a head's size (D).

    H is all heads side by side, and T is all sequences end to end.
    """

    def __init__(self, name, query, heads, query_ends, key_ends):
        self.name = name.upper()
        self.heads = heads
        self.query_ends, self.key_ends = query_ends, key_ends
        card.require(query.dim() == len(self.name), f"{self.name} has {len(self.name)} dimensions")
        self.size = query.shape[-1] // heads if "H" in self.name else query.shape[-1]
        card.require(self.heads_of(query) == heads, "head_num is the number of query heads")

    def heads_of(self, tensor):
        if "H" in self.name:
            return tensor.shape[-1] // self.size
        return tensor.shape[self.name.index("N")]

    def split(self, tensor, heads, ends):
        tensor = tensor.float()
        if self.name == "TND":
            bounds = [0, *map(int, ends)]
            card.require(bounds == sorted(bounds), "the lengths are running sums")
            card.require(bounds[-1] == len(tensor), "the sequences hold every token")
            return [tensor[start:end].transpose(0, 1) for start, end in pairwise(bounds)]
        if "H" in self.name:
            tensor = tensor.unflatten(-1, (heads, -1))
        return list(torch.einsum(f"{self.name.replace('H', 'ND')}->BNSD", tensor))

    def join(self, sequences):
        if self.name == "TND":
            return torch.cat(sequences, dim=1).transpose(0, 1)
        tensor = torch.einsum(f"BNSD->{self.name.replace('H', 'ND')}", torch.stack(sequences))
        return tensor.flatten(-2) if "H" in self.name else tensor


class Sequence:
    """The attention of one sequence. A query that may see no key gets zeros."""

    def __init__(self, q, k, v, hidden, scale, sink, dropout):
        self.sharing = len(q) // len(k)  # the query heads that one key head serves
        self.q = q
        self.k = k.repeat_interleave(self.sharing, dim=0)
        self.v = v.repeat_interleave(self.sharing, dim=0)
        self.scale, self.dropout = scale, dropout

        # A sink is one more key, which takes its share of the softmax and has no value.
        if sink is None:
            sink = torch.full((len(q),), -torch.inf)
        scores = (q @ self.k.mT * scale).masked_fill(hidden, -torch.inf)
        scores = torch.cat((scores, sink[:, None, None].expand(-1, q.shape[1], 1)), dim=-1)
        self.highest = scores.amax(-1, keepdim=True).clamp(min=torch.finfo(torch.float32).min)
        powers = (scores - self.highest).exp()
        self.total = powers.sum(-1, keepdim=True)
        shares = powers / self.total.clamp(min=1)
        self.weights, self.sink_weight = shares[..., :-1], shares[..., -1:]

    def output(self):
        return (self.weights * self.dropout) @ self.v

    def gradients(self, grad):
        """Of the queries, the keys, the values and the sink."""
        grad_weights = grad @ self.v.mT * self.dropout
        expected = (grad_weights * self.weights).sum(-1, keepdim=True)
        grad_scores = self.weights * (grad_weights - expected) * self.scale
        return (
            grad_scores @ self.k,
            self._by_key_head(grad_scores.mT @ self.q),
            self._by_key_head((self.weights * self.dropout).mT @ grad),
            -(self.sink_weight * expected).sum((1, 2)),
        )

    def _by_key_head(self, gradient):
        return gradient.unflatten(0, (-1, self.sharing)).sum(1)
