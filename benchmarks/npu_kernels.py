"""What `npu-transformers` costs and saves, counted on the test bed. Exits 1 if a target is missed.

    python benchmarks/npu_kernels.py [--peer SCRIPT]

It counts the operators that a training step launches and the bytes that it saves for the backward
pass, and times the guards on the host. None of this is a time on a card. SCRIPT applies someone
else's patches, which are then counted too.
"""

import argparse
import json
import os
import runpy
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from unittest import mock

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

# The targets: the operators and bytes with swift/model/npu_patch/model.py of ms-swift 3602360a5.
MS_SWIFT = {
    "qwen3": (180, 211_588),
    "qwen3_moe": (214, 254_340),
    "qwen3_5_text": (389, 943_652),
    "qwen3_5_moe_text": (491, 1_007_780),
}
FAMILIES = [*MS_SWIFT, "deepseek_v3", "glm4", "gpt_oss"]
# ms-swift holds each expert's count of rows where no hook sees it. We save that, and a flag.
UNSEEN_BYTES = 2 * 8 * 9  # for two layers of eight experts

# The guards' targets, in calls of `unsqueeze`, so that they hold on a slower host too.
GUARD_TARGETS = {"norm": 1.7, "rotary, for queries and keys": 4.6, "SwiGLU": 2.9}
NOISE = 1.3  # a guard misses only if it takes this many times its target
CALLS, ROUNDS = 500, 60


def count_step(family):
    import torch

    from tests.support.launches import Launches
    from tests.support.tiny_models import build, step

    model = build(family, torch.bfloat16)
    step(model)  # what is made once for a process does not count
    weights = {parameter.untyped_storage().data_ptr() for parameter in model.parameters()}
    saved = {}

    def note(tensor):
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in weights:
            saved[storage.data_ptr()] = storage  # held, so that its address is not used again
        return tensor

    with Launches() as launched, torch.autograd.graph.saved_tensors_hooks(note, lambda x: x):
        step(model)
    return launched.total(), sum(storage.nbytes() for storage in saved.values())


def microseconds(*functions):
    """The fastest round of each. They take turns, so that a busy machine slows all alike."""
    best = [float("inf")] * len(functions)
    for _ in range(ROUNDS):
        for index, function in enumerate(functions):
            begin = time.thread_time()
            for _ in range(CALLS):
                function()
            best[index] = min(best[index], time.thread_time() - begin)
    return [seconds / CALLS * 1e6 for seconds in best]


def time_guards():
    """A patched call less one that only launches the operator, which is stubbed; and a view."""
    import torch
    import torch_npu
    from transformers.models.qwen3 import modeling_qwen3 as qwen3

    from tests.support.tiny_models import build

    block = build("qwen3", torch.bfloat16).model.layers[0]
    norm, mlp = block.input_layernorm, block.mlp
    x = torch.ones(2, 4, 16, 64, dtype=torch.bfloat16, device="npu", requires_grad=True)
    cos = x[:1, 0].detach()
    result = x * 2
    for name in ("gate_proj", "up_proj", "down_proj"):
        vars(mlp)[name] = lambda x: x

    def bare_norm():
        return torch_npu.npu_rms_norm(x, norm.weight, norm.variance_epsilon)[0]

    def bare_rotary():
        angles = cos.unsqueeze(1), cos.unsqueeze(1)
        return torch_npu.npu_rotary_mul(x, *angles), torch_npu.npu_rotary_mul(x, *angles)

    def bare_mlp():
        both = torch.cat((mlp.gate_proj(x), mlp.up_proj(x)), -1)
        return mlp.down_proj(torch_npu.npu_swiglu(both, -1))

    pairs = {
        "norm": (partial(norm.forward, x), bare_norm),
        "rotary, for queries and keys": (
            partial(qwen3.apply_rotary_pos_emb, x, x, cos, cos),
            bare_rotary,
        ),
        "SwiGLU": (partial(mlp.forward, x), bare_mlp),
    }
    stubs = {
        "npu_rms_norm": lambda *_: (result, None),
        "npu_rotary_mul": lambda *_: result,
        "npu_swiglu": lambda *_: result,
    }
    times = {}
    with mock.patch.multiple(torch_npu, **stubs), mock.patch("torch.cat", lambda *_: x):
        for name, pair in pairs.items():
            guarded, bare, view = microseconds(*pair, partial(cos.unsqueeze, 1))
            times[name] = guarded - bare, view
    return times


def measure(peer):
    """In a process on the NPU."""
    import registry

    if peer:
        runpy.run_path(peer)
        return {"peer": {family: count_step(family) for family in FAMILIES}}
    unpatched = {family: count_step(family) for family in FAMILIES}
    registry.apply("npu-transformers")
    ours = {family: count_step(family) for family in FAMILIES}
    return {"unpatched": unpatched, "ours": ours, "guards": time_guards()}


def on_the_npu(*arguments):
    from tests.support import npu

    if not npu.AVAILABLE:
        raise SystemExit(f"This needs an NPU, but {npu.OBSTACLE}")
    variables = os.environ | npu.environment() | {"OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}
    command = [sys.executable, __file__, "--measure", *arguments]
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def report(figures):
    """Print them, and say whether every target is met."""
    verdicts = []

    def verdict(is_met, target):
        verdicts.append(is_met)
        return f"  {'meets' if is_met else 'MISSES'} {target}"

    columns = [name for name in ("unpatched", "ours", "peer") if name in figures]
    for index, title in enumerate(("Operators in a step", "Bytes saved in a step")):
        print(f"{title:<32}" + "".join(f"{name:>12}" for name in columns))
        for family in FAMILIES:
            line = "".join(f"{figures[name][family][index]:>12,}" for name in columns)
            if family in MS_SWIFT:
                limit = MS_SWIFT[family][index]
                target = f"ms-swift's {limit:,}"
                if title.startswith("Bytes") and "moe" in family:
                    limit += UNSEEN_BYTES
                    target += f" and {UNSEEN_BYTES} for the experts' counts and flags"
                line += verdict(figures["ours"][family][index] <= limit, target)
            print(f"  {family:<30}{line}")
    print(f"{'What the guards add to a call':<32}{'microseconds':>12}{'views':>12}")
    for name, (taken, view) in figures["guards"].items():
        target = GUARD_TARGETS[name]
        met = verdict(taken / view <= target * NOISE, f"{target}, with room for noise")
        print(f"  {name:<30}{taken:>12.1f}{taken / view:>12.1f}{met}")
    return all(verdicts)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument(
        "--peer", metavar="SCRIPT", help="applies other patches, to count those too"
    )
    parser.add_argument("--measure", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        print(json.dumps(measure(arguments.peer)))
        return 0
    figures = on_the_npu()
    if arguments.peer:
        figures |= on_the_npu("--peer", arguments.peer)
    return int(not report(figures))


if __name__ == "__main__":
    sys.exit(main())
