"""How right and how fast `patch-registry check` is across a real upgrade of megatron-core.

    python benchmarks/check.py [TARGETS]

TARGETS is a file with one dotted name a line. Without it, 238 functions are picked from the
installed megatron-core. They are locked on an old release and checked on the installed one, and
each state is compared with what importing both releases shows. Needs torch and pip's index.
"""

import argparse
import ast
import importlib
import inspect
import json
import os
import random
import resource
import subprocess
import sys
import tempfile
import textwrap
import time
import timeit
import zipfile
from collections import Counter
from collections.abc import Sequence
from functools import partial
from importlib.machinery import ModuleSpec
from importlib.metadata import distribution
from pathlib import Path
from types import ModuleType
from typing import Any

OLD = "0.12.1"
COUNT = 238  # as many names as MindSpeed patches in megatron-core
STAND_INS = ("transformer_engine", "transformer_engine_torch", "einops")
COMMAND = [sys.executable, "-m", "registry"]
FAMILIES = {  # the end of each pattern, and of its reference
    "*RMSNorm.forward": "LlamaRMSNorm.forward",
    "apply_rotary_pos_emb": "apply_rotary_pos_emb",
    "*MLP.forward": "LlamaMLP.forward",
}

Seen = dict[str, Any]


def pick_targets(count: int = COUNT) -> list[str]:
    """The same functions on every run, from files that the package's RECORD lists."""
    names = []
    for file in sorted(distribution("megatron-core").files or ()):
        if file.suffix == ".py" and file.parts[:2] == ("megatron", "core"):
            module = ".".join(file.with_suffix("").parts).removesuffix(".__init__")
            body = ast.parse(file.read_binary()).body
            names += [f"{module}.{node.name}" for node in body if isinstance(node, ast.FunctionDef)]
    return sorted(random.Random(0).sample(sorted(set(names)), count))


def write_project(folder: Path, targets: Sequence[str]) -> None:
    (folder / "fixes.py").write_text("def anything(*args, **kwargs): ...\n")
    patches = {
        f"p{number}": {"reason": "Benchmark.", "targets": {target: "fixes.anything"}}
        for number, target in enumerate(targets)
    }
    (folder / "patches.yaml").write_text(json.dumps({"version": 1, "patches": patches}, indent=1))


def run(command: Sequence[str], folder: Path, *allowed: int) -> str:
    environment = {**os.environ, "XDG_CACHE_HOME": str(folder / "cache")}
    # Bytecode is kept, as it is for users; otherwise both sides would time the compiler.
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    environment.pop("PATCH_REGISTRY_MANIFEST", None)
    environment["PYTHONPYCACHEPREFIX"] = str(folder / "bytecode")
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode not in (0, *allowed):
        raise SystemExit(f"{' '.join(command)} failed:\n{done.stderr}")
    return done.stdout


def time_commands(folder: Path, repeats: int) -> dict[str, float]:
    """The best of `repeats` runs of each command, after one that fills the bytecode cache."""
    commands = {
        "check": [*COMMAND, "check"],
        "import": [sys.executable, "-c", "import megatron.core"],
    }
    best: dict[str, float] = {}
    for repeat in range(repeats + 1):
        for name, command in commands.items():
            wall, cpu = time.perf_counter(), _children_cpu()
            run(command, folder, *([1] if name == "check" else []))
            taken = {"wall": time.perf_counter() - wall, "cpu": _children_cpu() - cpu}
            for clock, seconds in taken.items() if repeat else ():
                key = f"{name}_{clock}_s"
                best[key] = min(best.get(key, seconds), seconds)
    return best


def _children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def timing(targets: Sequence[str] | None = None, repeats: int = 3) -> dict[str, float]:
    """Seconds for the whole `check` command and for `import megatron.core`, with no download.

    The keys are `check_wall_s`, `check_cpu_s`, `import_wall_s` and `import_cpu_s`. The lock is made
    on the installed release, so there are no diffs to print.
    """
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_project(folder, targets or pick_targets())
        run([*COMMAND, "lock"], folder)
        return time_commands(folder, repeats)


