"""What patching costs, as ratios. Exits 1 if one is over its limit.

    python benchmarks/speed.py [TARGETS]

TARGETS is a file of dotted megatron.core names. Without it, functions are picked from the
installed megatron-core. The limits guard against regressions, and leave room for a noisy machine.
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
TENFOLD = 17  # the most that ten times the work may cost; quadratic growth would give 100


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

    def row(self, work, ours, theirs, limit=None, unit="ms"):
        """`limit` is the highest ratio of `ours` to `theirs` that passes."""
        ratio = ours / theirs
        verdict = ""
        if limit is not None and ratio <= limit:
            verdict = f"within {shown(limit)}"
        elif limit is not None:
            verdict = f"OVER {shown(limit)}"
            self.missed = True
        scale = 1000 if unit == "ms" else 2**-20
        figures = f"{ours * scale:.5g} / {theirs * scale:.5g} {unit}"
        print(f"{work:<48}{shown(ratio):>8}  {figures:<24}{verdict}", flush=True)


def shown(ratio):
    return f"{ratio:.1%}" if ratio < 0.5 else f"{ratio:.3g}x"


def measure_megatron(bench):
    count = bench.python(CASES, "functions")["count"]
    batch = bench.best(CASES, "batch")
    print(f"{count} functions, {batch['modules']} modules, Python {sys.version.split()[0]}")
    bench.row("Register and apply / a getattr scan", batch["apply"], batch["scan"], 0.25)
    bench.row("  the first time, which loads the engine", batch["first"], batch["scan"], 0.4)
    bench.row("Revert / apply", batch["revert"], batch["apply"], 1)
    lazy = bench.best(CASES, "lazy_import", repeats=3)
    bench.row("Lazy apply / import megatron.core", lazy["ours"], lazy["alone"], 0.08)
    more = bench.best(CASES, "edits_and_deep", repeats=3)
    bench.row("100 edits / import megatron.core", more["edits"], more["import"], 0.2)
    bench.row("The deep pass for all / import megatron.core", more["deep"], more["import"], 0.15)


def measure_start(bench):
    torch = bench.statement("import torch")
    bench.row("import registry / import torch", bench.statement("import registry"), torch, 0.02)
    cold = bench.statement("import registry; registry.apply(profile='npu-fsdp2')")
    bench.row("Cold apply of npu-fsdp2 / import torch", cold, torch, 0.5)
    dump = "import json, os; print(json.dumps(dict(os.environ)))"
    worker = bench.python("-m", "registry", "run", "-p", "npu-fsdp2", sys.executable, "-c", dump)
    bench.row("Worker start / import torch", bench.start(worker) - bench.start(None), torch, 0.2)


def measure_calls(bench):
    calls = bench.best(CASES, "call", repeats=2)
    bench.row("100,000 patched calls / direct calls", calls["patched"], calls["direct"], 1.25)
    bench.row("  edited / written that way", calls["edited"], calls["written"], 1.25)
    bench.row("  of one model's layer / of a subclass", calls["instance"], calls["subclass"], 1.25)
    bench.row("  through a wrapt wrapper / direct calls", calls["wrapt"], calls["direct"])


def measure_models(bench):
    family = bench.best(CASES, "family_import", repeats=3)
    bench.row("npu-transformers / import of one family", family["ours"], family["alone"], 0.2)
    large = bench.best(CASES, "one_model", "10000", repeats=2)
    small = bench.best(CASES, "one_model", "1000", repeats=2)
    bench.row("on= over 10,000 submodules / one walk", large["apply"], large["walk"], 50)
    bench.row("  / over 1,000", large["apply"], small["apply"], TENFOLD)
    block = bench.best(CASES, "block", repeats=2)
    bench.row("A patched block / mock.patch.object", block["patched"], block["mock"], 400)


def measure_growth(bench):
    for what, unit, repeats in (("time", "ms", 3), ("memory", "MiB", 1)):
        large = bench.best(CASES, "scale", "10000", what, repeats=repeats)[what]
        small = bench.best(CASES, "scale", "1000", what, repeats=repeats)[what]
        bench.row(f"10,000 targets / 1,000, {what}", large, small, TENFOLD, unit)
    for when in ("imported before", "imported after"):
        large = bench.best(CASES, "pattern", "3000", when, repeats=3)["time"]
        small = bench.best(CASES, "pattern", "300", when, repeats=3)["time"]
        bench.row(f"A pattern, 3,000 modules / 300, {when}", large, small, TENFOLD)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("targets", nargs="?", type=Path, help="a name on each line")
    file = parser.parse_args().targets
    targets = file.read_text().split() if file else check.pick_targets(PICKED)
    with tempfile.TemporaryDirectory() as name:
        bench = Bench(Path(name))
        (bench.folder / "targets.txt").write_text("\n".join(targets))
        measure_megatron(bench)
        measure_start(bench)
        measure_calls(bench)
        measure_models(bench)
        measure_growth(bench)
    taken = check.timing(targets, repeats=2)
    bench.row("check / import megatron.core", taken["check_wall_s"], taken["import_wall_s"], 1)
    bench.row("check of all families / ast.parse", *check.family_timing(2), 4)
    return int(bench.missed)


if __name__ == "__main__":
    sys.exit(main())
