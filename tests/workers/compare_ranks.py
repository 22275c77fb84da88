"""What each of two ranks runs for test_compare_ranks.py: real FSDP2 and Megatron, on the CPU."""

import json
import sys
from pathlib import Path
from unittest import mock

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Shard, distribute_tensor
from torch.utils.checkpoint import checkpoint

import registry
from registry._tools.audit.comparison import Comparison


def both_ways(owner, name, work):
    """Whether `work` ends as it does unwatched once a function is compared with itself, and how."""
    trials, function = [], getattr(owner, name)
    comparison = Comparison(function, function, {}, trials.append)
    with mock.patch.object(owner, name, lambda *args, **kwargs: comparison(*args, **kwargs)):
        found = work()
    return found == work(), sorted({trial[:2] for trial in trials}, key=str)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(512, 512), nn.Linear(512, 512)

    def forward(self, x):
        return self.down(self.up(x).tanh())


def fsdp2(shards_inside):
    torch.manual_seed(0)
    mesh = init_device_mesh("cpu", (2,))
    model = nn.Sequential(Block(), Block())
    for block in model:
        if shards_inside:
            fully_shard(block.up, mesh=mesh)
        fully_shard(block, mesh=mesh)
    fully_shard(model, mesh=mesh)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(2):
        x = torch.randn(4, 512) + dist.get_rank()
        checkpoint(model, x, use_reentrant=False).square().mean().backward()
        optimizer.step()
    return [weight.to_local().sum().item() for weight in model.parameters()]


class Functions:
    @staticmethod
    def summed(x):
        dist.all_reduce(x)

    @staticmethod
    def sharded(x, gathers):
        return x.full_tensor() if gathers else x * 2


def collectives():
    """The ranks would sample different calls, as their shapes differ."""
    x = torch.ones(1)
    for step in range(6):
        Functions.summed(x.view([1] * (1 + step * dist.get_rank())))
    return x.item()


def dtensors():
    x = distribute_tensor(torch.ones(4, 4), init_device_mesh("cpu", (2,)), [Shard(0)])
    Functions.sharded(x.requires_grad_(), False)
    return Functions.sharded(x, True).sum().item()


def megatron():
    from megatron.core import ModelParallelConfig
    from megatron.core.tensor_parallel import ColumnParallelLinear

    torch.manual_seed(0)
    config = ModelParallelConfig(use_cpu_initialization=True, gradient_accumulation_fusion=True)
    layer = ColumnParallelLinear(6, 10, config=config, init_method=nn.init.normal_)
    layer.weight.main_grad = torch.ones(10, 6)
    layer.weight.grad_added_to_main_grad = False  # as Megatron's DistributedDataParallel sets it
    with mock.patch("torch.cuda.current_device", lambda: "cpu"):
        layer(torch.randn(5, 3, 6, requires_grad=True))[0].sum().backward()
    return layer.weight.main_grad.tolist()


def main(folder):
    registry.apply("megatron-portable")
    from megatron.core import parallel_state
    from megatron.core.tensor_parallel import layers

    dist.init_process_group("gloo")
    parallel_state.initialize_model_parallel()
    linear = layers.LinearWithGradAccumulationAndAsyncCommunication
    seen = {
        "fsdp2": both_ways(Block, "forward", lambda: fsdp2(False)),
        "fsdp2 inside": both_ways(Block, "forward", lambda: fsdp2(True)),
        "collectives": both_ways(Functions, "summed", collectives),
        "dtensors": both_ways(Functions, "sharded", dtensors),
        "megatron forward": both_ways(layers.ColumnParallelLinear, "forward", megatron),
        "megatron backward": both_ways(linear, "backward", megatron),
    }
    Path(folder, f"{dist.get_rank()}.json").write_text(json.dumps(seen))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1])