def write_families(folder: Path) -> None:
    (folder / "fixes.py").write_text("def anything(*args, **kwargs): ...\n")
    targets = {
        f"transformers.models.*.modeling_*.{end}": {
            "replace": "fixes.anything",
            "like": f"transformers.models.llama.modeling_llama.{reference}",
        }
        for end, reference in FAMILIES.items()
    }
    manifest = {"version": 1, "patches": {"fused": {"reason": "Benchmark.", "targets": targets}}}
    (folder / "patches.yaml").write_text(json.dumps(manifest, indent=1))


def family_timing(repeats: int = 3) -> tuple[float, float]:
    """Seconds for `check` of three patterns over Transformers, and for `ast.parse` of its families.

    The first is the whole command, with a lock. The second is parsing alone, of text that is in
    memory and with the collector off. Each is the best of `repeats`.
    """
    models = Path(str(distribution("transformers").locate_file("transformers/models")))
    texts = [file.read_bytes() for file in models.glob("*/modeling_*.py")]
    checks, parses = [], []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_families(folder)
        run([*COMMAND, "lock"], folder)
        for _ in range(repeats):
            checks.append(timeit.timeit(lambda: run([*COMMAND, "check"], folder), number=1))
            parses.append(sum(timeit.timeit(partial(ast.parse, text), number=1) for text in texts))
    return min(checks), min(parses)


def observe(path: str) -> Seen:
    """What importing shows of one target. It shares no code with the source reader."""
    try:
        live: Any = look_up(path)
    except LookupError:
        return {"exists": False}
    except Exception as error:
        return {"error": f"{type(error).__name__}: {error}"}
    if isinstance(live, property):
        live = live.fget
    live = inspect.unwrap(live)
    seen: Seen = {"exists": True, "parameters": None, "code": None}
    if inspect.isclass(live) or inspect.isfunction(live) or inspect.ismethod(live):
        function = live.__init__ if inspect.isclass(live) else getattr(live, "__func__", live)
        seen["parameters"] = [
            (one.name, one.kind.name, one.default is not one.empty)
            for one in inspect.signature(function).parameters.values()
        ]
        seen["code"] = _code(live)
    elif not callable(live):
        seen["code"] = repr(live)
    return seen


def look_up(path: str) -> Any:
    names = path.split(".")
    live = importlib.import_module(names[0])
    for index, name in enumerate(names[1:], 2):
        if hasattr(live, "__path__") and (index < len(names) or not hasattr(live, name)):
            submodule = f"{live.__name__}.{name}"
            try:
                live = importlib.import_module(submodule)
                continue
            except ModuleNotFoundError as error:
                if error.name != submodule:
                    raise
        if not hasattr(live, name):
            raise LookupError(name)
        live = getattr(live, name)
    return live


def _code(live: Any) -> str | None:
    try:
        source = inspect.getsource(live)
    except (OSError, TypeError):  # written by dataclass, or in C
        return None
    indented = source[0].isspace()
    tree = ast.parse(f"if True:\n{source}" if indented else source)
    definition = tree.body[0].body[0] if indented else tree.body[0]  # type: ignore[attr-defined]
    for node in ast.walk(definition):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [
                inner
                for inner in body
                if not (isinstance(inner, ast.Expr) and isinstance(inner.value, ast.Constant))
            ]
    return ast.dump(definition)


def true_state(old: Seen, new: Seen) -> str | None:
    """None if a module does not import here, so that importing cannot show it."""
    if new.get("exists") is False:
        return "missing"
    if "error" in old or "error" in new:
        return None
    if not old["exists"]:
        return "changed"
    if old["parameters"] != new["parameters"]:
        return "signature"
    return "ok" if old["code"] == new["code"] else "changed"


