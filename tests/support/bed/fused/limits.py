"""Limits that several fused operators share."""

import torch

from tests.support.bed import card


def require_floats(first, *others):
    if card.is_before_a2():
        card.require(first.dtype in (torch.float16, torch.float32), "the dtype is fp16 or fp32")
    floats = (torch.float16, torch.bfloat16, torch.float32)
    card.require(first.dtype in floats, "the dtype is fp16, bf16 or fp32")
    for other in others:
        card.require(other.dtype == first.dtype, "the operands have one dtype")


def require_values(x):
    card.require(x.numel() > 0, "the input is not empty")


def require_a2():
    card.require(not card.is_before_a2(), "the operator runs on Atlas A2 or later")
