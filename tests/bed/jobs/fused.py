"""The fused operators on an Atlas A2, through Ascend's kernels and autograd formulas.

Each is held against plain torch on the CPU, whose gradients come from autograd.
"""

from functools import partial
from itertools import accumulate

import torch_npu  # before torch, as some scripts have it

# isort: split
import pytest
import torch
import torch.nn.functional as F
from checks import assert_agrees, random, serve

from tests.support.launches import Launches

TRIANGLE = torch.ones(2048, 2048, dtype=torch.bool).triu(1)


def test_rms_norm():
    def fused(x, gamma):
        return torch_npu.npu_rms_norm(x, gamma, 0.1)[0]

    def plain(x, gamma):
        return F.rms_norm(x.float(), gamma.shape, gamma.float(), 0.1).to(x.dtype)

    assert_agrees(fused, plain, random(2, 3, 8), random(8))
    assert_agrees(fused, plain, random(2, 3, 8), random(3, 8))
    assert_agrees(fused, plain, random(2, 8).bfloat16(), random(8), tolerance=0.02)


def test_results_have_ascends_layout():
    transposed = random(3, 2, 8).npu().transpose(0, 1)
    assert torch_npu.npu_rms_norm(transposed, random(8).npu())[0].is_contiguous()


def test_rotary_in_both_modes():
    quarter_turn = torch.tensor([[0.0, 1.0], [-1.0, 0.0]])
    turns = {
        "half": torch.kron(quarter_turn, torch.eye(8)),
        "interleave": torch.kron(torch.eye(8), quarter_turn),
    }
    for mode, turn in turns.items():
        assert_agrees(
            partial(torch_npu.npu_rotary_mul, rotary_mode=mode),
            lambda x, cos, sin, turn=turn: x * cos + x @ turn * sin,
            *(random(2, 3, 5, 16), random(1, 1, 5, 16), random(1, 1, 5, 16)),
        )


def test_swiglu():
    assert_agrees(torch_npu.npu_swiglu, lambda x: F.silu(x[:, :4]) * x[:, 4:], random(3, 8))


def test_permute_and_unpermute():
    ids = torch.tensor([[2, 0], [0, 1], [2, 1]])
    rows, index = torch_npu.npu_moe_token_permute(torch.arange(3.0)[:, None].npu(), ids.npu())
    assert rows.flatten().tolist() == [0, 1, 1, 2, 0, 2]
    assert (index.dtype, index.tolist()) == (torch.int32, [4, 0, 1, 2, 5, 3])

    def fused(tokens, ids, probs=None):
        rows, index = torch_npu.npu_moe_token_permute(tokens, ids)
        experts = ids.flatten().sort().values[:, None]
        return torch_npu.npu_moe_token_unpermute((rows + experts).sin(), index, probs)

    def plain(tokens, ids, probs=None):
        slots = (tokens[:, None] + ids[..., None]).sin()
        return slots.flatten(0, 1) if probs is None else (slots * probs[..., None]).sum(1)

    assert_agrees(fused, plain, random(3, 4), ids, random(3, 2))
    assert_agrees(fused, plain, random(3, 4), ids)


def test_grouped_matmul_and_its_weight_gradient():
    x, weight, grad = random(5, 4), random(3, 6, 4).mT, random(5, 6)
    expected = torch.cat((x[:2] @ weight[0], x[2:] @ weight[2]))
    for kind, groups in ((1, [2, 0, 3]), (0, [2, 2, 5])):
        multiply = partial(
            torch_npu.npu_grouped_matmul,
            group_list=torch.tensor(groups).npu(),
            group_list_type=kind,
        )
        (product,) = multiply([x.npu()], [weight.npu()], split_item=2, group_type=0)
        torch.testing.assert_close(product.cpu(), expected)

        (gradient,) = multiply([x.npu().T], [grad.npu()], split_item=3, group_type=2)
        torch.testing.assert_close(gradient[0].cpu(), x[:2].T @ grad[:2])
        torch.testing.assert_close(gradient[2].cpu(), x[2:].T @ grad[2:])
        assert gradient[1].isnan().all()


def attention(q, k, v, sink=None, shown=None):
    """Of the layout BNSD, with two query heads to a key head."""
    k, v = k.repeat_interleave(2, 1), v.repeat_interleave(2, 1)
    scores = q @ k.mT * 0.3
    if shown is not None:
        scores = scores.masked_fill(~shown, -torch.inf)
    if sink is None:
        return scores.softmax(-1) @ v
    sinks = sink.view(1, -1, 1, 1).expand(*scores.shape[:3], 1)
    return torch.cat((scores, sinks), -1).softmax(-1)[..., :-1] @ v


