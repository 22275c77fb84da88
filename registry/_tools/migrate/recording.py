"""From what the processes of a command recorded to one manifest."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from registry._errors import PatchError
from registry._modules import package_of
from registry._tools.migrate.recorder import Step
from registry._tools.migrate.tree import Migration, Untranslated
from registry._workers.ranks import differences


class Process(NamedTuple):
    rank: int | None
    steps: list[Step]
    importing: list[str]  # the modules whose import applied them


def read(folder: Path, if_empty: str) -> tuple[Migration, list[str]]:
    """The manifest of the lowest rank that applied anything, and warnings about it.

    `if_empty` is the error for a command that applied nothing.
    """
    records = (json.loads(file.read_text()) for file in sorted(folder.glob("*.json")))
    processes = [
        Process(r["rank"], [Step(*s) for s in r["steps"]], r["importing"]) for r in records
    ]
    patched = sorted((p for p in processes if p.steps), key=lambda p: (p.rank is None, p.rank or 0))
    if not patched:
        raise PatchError(if_empty)
    chosen = patched[0]
    patches: dict[str, Any] = {}
    layers: Counter[str] = Counter()
    for step in (step for step in chosen.steps if not step.problem):
        layers[step.patch] += 1
        id_ = step.patch if layers[step.patch] == 1 else f"{step.patch}#{layers[step.patch]}"
        patches[id_] = {
            "reason": f"Recorded from {step.where}.",
            # The old layer had imported a target's package before it imported a replacement.
            "after_import": package_of(step.patch),
            "targets": step.targets,
        }
    warnings = [*_disagreements(chosen, processes), *_adaptors_in_the_way(chosen)]
    left_out = []
    for step in (step for step in chosen.steps if step.problem):
        file, _, line = step.where.rpartition(":")
        left_out.append(Untranslated(file, int(line), f"{step.patch}: {step.problem}"))
    return Migration({"version": 1, "patches": patches}, len(patches), left_out), warnings


def _disagreements(chosen: Process, processes: list[Process]) -> Iterator[str]:
    ranks: dict[int, dict[str, str]] = {}
    for process in processes:
        if process.rank is not None and not ranks.get(process.rank):
            ranks[process.rank] = _facts(process)
    if lines := differences(ranks):
        yield f"the ranks are not patched alike, and this is the manifest of rank {chosen.rank}."
        yield from lines
    # Launchers and helpers apply nothing. One that does must agree with the first of its rank.
    for process in (process for process in processes if process.steps):
        own = _facts(process)
        first = _facts(chosen) if process.rank is None else ranks[process.rank]
        if names := sorted(name for name in {*own, *first} if own.get(name) != first.get(name)):
            yield f"a later process is patched otherwise, and is left out: {', '.join(names)}."


def _facts(process: Process) -> dict[str, str]:
    layers: dict[str, list[str]] = {}
    for step in process.steps:
        what = step.problem or " ".join(map(str, _action(step)))
        layers.setdefault(f"patch {step.patch!r}", []).append(what)
    facts = {name: ", ".join(parts) for name, parts in layers.items()}
    return facts and {**facts, "order": ", ".join(step.patch for step in process.steps)}


def _action(step: Step) -> tuple[str, Any]:
    """Such as `wrap` and the wrapper's name: the first key of its first target."""
    return next(item for target in step.targets.values() for item in target.items())


def _adaptors_in_the_way(process: Process) -> Iterator[str]:
    """A manifest imports its replacements, and with them the packages that they are in."""
    names = [str(_action(step)[1]) for step in process.steps if not step.problem]
    for module in process.importing:
        if any(name.startswith(f"{module}.") for name in names):
            yield (
                f"importing {module} applies these patches, and the manifest imports replacements "
                "from it. Take that step out of it, or they are applied twice."
            )
