"""What each rank runs for test_fsdp2.py, on real Accelerate and the emulated NPU."""

import warnings
from unittest import mock

import accelerate
import torch
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module

import registry
from registry.patches.fsdp2 import NPUCastError, cast_to_fp32
from tests.support import scenarios


class TiedModel(nn.Module):
    """The first parameter is fp32, the rest are not, and the head shares the embedding."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.gain = nn.Parameter(torch.ones(16))
        self.embed = nn.Embedding(24, 16).bfloat16()
        self.hidden = nn.Linear(16, 16).half()
        self.frozen = nn.Linear(16, 16).bfloat16().requires_grad_(False)
        self.head = nn.Linear(16, 24, bias=False)
        self.head.weight = self.embed.weight

    @property
    def dtype(self):
        """The first parameter's, as in Transformers. Accelerate 1.6 reads it."""
        return self.gain.dtype

    def forward(self, tokens):
        states = self.hidden(self.embed(tokens) * self.gain).tanh()
        states = self.frozen(states.to(self.frozen.weight.dtype)).to(states.dtype)
        return nn.functional.cross_entropy(self.head(states), (tokens + 1) % 24)


def new_accelerator(**kwargs):
    plugin = accelerate.FullyShardedDataParallelPlugin(fsdp_version=2)
    return accelerate.Accelerator(fsdp_plugin=plugin, **kwargs)


def dtypes(model):
    return {name: str(p.dtype).removeprefix("torch.") for name, p in model.named_parameters()}


def fit(model, optimizer, tokens):
    losses = []
    for _ in range(5):
        loss = model(tokens)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.detach())
    return torch.stack(losses)


def train(device="cpu", **kwargs):
    accelerator = new_accelerator(**kwargs)
    model = TiedModel().to(device)
    model, optimizer = accelerator.prepare(model, torch.optim.AdamW(model.parameters(), lr=0.01))
    tokens = torch.arange(24).chunk(2)[accelerator.process_index].to(accelerator.device)
    return {
        "losses": accelerator.reduce(fit(model, optimizer, tokens), "mean").tolist(),
        "dtypes": dtypes(model),
        "devices": sorted({p.device.type for p in model.parameters()}),
        "tied": model.head.weight is model.embed.weight,
        "held": set(optimizer.param_groups[0]["params"]) == set(model.parameters()),
    }


def failure():
    try:
        train()
    except AssertionError as error:
        return str(error)


def plain_fp32():
    model = TiedModel().float()
    return fit(model, torch.optim.AdamW(model.parameters(), lr=0.01), torch.arange(24)).tolist()


def unpatched():
    return failure()


def patched():
    registry.apply(profile="npu-fsdp2")
    return train()


def from_the_card():
    registry.apply(profile="npu-fsdp2")
    return train("npu")


def trainable_only():
    registry.apply(profile="npu-fsdp2", options={"fsdp2_cast": "trainable"})
    return train()


def mixed_precision():
    registry.apply(profile="npu-fsdp2")
    return train(mixed_precision="bf16")


def reverted():
    registry.apply(profile="npu-fsdp2").revert()
    return failure()


def meta_through_the_function():
    registry.apply(profile="npu-fsdp2")
    with torch.device("meta"):
        model = TiedModel()
    accelerate.utils.fsdp2_prepare_model(new_accelerator(), model)
    return {"dtypes": dtypes(model), "meta": all(p.is_meta for p in model.parameters())}


def card_is_freed_first():
    model, seen = TiedModel().to("npu"), []

    def watch(name):
        def record():
            devices = {p.device.type for p in model.parameters()}
            seen.append([name, *devices, dtypes(model)["embed.weight"]])

        return mock.patch.object(torch.npu, name, record)

    with watch("synchronize"), watch("empty_cache"):
        cast_to_fp32(model)
    return seen


def nothing_to_cast():
    return cast_to_fp32(nn.Linear(2, 2).to("npu")).weight.device.type


def card_fails():
    model = TiedModel().to("npu")
    try:
        with mock.patch.object(torch.npu, "synchronize", side_effect=RuntimeError("device lost")):
            cast_to_fp32(model)
    except NPUCastError as error:
        return [str(error), sorted({p.device.type for p in model.parameters()})]


def already_sharded():
    model = nn.Sequential(fully_shard(nn.Linear(4, 4).bfloat16()), nn.Linear(4, 4).bfloat16())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        cast_to_fp32(model)
    return {"dtypes": dtypes(model), "warnings": [str(w.message) for w in caught]}


def tensor_parallel():
    mesh = torch.distributed.init_device_mesh("npu", (2,))
    layer = parallelize_module(nn.Linear(4, 4).bfloat16(), mesh, ColwiseParallel())
    weight = layer.weight
    cast_to_fp32(layer)
    return {
        "same": layer.weight is weight
        and isinstance(weight, nn.Parameter)
        and weight.requires_grad,
        "local": [str(weight.to_local().dtype), weight.to_local().device.type],
    }


if __name__ == "__main__":
    scenarios.serve(
        plain_fp32,
        unpatched,
        patched,
        from_the_card,
        trainable_only,
        mixed_precision,
        reverted,
        meta_through_the_function,
        card_is_freed_first,
        nothing_to_cast,
        card_fails,
        already_sharded,
        tensor_parallel,
    )
