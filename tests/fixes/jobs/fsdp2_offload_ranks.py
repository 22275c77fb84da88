"""What each rank runs for test_fsdp2_offload.py, on real Accelerate and an NPU."""

import math

import torch
from accelerate import Accelerator, FullyShardedDataParallelPlugin
from accelerate.state import AcceleratorState
from torch import nn

import registry
from tests.support import scenarios
from tests.support.standins import raised


class Model(nn.Module):
    """In bf16. The head's one row leaves the second rank an empty shard."""

    def __init__(self, seed):
        super().__init__()
        torch.manual_seed(seed)
        self.layers = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 1)).bfloat16()

    def forward(self, inputs):
        return (self.layers(inputs) - 3).square().mean()


def train(offload, lean, max_norm=0.5, norm_type=2, disable=()):
    AcceleratorState._reset_state(reset_partial_state=True)
    registry.apply("npu-fsdp2", disable=disable)
    plugin = FullyShardedDataParallelPlugin(
        fsdp_version=2,
        cpu_offload=offload,
        cpu_ram_efficient_loading=lean,
        auto_wrap_policy="size_based_wrap",
        min_num_params=100,
    )
    accelerator = Accelerator(fsdp_plugin=plugin)
    rank = accelerator.process_index
    model = Model(seed=rank if lean else 0)  # with lean loading, only rank 0 has the real weights
    model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=0.1))
    seen = {"devices": sorted({p.device.type for p in model.parameters()}), "numbers": []}

    torch.manual_seed(rank)
    for inputs in torch.randn(3, 4, 8):
        loss = model(inputs.to(accelerator.device))
        accelerator.backward(loss)
        norm = accelerator.clip_grad_norm_(model.parameters(), max_norm, norm_type)
        optimizer.step()
        optimizer.zero_grad()
        seen["numbers"] += [loss.item(), norm.item()]
    return seen


def with_and_without_offload(**setting):
    return {"offloaded": train(True, **setting), "on the card": train(False, **setting)}


def lean_loading():
    return with_and_without_offload(lean=True)


def whole_loading():
    return with_and_without_offload(lean=False)


def another_norm():
    return with_and_without_offload(lean=False, norm_type=1)


def no_limit():
    """Trainer asks for the norm in this way, to log it."""
    return with_and_without_offload(lean=False, max_norm=math.inf)


def lean_loading_unpatched():
    return raised(train, offload=True, lean=True, disable=["fsdp2-cpu-offload"])


def whole_loading_unpatched():
    return raised(train, offload=True, lean=False, disable=["fsdp2-cpu-offload"])


if __name__ == "__main__":
    scenarios.serve(
        lean_loading,
        whole_loading,
        another_norm,
        no_limit,
        lean_loading_unpatched,
        whole_loading_unpatched,
    )
