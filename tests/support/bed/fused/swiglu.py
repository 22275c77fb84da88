"""npu_swiglu. The limits are those of Ascend's reference, and of activation/swi_glu in ops-nn."""

import torch

from tests.support.bed import card
from tests.support.bed.fused import limits


def forward(x, dim):
    _check(x, dim)
    gate, up = x.float().chunk(2, dim)
    return gate * gate.sigmoid() * up


def backward(grad_output, x, dim):
    _check(x, dim)
    limits.require_floats(x, grad_output)
    gate, up = x.float().chunk(2, dim)
    sigmoid = gate.sigmoid()
    slope = sigmoid + gate * sigmoid * (1 - sigmoid)
    return torch.cat((grad_output * up * slope, grad_output * gate * sigmoid), dim)


def _check(x, dim):
    card.require(card.family() != "910", "the operator runs on a later chip")
    limits.require_floats(x)
    limits.require_values(x)
    card.require(1 <= x.dim() <= 8, "x has 1 to 8 dimensions")
    card.require(x.shape[dim] % 2 == 0, "the size of dim is even")
    card.require(x.is_contiguous(), "x is contiguous")
