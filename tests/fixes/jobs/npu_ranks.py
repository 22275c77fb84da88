"""What each of two NPU ranks runs for test_npu_training.py."""

import os
import sys
from functools import partial

import accelerate
import torch
from npu_steps import PROFILE, adapted, against_unpatched, model_of
from torch.distributed.tensor import Replicate, distribute_tensor, init_device_mesh

import registry
from registry._tools.audit import recorder
from tests.support import scenarios
from tests.support.tiny_models import TOKENS, step

KINDS = os.environ["KINDS"].split()


def train_sharded(kind):
    """What two steps change in each weight."""
    # Its state would keep the plugin of the last model.
    accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)
    plugin = accelerate.FullyShardedDataParallelPlugin(
        fsdp_version=2, auto_wrap_policy="transformer_based_wrap"
    )
    accelerator = accelerate.Accelerator(fsdp_plugin=plugin)
    model = model_of(kind, torch.bfloat16, "cpu")
    if kind == "dense":
        model = adapted(model)
    model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=0.1))
    before = {name: p.full_tensor() for name, p in model.named_parameters()}
    rank = accelerator.process_index
    for count in range(2):  # only the second rank meets a new shape
        tokens = TOKENS[rank, None, rank * count :].to(accelerator.device)
        model(input_ids=tokens, labels=tokens, use_cache=False).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return {name: p.full_tensor() - before[name] for name, p in model.named_parameters()}


def sharded_training():
    with registry.apply("npu-fsdp2"):
        both = [PROFILE, "npu-fsdp2"]
        return {kind: against_unpatched(partial(train_sharded, kind), both) for kind in KINDS}


def sharded_operands():
    from transformers.models.qwen3 import modeling_qwen3 as qwen3

    mesh = init_device_mesh("npu", (2,))
    spread = partial(distribute_tensor, device_mesh=mesh, placements=[Replicate()])

    def work():
        x = spread(torch.linspace(-1, 1, 48).view(1, 2, 3, 8).npu())
        norm = qwen3.Qwen3RMSNorm(8)
        norm.weight = torch.nn.Parameter(x[0, 0, 0])
        rotated, _ = qwen3.apply_rotary_pos_emb(x, x, x[:, 0], x[:, 1])
        return {"norm": norm(x).to_local(), "rotary": rotated.to_local()}

    return against_unpatched(work)


def compared():
    """Whether the weights end the same once this process records as under `run --compare`."""
    with registry.apply([PROFILE, "npu-fsdp2"]):
        expected = [train_sharded(kind) for kind in KINDS]
    recorder.start(sys.argv[1])
    with registry.apply([PROFILE, "npu-fsdp2"]):
        found = [train_sharded(kind) for kind in KINDS]
        for kind in KINDS:
            step(model_of(kind, torch.bfloat16))
            with torch.autocast("npu", torch.bfloat16):
                step(model_of(kind))
    for theirs, ours in zip(expected, found, strict=True):
        if not all(change.equal(ours[name]) for name, change in theirs.items()):
            return False
    return True


if __name__ == "__main__":
    scenarios.serve(sharded_training, sharded_operands, compared)  # recording cannot be stopped
