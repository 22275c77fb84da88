"""What `patch-registry watch` costs a job. Exits 1 if a limit is missed.

    python benchmarks/watch.py

Times are CPU times, the best of several runs that take turns. The import's is that of the whole
command, with the start and the report of `watch`.
"""

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

REPEATS = 5
WATCH = (sys.executable, "-m", "registry", "watch", "--")
IMPORT = "from transformers.models.qwen3 import modeling_qwen3"
# The model is tiny, so that the step is nearly all Python, where the cost would show.
STEP = """
import time, torch, transformers
config = transformers.Qwen3Config(
    vocab_size=64, hidden_size=64, intermediate_size=128, num_hidden_layers=4, head_dim=16,
    num_attention_heads=4, num_key_value_heads=4,
)
model = transformers.Qwen3ForCausalLM(config)
optimizer = torch.optim.AdamW(model.parameters())
tokens = torch.arange(32).reshape(2, 16)
times = []
for _ in range(200):
    began = time.process_time()
    model(tokens, labels=tokens).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    times.append(time.process_time() - began)
print(min(times))
"""


def cpu_seconds_of_children():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run(prefix, code):
    """The CPU time of a command, and what it printed."""
    before = cpu_seconds_of_children()
    done = subprocess.run([*prefix, sys.executable, "-c", code], capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return cpu_seconds_of_children() - before, done.stdout


def import_seconds(prefix):
    return run(prefix, IMPORT)[0]


def step_seconds(prefix):
    return float(run(prefix, STEP)[1])


def best(measure):
    """With `watch`, and without."""
    pairs = [(measure(WATCH), measure(())) for _ in range(REPEATS)]
    return map(min, zip(*pairs, strict=True))


def report(work, watched, plain, limit=None):
    """Whether the limit is met."""
    is_met = limit is None or watched / plain <= limit
    verdict = "" if limit is None else f"{'meets' if is_met else 'MISSES'} {limit:.2f}x"
    figures = f"{1000 * watched:.1f} / {1000 * plain:.1f} ms"
    print(f"{work:<48}{watched / plain:>12.2f}x  {figures:<22}{verdict}", flush=True)
    return is_met


def main():
    with tempfile.TemporaryDirectory() as folder:
        # An empty cache for `watch`, and bytecode for both, as an installed package has.
        os.environ["XDG_CACHE_HOME"] = folder
        os.environ["PYTHONPYCACHEPREFIX"] = str(Path(folder, "bytecode"))
        os.environ["PYTHONDONTWRITEBYTECODE"] = ""
        os.environ["OMP_NUM_THREADS"] = "1"
        import_seconds(())
        first = import_seconds(WATCH)
        watched, plain = best(import_seconds)
        imports = report("Import of one family under watch / without", watched, plain, 1.3)
        report("  the first time, which fills the cache", first, plain)
        steps = report("A training step under watch / without", *best(step_seconds), 1.05)
    return int(not (imports and steps))


if __name__ == "__main__":
    sys.exit(main())
