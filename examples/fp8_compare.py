"""Train one Llama in bf16 and in FP8, and print step time, peak memory and loss side by side.

    python examples/fp8_compare.py
    python examples/fp8_compare.py --hidden 4096 --layers 4 --tokens 2048 --batch 4 --compile

FP8 pays only on FP8 hardware, with large layers and torch.compile. The defaults suit a CPU, where
the run shows that the profile works and says nothing of its speed.
"""

import argparse
import logging
import multiprocessing
import resource
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import registry

WARMUP = 3


def measure(profile, args):
    """Train with the profile, or in bf16 without one. Returns a column of the table."""
    for name in ("torchao", "torch.utils._pytree"):  # both are noisy when torchao is imported
        logging.getLogger(name).setLevel(logging.ERROR)
    if profile:
        registry.apply(profile=profile, options={"fp8_recipe": args.recipe})

    import torch
    from accelerate import Accelerator
    from transformers import LlamaConfig, LlamaForCausalLM

    backend = "inductor" if args.compile else "no"
    accelerator = Accelerator(mixed_precision="bf16", dynamo_backend=backend)
    torch.manual_seed(0)
    config = LlamaConfig(
        hidden_size=args.hidden,
        intermediate_size=4 * args.hidden,
        num_hidden_layers=args.layers,
        num_attention_heads=args.hidden // 64,
        vocab_size=1024,
        use_cache=False,
    )
    model = LlamaForCausalLM(config)
    tokens = torch.randint(config.vocab_size, (args.batch, args.tokens)).to(accelerator.device)
    model, optimizer = accelerator.prepare(model, torch.optim.AdamW(model.parameters(), lr=3e-4))

    seconds, losses = [], []
    for _ in range(WARMUP + args.steps):
        start = time.perf_counter()
        loss = model(input_ids=tokens, labels=tokens).loss
        accelerator.backward(loss)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())  # waits for the device, so the step is over
        seconds.append(time.perf_counter() - start)

    if accelerator.device.type == "cuda":
        device, peak = torch.cuda.get_device_name(), torch.cuda.max_memory_allocated()
    else:
        unit = 1 if sys.platform == "darwin" else 1024
        device = f"{accelerator.device.type} (memory is the process's)"
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    return device, {
        "median step, ms": f"{statistics.median(seconds[WARMUP:]) * 1000:.1f}",
        "peak memory, MiB": f"{peak / 2**20:.0f}",
        "first loss": f"{losses[0]:.4f}",
        "last loss": f"{losses[-1]:.4f}",
    }


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--profile", choices=["fp8-torchao", "fp8-te"], default="fp8-torchao")
    parser.add_argument("--recipe", default="rowwise", help="torchao's scaling recipe")
    parser.add_argument("--compile", action="store_true", help="use torch.compile in both runs")
    sizes = {"hidden": 128, "layers": 2, "tokens": 64, "batch": 2, "steps": 10}
    for name, default in sizes.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    args = parser.parse_args()
    if args.hidden % 64 or min(getattr(args, name) for name in sizes) < 1:
        parser.error("sizes must be positive, and --hidden a multiple of 64")

    def alone(profile):
        # Peak memory and Accelerate's precision both belong to a process.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(measure, profile, args).result()

    try:
        device, fp8 = alone(args.profile)
    except registry.PatchError as error:
        sys.exit(str(error))
    _, bf16 = alone(None)
    print(f"\nOn {device}\n{'':18}{'bf16':>12}{args.profile:>14}")
    for row in bf16:
        print(f"{row:18}{bf16[row]:>12}{fp8[row]:>14}")


if __name__ == "__main__":
    main()