def fused_attention(q, k, v, sink=None, layout="BNSD", mask=None, **settings):
    mask = None if mask is None else mask.npu()
    return torch_npu.npu_fusion_attention(
        q, k, v, 4, layout, atten_mask=mask, scale=0.3, sink=sink, **settings
    )[0]


def operands():
    return random(2, 4, 3, 8), random(2, 2, 5, 8), random(2, 2, 5, 4)


def test_attention_in_each_layout():
    layouts = {
        "BSND": lambda x: x.transpose(1, 2),
        "BSH": lambda x: x.transpose(1, 2).flatten(2),
        "SBH": lambda x: x.permute(2, 0, 1, 3).flatten(2),
    }
    for name, arrange in layouts.items():
        assert_agrees(
            lambda *qkv, n=name, a=arrange: fused_attention(*map(a, qkv), layout=n),
            lambda *qkv, a=arrange: a(attention(*qkv)),
            *operands(),
        )


def test_attention_in_each_sparse_mode_with_and_without_a_sink():
    everything = torch.ones(3, 5, dtype=torch.bool)
    padded = torch.stack((everything, everything.triu(2)))[:, None]
    window = {"sparse_mode": 4, "pre_tockens": 1, "next_tockens": 0}
    for settings, shown in (
        ({"mask": ~padded}, padded),
        ({"mask": ~everything.tril(), "next_tockens": 0}, everything.tril()),
        ({"mask": ~padded, "sparse_mode": 1}, padded),
        ({"mask": TRIANGLE, "sparse_mode": 2}, everything.tril()),
        ({"mask": TRIANGLE, "sparse_mode": 3}, everything.tril(2)),
        ({"mask": TRIANGLE, **window}, everything.tril(2).triu(1)),
        (window, everything),  # without a mask, the mode is ignored
    ):
        fused, plain = partial(fused_attention, **settings), partial(attention, shown=shown)
        assert_agrees(fused, plain, *operands())
        assert_agrees(fused, plain, *operands(), random(4))


def test_attention_of_packed_sequences():
    lengths = [2, 0, 4]
    ends = list(accumulate(lengths))
    settings = {"actual_seq_qlen": ends, "actual_seq_kvlen": ends, "sparse_mode": 3}
    shown = torch.block_diag(*(torch.ones(n, n).tril() for n in lengths)).bool()

    def plain(q, k, v, sink):
        q, k, v = (x.transpose(0, 1)[None] for x in (q, k, v))
        return attention(q, k, v, sink, shown)[0].transpose(0, 1)

    fused = partial(fused_attention, layout="TND", mask=TRIANGLE, **settings)
    assert_agrees(fused, plain, random(6, 4, 8), random(6, 2, 8), random(6, 2, 8), random(4))


def test_attention_drops_the_same_weights_in_both_passes():
    """With the identity as its values, the result is the weights."""
    q, k = random(1, 4, 8, 8).npu(), random(1, 4, 8, 8).npu()
    v = torch.eye(8).repeat(1, 4, 1, 1).npu().requires_grad_()
    weights = fused_attention(q, k, v, keep_prob=0.5)
    weights.backward(v.detach())
    torch.testing.assert_close(v.grad.cpu(), weights.mT.cpu())
    kept = weights != 0
    assert 0.3 < kept.float().mean() < 0.7
    torch.testing.assert_close(weights.cpu(), (fused_attention(q, k, v) * kept * 2).cpu())
    assert not weights.equal(fused_attention(q, k, v, keep_prob=0.5))


def test_sdpa_is_fused_unless_its_mask_is_a_bias():
    def sdpa(q, k, v, mask=None, **settings):
        return F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True, **settings)

    with Launches() as counts:
        assert_agrees(*[partial(sdpa, is_causal=True)] * 2, *operands())
        assert_agrees(sdpa, sdpa, *operands(), torch.ones(3, 5, dtype=torch.bool).tril(1))
        assert_agrees(sdpa, sdpa, *operands(), random(3, 5))
    assert sum(counts[name] for name in counts if "fusion_attention" in name) == 4


def test_ascends_own_checks_come_first():
    with pytest.raises(RuntimeError, match="input_layout should be"):
        fused_attention(*(x.npu() for x in operands()), layout="DNSB")


def test_a_refusal_names_the_operator_the_chip_and_the_rule():
    message = "npu_swiglu: the Ascend910B3 with CANN 9.1.0 requires that x is contiguous"
    with pytest.raises(RuntimeError, match=message):
        torch_npu.npu_swiglu(random(4, 4).npu().T)


def test_an_argument_without_arithmetic_fails():
    with pytest.raises(NotImplementedError, match="`pse`"):
        fused_attention(*(x.npu() for x in operands()), pse=random(2, 4, 3, 5).npu())


if __name__ == "__main__":
    serve(globals())
