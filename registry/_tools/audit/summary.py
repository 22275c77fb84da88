"""Adding up what the processes of an audit recorded."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from registry._model import meanings
from registry._tools.audit.comparison import Trial
from registry._tools.audit.recorder import COUNTED, MODE_FILE, UNBOUND, Row


def tallies(folder: Path) -> Iterator[tuple[Row, int, int]]:
    """Each target of each process, oldest first, with how it was bound and its calls."""
    for file in sorted(folder.glob("*.counts.rows")):
        lines = _lines(file)
        with file.with_suffix("").open("rb") as stream:
            numbers = memoryview(stream.read(16 * len(lines))).cast("Q")
        for index, line in enumerate(lines):
            yield Row(*line), numbers[2 * index], numbers[2 * index + 1]


def summarise(folder: Path, planned: Iterable[Row], disabled: Iterable[str]) -> dict[str, Any]:
    """`planned` are listed even if no process met them. `disabled` are the user's ids."""
    ends = [json.loads(text) for f in folder.glob("*.counts.json") if (text := f.read_bytes())]
    reports = [patch for end in ends for patch in end]
    displaced = {
        (patch["id"], target["target"])
        for patch in reports
        for target in patch["targets"]
        if target["state"] == "displaced"
    }
    details = {patch["id"]: patch["detail"] for patch in reports if patch["state"] != "applied"}
    totals: dict[Any, tuple[Row, int, int]] = {row[:3]: (row, UNBOUND, 0) for row in planned}
    for row, binding, calls in tallies(folder):
        _, most, earlier = totals.get(row[:3], (row, UNBOUND, 0))
        totals[row[:3]] = row, max(most, binding), earlier + calls
    targets = []
    matched = {(row.patch, row.pattern) for row, _, _ in totals.values()}
    trials = _trials(folder) if Path(folder, MODE_FILE).read_text() == "compare" else None
    for row, binding, calls in totals.values():
        if (row.patch, row.target) in matched:
            continue  # its matches stand for it
        if (row.patch, row.target) in displaced:
            state = "displaced"
        elif binding == COUNTED:
            state = "called" if calls else "never called"
        else:
            state = "never bound" if binding == UNBOUND else "bound"
        detail = details.get(row.patch, row.detail) if state == "never bound" else ""
        entry = {"patch": row.patch, "target": row.target, "state": state, "calls": calls}
        entry |= {"detail": detail, "declared_at": row.where}
        if row.pattern:
            entry["pattern"] = row.pattern
        if row.compare and trials is not None:
            entry["compare"] = _verdict(trials.get(row[:3], []))
        targets.append(entry)
    held = ((p["id"], target) for p in reports for target in p["targets"])
    kept = sorted({(id_, t["target"], words) for id_, t in held for words in t.get("holders", ())})
    processes = list(folder.glob("*.counts"))
    # A forked worker is normally ended by its parent, and has nothing to add to the parent's list.
    unforked = [file for file in processes if not file.name.endswith(".fork.counts")]
    met = {row.patch for row, _, _ in totals.values()}
    return {
        "processes": len(processes),
        "cut_short": sum(not Path(f"{file}.json").exists() for file in unforked),
        "targets": targets,
        "references": [dict(zip(("patch", "target", "holder"), row, strict=True)) for row in kept],
        "never_met": [name for name in disabled if not meanings(name, met)],
    }


def _trials(folder: Path) -> dict[tuple[object, ...], list[tuple[Path, Trial]]]:
    """The compared calls of each target, with the process that made them."""
    found = defaultdict(list)
    for file in sorted(folder.glob("*.counts.trials")):
        for key, trial in _lines(file):
            found[tuple(key)].append((file, Trial(*trial)))
    return found


def _verdict(trials: list[tuple[Path, Trial]]) -> dict[str, Any]:
    done = [trial for _, trial in trials if trial.agrees is not None]
    by_shape = defaultdict(list)
    for process, trial in trials:
        if trial.agrees is not None:
            by_shape[process, trial.shape].append(trial)
    # A shape's fastest call is the one that warming up and other programs disturbed least.
    seconds = sum(min(t.seconds for t in calls) for calls in by_shape.values())
    original = sum(min(t.original_seconds for t in calls) for calls in by_shape.values())
    wrong = [trial.detail for trial in done if not trial.agrees]
    undone = [trial.detail for _, trial in trials if trial.agrees is None]
    if done and undone:
        undone = [f"{len(undone)} not compared: {undone[0]}"]
    return {
        "calls": len(done),
        "agrees": not wrong if done else None,
        "max_error": max((t.max_error for t in done if t.max_error is not None), default=None),
        "speedup": original / seconds if seconds > 0 else None,
        "detail": "; ".join(wrong[:1] + undone[:1])
        if trials
        else "no call of it could be run twice",
    }


def _lines(file: Path) -> list[Any]:
    *lines, _ = file.read_text().split("\n")  # a process may be killed in the middle of one
    return [json.loads(line) for line in lines]
