"""What each rank runs for test_fsdp2.py, on real Accelerate and an NPU."""

import gc
import io
import re
import warnings
from contextlib import redirect_stderr, suppress
from pathlib import Path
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


class Adapted(nn.Module):
    """A frozen bf16 base with an adapter in the same FSDP unit, as LoRA has it."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.base = nn.Embedding(24, 24).bfloat16().requires_grad_(False)
        self.adapter = nn.Sequential(nn.Linear(24, 4), nn.Linear(4, 24)).bfloat16()

    @property
    def dtype(self):
        return self.base.weight.dtype

    def forward(self, tokens):
        states = self.base(tokens).to(self.adapter[0].weight.dtype)
        return nn.functional.cross_entropy(states + self.adapter(states), (tokens + 1) % 24)


def new_accelerator(mixed_precision=None, **settings):
    plugin = accelerate.FullyShardedDataParallelPlugin(fsdp_version=2, **settings)
    return accelerate.Accelerator(fsdp_plugin=plugin, mixed_precision=mixed_precision)


def prepare(accelerator, model):
    return accelerator.prepare(model, torch.optim.AdamW(model.parameters(), lr=0.01))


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


def train(model, **settings):
    accelerator = new_accelerator(**settings)
    with redirect_stderr(io.StringIO()) as stderr:
        model, optimizer = prepare(accelerator, model)
    tokens = torch.arange(24).chunk(2)[accelerator.process_index].to(accelerator.device)
    losses = accelerator.reduce(fit(model, optimizer, tokens), "sum") / 2
    return {
        "losses": losses.tolist(),
        "dtypes": dtypes(model),
        "placed": all(p.device.type == accelerator.device.type for p in model.parameters()),
        "unsharded": [name for name, p in model.named_parameters() if type(p) is nn.Parameter],
        "held": set(optimizer.param_groups[0]["params"]) == set(model.parameters()),
        "said": re.findall("FSDP2: .*", stderr.getvalue()),
    }


def train_tied(device="cpu", **settings):
    model = TiedModel().to(device)
    return train(model, **settings) | {"tied": model.head.weight is model.embed.weight}


def failure():
    try:
        train_tied()
    except AssertionError as error:
        return str(error)


def on_one_cpu(model):
    return fit(model, torch.optim.AdamW(model.parameters(), lr=0.01), torch.arange(24)).tolist()


def plain_fp32():
    return on_one_cpu(TiedModel().float())


def adapted_in_plain_fp32():
    return on_one_cpu(Adapted().float())


def unpatched():
    return failure()


def patched():
    registry.apply(profile="npu-fsdp2")
    return train_tied()


def from_the_card():
    registry.apply(profile="npu-fsdp2")
    return train_tied("npu")


def trainable_only():
    registry.apply(profile="npu-fsdp2", options={"fsdp2_cast": "trainable"})
    return train_tied()


def mixed_precision():
    registry.apply(profile="npu-fsdp2")
    return train_tied(mixed_precision="bf16")


def adapter_only():
    registry.apply(profile="npu-fsdp2", options={"fsdp2_cast": "trainable"})
    return train(Adapted())


def adapter_only_under_mixed_precision():
    registry.apply(profile="npu-fsdp2", options={"fsdp2_cast": "trainable"})
    return train(Adapted(), mixed_precision="bf16")


def adapter_only_without_the_profile():
    try:
        train(cast_to_fp32(Adapted(), "trainable"))
    except AssertionError as error:
        return str(error)


def ignored_by_list():
    registry.apply(profile="npu-fsdp2")
    model = TiedModel().to("npu")
    return train(model, ignored_modules=[model.frozen])


def ignored_by_generator():
    registry.apply(profile="npu-fsdp2")
    model = TiedModel().to("npu")
    return train(model, ignored_modules=(module for module in [model.frozen]))


def ignored_by_name():
    registry.apply(profile="npu-fsdp2")
    return train(TiedModel().to("npu"), ignored_modules="frozen")


def loaded_on_the_first_rank():
    registry.apply(profile="npu-fsdp2")
    model = Adapted()
    if torch.distributed.get_rank():
        for parameter in model.parameters():
            parameter.data.fill_(torch.nan)
    return train(model, cpu_ram_efficient_loading=True)


def peak_until_the_broadcast():
    """This process's peak memory in MiB, with 256 MiB of weights that it has never touched.

    It ends where the weights would arrive, as the test bed's memory is the host's too.
    """

    class Arrived(Exception):
        pass

    accelerator = new_accelerator(cpu_ram_efficient_loading=True)
    with torch.device("meta"):
        layers = [nn.Linear(4096, 4096, bias=False).bfloat16() for _ in range(8)]
    model = nn.Sequential(*layers).to_empty(device="cpu")
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    broadcast = "accelerate.utils.fsdp_utils.fsdp2_load_full_state_dict"
    with mock.patch(broadcast, side_effect=Arrived), suppress(Arrived):
        prepare(accelerator, model)
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def peaks():
    unpatched = peak_until_the_broadcast()
    registry.apply(profile="npu-fsdp2")
    return unpatched, peak_until_the_broadcast()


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
    gc.collect()
    others = torch.npu.memory_allocated()
    model, seen = TiedModel().to("npu"), []
    seen.append(["before", torch.npu.memory_allocated() - others])

    def watch(name):
        def record():
            seen.append(
                [name, torch.npu.memory_allocated() - others, dtypes(model)["embed.weight"]]
            )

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
        adapted_in_plain_fp32,
        unpatched,
        patched,
        from_the_card,
        trainable_only,
        mixed_precision,
        adapter_only,
        adapter_only_under_mixed_precision,
        adapter_only_without_the_profile,
        ignored_by_list,
        ignored_by_generator,
        ignored_by_name,
        loaded_on_the_first_rank,
        peaks,
        reverted,
        meta_through_the_function,
        card_is_freed_first,
        nothing_to_cast,
        card_fails,
        already_sharded,
        tensor_parallel,
    )