def stand_in(*packages: str) -> None:
    """Lets the modules that need these packages be imported without them."""

    def invent(name: str) -> type:
        if name.startswith("__"):
            raise AttributeError(name)
        return Anything(name, (), {"__module__": "stand_in"})

    class Anything(type):
        def __getattr__(cls, name: str) -> type:
            if cls.__module__ != "stand_in":  # a real subclass gains nothing
                raise AttributeError(name)
            return invent(name)

    class Loader:
        def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
            wanted = name.partition(".")[0] in packages
            return ModuleSpec(name, self, is_package=True) if wanted else None  # type: ignore[arg-type]

        def create_module(self, spec: ModuleSpec) -> None: ...

        def exec_module(self, module: ModuleType) -> None:
            vars(module).update(__version__="2.8.0", __getattr__=invent)

    sys.meta_path.append(Loader())


def _observe_both(folder: Path, targets: Sequence[str], *stand_ins: str) -> dict[str, list[Seen]]:
    (folder / "targets.json").write_text(json.dumps(list(targets)))
    both = [_observe_in_child(folder, path, stand_ins) for path in ([str(folder / "old")], [])]
    return {target: [seen[target] for seen in both] for target in targets}


def _observe_in_child(folder: Path, path: list[str], stand_ins: Sequence[str]) -> dict[str, Seen]:
    script = f"""
        import json, runpy, sys
        sys.path[:0] = {path!r}
        benchmark = runpy.run_path({os.path.abspath(__file__)!r})
        benchmark["stand_in"](*{stand_ins!r})
        observe = benchmark["observe"]
        targets = json.load(open("targets.json"))
        json.dump({{target: observe(target) for target in targets}}, open("seen.json", "w"))
    """
    run([sys.executable, "-W", "ignore", "-c", textwrap.dedent(script)], folder)
    seen: dict[str, Seen] = json.loads((folder / "seen.json").read_text())
    return seen


def accuracy(folder: Path, targets: Sequence[str], old: str) -> bool:
    download = ["download", "--no-deps", "--only-binary", ":all:", f"megatron-core=={old}"]
    run([sys.executable, "-m", "pip", *download], folder)
    (wheel,) = folder.glob("*.whl")
    run([*COMMAND, "lock", "--against", str(wheel)], folder)
    rows = json.loads(run([*COMMAND, "check", "--json"], folder, 1))["targets"]
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder / "old")
    seen = _observe_both(folder, targets)
    if blocked := [target for target in targets if true_state(*seen[target]) is None]:
        print(f"{len(blocked)} targets import only with stand-ins for {', '.join(STAND_INS)}")
        seen |= _observe_both(folder, blocked, *STAND_INS)

    tally: Counter[str] = Counter()
    for row in rows:
        target, state = row["target"], row["state"]
        truth = true_state(*seen[target])
        if truth is None:
            tally["undecided"] += 1
            cause = next(one["error"] for one in seen[target] if "error" in one)
            print(f"  no truth: {target} is '{state}'; importing it gives {cause}")
        elif truth == state:
            tally["right"] += 1
        else:
            tally["false ok"] += state == "ok" and truth in ("missing", "signature")
            print(f"  wrong: {target} is '{state}', importing shows '{truth}'. {row['detail']}")
    decided = len(rows) - tally["undecided"]
    print(f"States: {dict(Counter(row['state'] for row in rows).most_common())}")
    print(
        f"Right: {tally['right']} of the {decided} that importing decides "
        f"({tally['right'] / decided:.1%}); {tally['right'] / len(rows):.1%} of all {len(rows)}"
    )
    print(f"Missing or re-signed, yet called ok: {tally['false ok']}")
    return tally["right"] >= 0.98 * decided and not tally["false ok"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("targets", nargs="?", type=argparse.FileType(), help="a name on each line")
    parser.add_argument("--old", default=OLD, help="the release to lock on")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    targets = arguments.targets.read().split() if arguments.targets else pick_targets()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_project(folder, targets)
        right = accuracy(folder, targets, arguments.old)
        times = time_commands(folder, arguments.repeats)
    for clock in ("wall", "cpu"):
        check, imported = times[f"check_{clock}_s"], times[f"import_{clock}_s"]
        print(f"{clock}: check {check:.2f} s, import {imported:.2f} s ({check / imported:.0%})")
    return 0 if right and times["check_cpu_s"] < times["import_cpu_s"] / 2 else 1


if __name__ == "__main__":
    sys.exit(main())
