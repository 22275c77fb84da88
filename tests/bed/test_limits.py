"""What each chip refuses. The limits look at shapes and dtypes only, so the CPU can ask them."""

from functools import partial

import pytest
import torch

from tests.support.bed import card
from tests.support.bed.fused import attention, experts, float8, norm, rotary, swiglu

A2, A3, FIRST, INFERENCE = "Ascend910B3", "Ascend910_9391", "Ascend910B", "Ascend310P3"
BF16 = torch.bfloat16


def ones(*shape, dtype=torch.float32):
    return torch.ones(shape, dtype=dtype)


def normalise(shape, gamma, dtype=torch.float32, gamma_dtype=None):
    x, gamma = ones(*shape, dtype=dtype), ones(*gamma, dtype=gamma_dtype or dtype)
    _, rstd = norm.forward(x, gamma, 1e-6)
    norm.backward(x, x, gamma, rstd)


def rotate(shape, angles, mode="half"):
    x, cos = ones(*shape, dtype=BF16), ones(*angles, shape[-1], dtype=BF16)
    if card.is_before_a2():
        x = x.half()
    rotary.forward(x, cos, cos, mode)
    rotary.backward(x, x, cos, cos, mode)


def multiply(x, weight, counts, group_type=0, dtype=torch.int64):
    experts.grouped_matmul([x], [weight], torch.tensor(counts, dtype=dtype), 2, group_type, 1)


def attend(size=8, key_heads=2, mask=None, mode=0, after=2**31, sink=None):
    q, k = ones(1, 4, 3, size), ones(1, key_heads, 3, size)
    attention.backward(
        *(q, k, k, q, 4, "BNSD", mask, 1.0, 1.0, 2**31, after, 0, 0, None, None, mode, sink)
    )


def scaled_mm():
    float8.scaled_mm(ones(2, 2), ones(2, 2), ones(1), ones(1), None)


@pytest.fixture
def pose(monkeypatch):
    def pose(chip=A2, cann="9.1.0"):
        monkeypatch.setenv(card.CHIP_VARIABLE, chip)
        monkeypatch.setenv(card.CANN_VARIABLE, cann)

    return pose


# By the rule that is broken: a function, arguments that it refuses, and near ones that it takes.
ON_ATLAS = {
    "2 to 8 dimensions": (normalise, [(8,), (8,)], [(1, 8), (8,)]),
    "last dimensions of x": (normalise, [(2, 8), (1,)], [(2, 8), (2, 8)]),
    "not empty": (normalise, [(0, 8), (8,)], [(1, 8), (8,)]),
    "one dtype": (
        normalise,
        [(2, 8), (8,), torch.float32, BF16],
        [(2, 8), (8,), BF16, torch.float32],
    ),
    "fp16, bf16 or fp32": (swiglu.forward, [ones(2).double(), -1], [ones(2), -1]),
    "dim is even": (swiglu.forward, [ones(2, 3), -1], [ones(2, 3), 0]),
    "below 896": (rotate, [(1, 1, 2, 896), (1, 1, 2)], [(1, 1, 2, 894), (1, 1, 2)]),
    "half mode has": (rotate, [(1000, 2, 1, 2), (1, 2, 1)], [(999, 2, 1, 2), (1, 2, 1)]),
    r"layout for \[2, 3, 4": (rotate, [(2, 3, 4, 32), (1, 3, 4)], [(2, 3, 4, 32), (2, 3, 4)]),
    "8 times the length": (rotate, [(3, 11, 4, 32), (1, 1, 4)], [(2, 16, 4, 32), (1, 1, 4)]),
    "multiple of 32 bytes": (
        rotate,
        [(2, 2, 336, 72), (1, 1, 336)],
        [(2, 2, 337, 72), (1, 1, 337)],
    ),
    "smaller than the length": (rotate, [(4, 2, 4, 32), (4, 1, 4)], [(3, 2, 4, 32), (3, 1, 4)]),
    "interleave mode has": (
        partial(rotate, mode="interleave"),
        [(2, 3, 4, 8), (2, 1, 4)],
        [(2, 3, 4, 8), (1, 1, 4)],
    ),
    "at most 512 experts": (
        experts.permute,
        [ones(1, 2), ones(1, 513).int()],
        [ones(1, 2), ones(1, 512).int()],
    ),
    "index is int32": (
        experts.unpermute,
        [ones(2, 2), torch.arange(2), None],
        [ones(2, 2), torch.arange(2).int(), None],
    ),
    "hold every row": (
        multiply,
        [ones(3, 4), ones(2, 4, 4), [1, 1]],
        [ones(3, 4), ones(2, 4, 4), [1, 2]],
    ),
    "x is not transposed": (
        multiply,
        [ones(4, 3).T, ones(2, 4, 4), [1, 2]],
        [ones(3, 4), ones(2, 4, 4).mT, [1, 2]],
    ),
    "x is a transposed view": (
        multiply,
        [ones(4, 3), ones(3, 4), [1, 2], 2],
        [ones(3, 4).T, ones(3, 4), [1, 2], 2],
    ),
    "group_list is int64": (
        partial(multiply, ones(3, 4), ones(2, 4, 4), [1, 2], 0),
        [torch.int32],
        [torch.int64],
    ),
    "at most 768": (attend, [769], [768]),
    "multiple of the key heads": (attend, [8, 3], [8, 1]),
    "upper triangle": (
        attend,
        [8, 2, ones(3, 3).triu(1).bool(), 3],
        [8, 2, ones(2048, 2048).triu(1).bool(), 3],
    ),
    "one of the shapes": (attend, [8, 2, ones(1, 1, 1, 3).bool()], [8, 2, ones(1, 1, 3, 3).bool()]),
    "outside the window": (
        attend,
        [8, 2, ones(3, 3).triu(2).bool(), 0, 0],
        [8, 2, ones(3, 3).triu(2).bool(), 0, 1],
    ),
    "sink is fp32": (lambda dtype: attend(sink=ones(4, dtype=dtype)), [BF16], [torch.float32]),
}


