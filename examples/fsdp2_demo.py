"""Train a mixed-dtype model with Accelerate's FSDP2 on two NPU ranks, without and with the fix.

    python examples/fsdp2_demo.py

It starts torchrun itself: on this machine's Ascend cards, or else on the test bed, which is the
real torch-npu over a stand-in for CANN (docs/test-bed.md).
"""

import logging
import os
import sys
from pathlib import Path

import registry

STEPS = 5


def build_model():
    """An fp32 layer with bf16 and fp16 ones behind it, as after adding a head to a checkpoint."""
    import torch
    from torch import nn

    torch.manual_seed(0)
    return nn.Sequential(
        nn.Linear(16, 32),
        nn.Tanh(),
        nn.Linear(32, 32).bfloat16(),
        nn.Tanh(),
        nn.Linear(32, 4).half(),
    )


def build_batch():
    import torch

    inputs = torch.randn(32, 16, generator=torch.Generator().manual_seed(1))
    return inputs, inputs[:, :4].sin()


def train(accelerator):
    """An ordinary Accelerate loop, which knows nothing of patches. Returns the losses."""
    import torch

    model = build_model()
    model, optimizer = accelerator.prepare(model, torch.optim.AdamW(model.parameters(), lr=0.01))
    inputs, targets = (
        tensor.chunk(accelerator.num_processes)[accelerator.process_index].to(accelerator.device)
        for tensor in build_batch()
    )
    losses = []
    for _ in range(STEPS):
        loss = (model(inputs) - targets).square().mean()
        accelerator.backward(loss)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(accelerator.reduce(loss.detach(), "mean").item())
    return losses


def run_rank():
    for name in ("torchao", "torch.utils._pytree"):  # both are noisy when torchao is imported
        logging.getLogger(name).setLevel(logging.ERROR)

    import accelerate
    import torch
    import torch_npu

    if torch.npu.device_count() < 2:
        sys.exit(f"The demo needs two cards, and torch_npu sees {torch.npu.device_count()}.")
    plugin = accelerate.FullyShardedDataParallelPlugin(fsdp_version=2)
    accelerator = accelerate.Accelerator(fsdp_plugin=plugin)
    say = accelerator.print
    say(f"Accelerate {accelerate.__version__}, FSDP2, torch-npu {torch_npu.__version__}")
    device = torch.npu.get_device_name()
    if "NPU_BED_CHIP" in os.environ:
        device = f"the test bed, which poses as an {device} and computes on the CPU"
    say(f"{accelerator.num_processes} ranks on {device}")

    def entry_points():
        by_alias = accelerate.accelerator.fsdp2_prepare_model
        return by_alias, getattr(accelerate.Accelerator, "_prepare_fsdp2", None)

    originals = entry_points()

    say("\n1. Without the profile")
    try:
        train(accelerator)
    except Exception as error:
        say(f"   fails: {type(error).__name__}: {error}")
    else:
        sys.exit("The model trained without the profile, so there is nothing to show.")

    say('\n2. registry.apply(profile="npu-fsdp2")')
    say(registry.apply(profile="npu-fsdp2").report)

    say("\n3. The same model and loop")
    for step, loss in enumerate(train(accelerator), 1):
        say(f"   step {step}  loss {loss:.7f}")

    say("\n4. registry.revert()")
    registry.revert()
    if entry_points() != originals:
        sys.exit("Accelerate is still patched.")
    say("   Accelerate's own functions are back.")
    accelerator.end_training()


def start_ranks():
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
    from tests.support import launch, npu

    try:
        launch.torchrun(__file__, env=npu.environment(), capture=False)
    except RuntimeError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    run_rank() if "LOCAL_RANK" in os.environ else start_ranks()
