"""The speed targets, measured in one run and printed as ratios. Exits 1 if one is missed.

    python benchmarks/speed.py [TARGETS]

TARGETS is a file of dotted megatron.core names. Without it, functions are picked from the
installed megatron-core.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import check

CASES = str(Path(__file__).resolve().with_name("cases.py"))
PICKED = 174  # as many functions as MindSpeed patches in megatron-core
REPEATS = 5


class Bench:
    def __init__(self, folder):
        self.folder = folder
        # With bytecode, as an installed package has. On `npu`, so that the profile is not skipped.
        self.env = os.environ | {
            "PYTHONPYCACHEPREFIX": str(folder / "bytecode"),
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTHONWARNINGS": "ignore",
            "PATCH_REGISTRY_DEVICE": "npu",
        }
        self.missed = False

    def python(self, *arguments, env=None):
        command = [sys.executable, *arguments]
        done = subprocess.run(command, cwd=self.folder, env=env or self.env, capture_output=True)
        if done.returncode:
            raise SystemExit(done.stderr.decode())
        return json.loads(done.stdout.splitlines()[-1]) if done.stdout else None

    def best(self, *arguments, repeats=REPEATS):
        runs = [self.python(*arguments) for _ in range(repeats)]
        return {key: min(run[key] for run in runs) for key in runs[0]}

    def statement(self, code):
        timed = f"import time; t = time.perf_counter(); {code}; t = time.perf_counter() - t"
        return self.best("-c", f"{timed}; print('{{\"s\": %r}}' % t)", repeats=REPEATS + 1)["s"]

    def start(self, env):
        times = []
        for _ in range(3 * REPEATS):
            begin = time.perf_counter()
            self.python("-c", "pass", env=env)
            times.append(time.perf_counter() - begin)
        return min(times)

    def row(self, work, ours, theirs, limit=None, form="{:.1%}", unit="ms"):
        """`limit` is the highest ratio of `ours` to `theirs` that meets the target."""
        ratio = ours / theirs
        show = (lambda r: f"{1 / r:.1f}x faster") if form == "faster" else form.format
        met = limit is None or round(ratio, 2 if limit >= 1 else 4) <= limit
        self.missed |= not met
        scale = 1000 if unit == "ms" else 2**-20
        target = "" if limit is None else f"{'meets' if met else 'MISSES'} {show(limit)}"
        figures = f"{ours * scale:.1f} / {theirs * scale:.1f} {unit}"
        print(f"{work:<48}{show(ratio):>13}  {figures:<22}{target}", flush=True)


def measure(bench):
    row, times = bench.row, "{:.2f}x"
    count = bench.python(CASES, "functions")["count"]
    batch = bench.best(CASES, "batch")
    print(f"{count} functions, {batch['modules']} modules, Python {sys.version.split()[0]}")
    row("Register and apply / a getattr scan", batch["apply"], batch["scan"], 1 / 30, "faster")
    row("  the first time, which loads the engine", batch["first"], batch["scan"], 1 / 20, "faster")
    row("Revert / apply", batch["revert"], batch["apply"], 1, times)
    lazy = bench.best(CASES, "lazy_import", repeats=3)
    row("Lazy apply / import megatron.core", lazy["ours"], lazy["alone"], 0.03, "+{:.1%}")
    more = bench.best(CASES, "edits_and_deep", repeats=3)
    row("100 edits / import megatron.core", more["edits"], more["import"], 0.05)
    row("The deep pass for all / import megatron.core", more["deep"], more["import"], 0.05)
    family = bench.best(CASES, "family_import", repeats=3)
    row("Three patterns / import of one family", family["ours"], family["alone"], 0.03, "+{:.1%}")

    torch = bench.statement("import torch")
    row("import registry / import torch", bench.statement("import registry"), torch, 0.02, "{:.2%}")
    cold = bench.statement("import registry; registry.apply(profile='npu-fsdp2')")
    row("Cold apply of npu-fsdp2 / import torch", cold, torch, 0.20)
    dump = "import json, os; print(json.dumps(dict(os.environ)))"
    worker = bench.python("-m", "registry", "run", "-p", "npu-fsdp2", sys.executable, "-c", dump)
    row("Worker start / import torch", bench.start(worker) - bench.start(None), torch, 0.08)

    calls = bench.best(CASES, "call", repeats=2)
    row("100,000 patched calls / direct calls", calls["patched"], calls["direct"], 1.02, times)
    row("  edited / written that way", calls["edited"], calls["written"], 1.02, times)
    row("  through a wrapt wrapper", calls["wrapt"], calls["direct"], None, times)
    for what, unit, repeats in (("time", "ms", REPEATS), ("memory", "MiB", 1)):
        large, small = (
            bench.best(CASES, "scale", count, what, repeats=repeats)[what]
            for count in ("10000", "1000")
        )
        row(f"10,000 targets / 1,000, {what}", large, small, 12, "{:.1f}x", unit)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("targets", nargs="?", type=Path, help="a name on each line")
    file = parser.parse_args().targets
    targets = file.read_text().split() if file else check.pick_targets(PICKED)
    with tempfile.TemporaryDirectory() as name:
        bench = Bench(Path(name))
        (bench.folder / "targets.txt").write_text("\n".join(targets))
        measure(bench)
    taken = check.timing(targets, repeats=2)
    bench.row("check / import megatron.core", taken["check_wall_s"], taken["import_wall_s"], 0.5)
    bench.row("check of all families / ast.parse", *check.family_timing(2), 1.5, "{:.2f}x")
    return int(bench.missed)


if __name__ == "__main__":
    sys.exit(main())
