"""Whether `patch-registry check` tells real names in Transformers from misspelt ones.

    python benchmarks/check_transformers.py [--count N] [--seed N]

Names are drawn by importing the installed release and an old one, and a copy of each gets a typo.
All are checked on both releases, with and without the `kernels` package, and each state is compared
with what importing shows there. Needs torch and pip's index.
"""

import argparse
import importlib
import inspect
import json
import random
import sys
import sysconfig
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import check

OLD = ("transformers==4.57.1", "tokenizers==0.22.1", "huggingface_hub==0.36.0")
OLD_NEEDS = ("requests", "urllib3", "certifi", "idna", "charset-normalizer")
OLD_KERNELS = "kernels==0.9.0"
MOST_UNKNOWN = 0.02


def draw(count: int, seed: int) -> list[str]:
    """Names that importing shows: as many of the top level, of model files and of other files."""
    import transformers

    chance, root = random.Random(seed), Path(transformers.__file__).parent
    files = sorted(root.rglob("[!_]*.py"))
    modules = [".".join(file.relative_to(root.parent).with_suffix("").parts) for file in files]
    groups = [
        ["transformers"],
        [name for name in modules if ".models." in name and ".modeling_" in name],
        [name for name in modules if ".models." not in name],
    ]
    names: set[str] = set()
    while len(names) < count:
        module = chance.choice(groups[len(names) % len(groups)])
        try:
            names.add(_draw_from(module, chance))
        except Exception:  # it needs a package that is not here, or defines nothing
            continue
    return sorted(names)


def _draw_from(module_name: str, chance: random.Random) -> str:
    """A function, a class, or a member of a class, be it its own or an inherited one."""
    module = importlib.import_module(module_name)
    names = [
        name
        for name, value in vars(module).items()
        if callable(value) and getattr(value, "__module__", None) == module_name
    ]
    name = chance.choice(sorted(module.__all__ if module_name == "transformers" else names))
    live = getattr(module, name)
    if exists(f"{module_name}.{name}") is None:
        raise LookupError(name)
    if inspect.isclass(live) and chance.random() < 0.7:
        members = vars(live) if chance.random() < 0.5 else dir(live)
        name += "." + chance.choice(sorted(m for m in members if m == "__init__" or m[:2] != "__"))
    return f"{module_name}.{name}"


def misspell(name: str, chance: random.Random) -> str:
    """Drops or doubles a letter of any part but the first."""
    parts = name.split(".")
    index = chance.randrange(1, len(parts))
    at = chance.randrange(1, len(parts[index]))
    parts[index] = (
        parts[index][:at] + parts[index][at] * chance.choice((0, 2)) + parts[index][at + 1 :]
    )
    return ".".join(parts)


def exists(name: str) -> bool | None:
    """None if a package that is not here keeps importing from showing it."""
    parts = name.split(".")
    try:
        for length in range(2, len(parts) + 1):
            live = check.look_up(".".join(parts[:length]))
            # Transformers hands out a dummy in the place of a class whose backend is absent.
            if type(live).__name__ == "DummyObject" and ".dummy_" not in name:
                return None
    except LookupError:
        return False
    except Exception:
        return None
    return True


def setups(folder: Path) -> Iterator[tuple[str, list[Path]]]:
    """A label and a whole search path for each release, with and without `kernels`."""
    site, bare = Path(sysconfig.get_path("purelib")), folder / "bare"
    bare.mkdir()
    for entry in site.iterdir():
        if not entry.name.startswith("kernels"):
            (bare / entry.name).symlink_to(entry)
    for target, wanted in (("old", OLD + OLD_NEEDS), ("old-kernels", [OLD_KERNELS])):
        install = ["install", "--no-deps", "--only-binary", ":all:", "--target", target, *wanted]
        check.run([sys.executable, "-m", "pip", *install], folder)
    yield "installed, with kernels", [site]
    yield "installed, without", [bare]
    yield f"{OLD[0]}, with kernels", [folder / "old", folder / "old-kernels", bare]
    yield f"{OLD[0]}, without", [folder / "old", bare]


def python(folder: Path, path: Sequence[Path], code: str, *allowed: int) -> Any:
    """Runs code with no other packages than those on `path`, and reads the result that it saves."""
    here = Path(__file__).resolve().parent
    folders = [*map(str, (*path, here, here.parent))]
    start = f"import json, sys; sys.path += {folders!r}; import check_transformers as benchmark"
    command = [sys.executable, "-S", "-W", "ignore", "-c", f"{start}\n{code}"]
    check.run(command, folder, *allowed)
    return json.loads((folder / "result.json").read_text())


def measure(folder: Path, label: str, path: Sequence[Path]) -> bool:
    names = "json.load(open('names.json'))"
    truths = python(folder, path, _saved(f"{{n: benchmark.exists(n) for n in {names}}}"))
    command = "sys.argv[1:] = ['check', '--json']; sys.stdout = open('result.json', 'w')"
    rows = python(folder, path, f"{command}; import registry.__main__", 1)["targets"]
    tally: Counter[str] = Counter()
    for row in rows:
        truth, state = truths[row["target"]], row["upstream"]
        if truth is None:
            continue
        tally["real" if truth else "absent"] += 1
        if state != ("ok" if truth else "missing"):
            tally[state if state == "unknown" else f"wrongly {state}"] += 1
            print(f"  {state}: {row['target']} ({'real' if truth else 'absent'}). {row['detail']}")
    decided = tally["real"] + tally["absent"]
    print(
        f"{label}: {tally['real']} real and {tally['absent']} absent names of {len(rows)}; "
        f"{tally['unknown']} unknown ({tally['unknown'] / decided:.1%}), "
        f"{tally['wrongly missing']} wrongly missing, {tally['wrongly ok']} wrongly ok",
        flush=True,
    )
    return tally["unknown"] <= MOST_UNKNOWN * decided and not tally["wrongly missing"]


def _saved(expression: str) -> str:
    return f"result = {expression}; json.dump(result, open('result.json', 'w'))"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--count", type=int, default=200, help="real names from each release")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        paths = dict(setups(folder))
        drawing = _saved(f"benchmark.draw({arguments.count}, {arguments.seed})")
        releases = list(paths.values())[::2]
        real = sorted({name for path in releases for name in python(folder, path, drawing)})
        chance = random.Random(arguments.seed)
        names = sorted({*real, *(misspell(name, chance) for name in real)})
        (folder / "names.json").write_text(json.dumps(names))
        check.write_project(folder, names)
        passed = [measure(folder, label, path) for label, path in paths.items()]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