@pytest.mark.parametrize("chip", [A2, A3])
@pytest.mark.parametrize("rule", ON_ATLAS)
def test_atlas_a2_and_a3_refuse_just_beyond_each_limit(pose, chip, rule):
    pose(chip)
    function, refused, taken = ON_ATLAS[rule]
    function(*taken)
    with pytest.raises(card.Refused, match=rule):
        function(*refused)


OLD_CANN = (A2, "8.2.RC1")
BETWEEN_CARDS = {
    "a bf16 norm": (partial(normalise, (2, 64), (64,), BF16), [FIRST], [A2]),
    "a mixed norm": (partial(normalise, (2, 64), (64,), torch.half, torch.float32), [FIRST], [A2]),
    "a narrow norm": (partial(normalise, (2, 8), (8,)), [FIRST], [INFERENCE]),
    "swiglu": (partial(swiglu.forward, ones(2), -1), [FIRST], [INFERENCE]),
    "a head of 64": (partial(rotate, (1, 1, 2, 64), (1, 1, 2)), [FIRST], [INFERENCE]),
    "a head of 256": (partial(rotate, (1, 1, 2, 256), (1, 1, 2)), [INFERENCE], [A2]),
    "many short rows": (partial(rotate, (16, 32, 4, 32), (1, 1, 4)), [A3], ["Ascend950PR"]),
    "a rotary of 3 dimensions": (partial(rotate, (4, 2, 32), (4, 1)), OLD_CANN, [A2]),
    "attention": (attend, [INFERENCE], OLD_CANN),
    "a sink": (partial(attend, sink=ones(4)), [A2, "8.3.RC1"], [A2, "8.5.0"]),
    "a sink on a 950": (partial(attend, sink=ones(4)), ["Ascend950PR"], [A3]),
    "the experts' weight gradient": (
        partial(multiply, ones(3, 4).T, ones(3, 4), [1, 2], 2),
        OLD_CANN,
        [A2, "8.3.RC1"],
    ),
    "_scaled_mm": (scaled_mm, ["Ascend950DT"], ["Ascend950PR"]),
}


@pytest.mark.parametrize("name", BETWEEN_CARDS)
def test_one_card_refuses_what_another_takes(pose, name):
    call, refuses, takes = BETWEEN_CARDS[name]
    pose(*takes)
    call()
    pose(*refuses)
    with pytest.raises(card.Refused, match=refuses[0]):
        call()
