"""torch's own operators and collectives, on two ranks of an Atlas A2."""

import os

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
import torch_npu
from checks import assert_agrees, random, serve

from tests.support.launches import Launches

RANK = int(os.environ["RANK"])


def test_it_is_ascends_package_and_poses_as_an_atlas_a2():
    assert torch_npu._C.__file__.endswith(".so")
    assert torch.npu.get_device_name() == "Ascend910B3"
    assert torch.npu.get_device_properties(0).vector_core_num == 48
    assert torch_npu.utils.get_cann_version() == "9.1.0"


def test_results_and_gradients_are_the_cpus():
    def through_complex_numbers(x, y):
        """Its backward pass multiplies by conjugate views, as that of Llama 4's rotary does."""
        product = torch.view_as_complex(x.view(4, 2, 2)) * torch.polar(y[:, :2].abs(), y[:, 2:])
        return torch.view_as_real(product.conj().reshape(8) * 2) + product.conj().imag.view(8, 1)

    for function in (
        lambda x, y: (x @ y.T).softmax(-1),
        lambda x, y: x[0] @ y + x @ y[0] + x[0] @ y[0],
        lambda x, y: x.expand(3, 4, 4) @ y,
        lambda x, y: F.linear(x[None], y, y[0]),
        lambda x, y: F.conv1d(x[None], y[:, None], groups=4),
        lambda x, y: (x % 2 + y.T)[x > 0].cumsum(0),
        lambda x, y: (x.bfloat16() * 2).float().topk(2).values + y[:, ::2],
        lambda x, y: torch.autograd.grad((x @ y).sin().sum(), x, create_graph=True)[0],
        through_complex_numbers,
    ):
        assert_agrees(function, function, random(4, 4), random(4, 4))


def test_an_out_argument_is_resized():
    out = torch.empty(0, device="npu")
    assert torch.add(torch.ones(3).npu(), 1, out=out).tolist() == out.tolist() == [2, 2, 2]


def test_histc_counts_integers_in_their_dtype():
    counts = torch.histc(torch.tensor([0, 2, 2, 3], dtype=torch.int32).npu(), 4, min=0, max=4)
    assert (counts.dtype, counts.tolist()) == (torch.int32, [1, 0, 2, 1])


def test_autocast_follows_ascends_rules():
    x = random(4, 4).npu()
    with torch.autocast("npu", torch.bfloat16):
        assert (x @ x).dtype == torch.bfloat16
    with torch.autocast("cpu", torch.bfloat16):
        assert (x @ x).dtype == torch.float32


def test_random_numbers_come_from_the_cards_generator():
    on_host, on_card = torch.get_rng_state(), torch.npu.get_rng_state()
    first, second = (F.dropout(torch.ones(64, device="npu")) for _ in range(2))
    assert not first.equal(second)
    torch.npu.set_rng_state(on_card)
    assert F.dropout(torch.ones(64, device="npu")).equal(first)
    assert torch.get_rng_state().equal(on_host)

    generator = torch.Generator("npu")
    draws = [torch.rand(8, device="npu", generator=generator.manual_seed(n)) for n in (1, 1, 2)]
    assert draws[0].equal(draws[1]) and not draws[0].equal(draws[2])


def test_a_result_is_on_the_card_of_its_operands():
    assert (torch.ones(2, device="npu:3") + 1).device == torch.device("npu:3")


def test_data_left_on_the_host_is_refused_unless_it_is_copied():
    copies = [torch.zeros(2).npu()]
    torch._foreach_copy_(copies, [torch.ones(2)])
    assert copies[0].tolist() == [1, 1]
    with pytest.raises(RuntimeError, match="found npu and cpu"):
        torch.ones(2).npu() + torch.ones(2)


def test_an_operator_without_arithmetic_fails():
    x = random(2, 64).npu()
    for call in (
        lambda: torch_npu.npu_gelu(x),
        lambda: torch_npu.npu_one_hot(x.long(), depth=2),  # launched in the older way
        lambda: torch.batch_norm_stats(x, 1e-5),  # torch's own, which the CPU lacks
        # It launches the same CANN operator as npu_fusion_attention does.
        lambda: torch.ops.npu.npu_fusion_attention_v2(x[None], x[None], x[None], 1, "BSH"),
    ):
        with pytest.raises(RuntimeError, match=r"no arithmetic|does not have this function"):
            call()


def test_nothing_is_cast_to_float8():
    x = random(2, 2).npu()
    stored = torch.ones(2, 2).to(torch.float8_e4m3fn).npu()
    for call in (lambda: x.to(torch.float8_e4m3fn), stored.float, lambda: stored.copy_(x)):
        with pytest.raises(RuntimeError, match="float8"):
            call()


def test_launches_are_counted_in_both_passes_and_views_are_not():
    x = random(4, 4).npu().requires_grad_()
    with Launches() as counts:
        torch.ones(2) + 1
        x.T.exp().backward(x)
    assert counts.pop("exp") == counts.pop("mul") == 1
    assert set(counts) <= {"copy_"}  # into the layout of x.grad


def test_hccl_carries_the_cards_tensors_and_no_others():
    torch.npu.set_device(RANK)
    dist.init_process_group("hccl")
    mine = torch.full((2,), RANK + 1.0, device="npu")
    gathered = torch.empty(4, device="npu")
    dist.all_gather_into_tensor(gathered, mine)
    assert gathered.tolist() == [1, 1, 2, 2]
    dist.reduce_scatter_tensor(mine, gathered)
    assert mine.tolist() == [2 * RANK + 2] * 2

    theirs = torch.empty_like(mine)
    for work in [dist.isend(mine, 1 - RANK), dist.irecv(theirs, 1 - RANK)]:
        work.wait()
    assert theirs.tolist() == [4 - 2 * RANK] * 2

    objects = [None, None]
    dist.all_gather_object(objects, RANK)
    assert objects == [0, 1]
    dist.barrier()
    with pytest.raises(RuntimeError, match="device type cpu"):
        dist.all_reduce(torch.ones(2))


if __name__ == "__main__":
    serve(globals())
