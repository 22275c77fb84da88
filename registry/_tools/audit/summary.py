"""Adding up what the processes of an audit recorded."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from registry._model import meanings
from registry._patterns import is_pattern
from registry._tools.audit.comparison import Trial
from registry._tools.audit.recorder import COUNTED, MODE_FILE, UNBOUND, Row
from registry._workers.state import AUDIT

MIN_TIMED_CALLS = 3  # the median of fewer could be one call that something else disturbed

Key = tuple[object, ...]  # the first three fields of a `Row`


class Tally(NamedTuple):
    row: Row
    binding: int  # UNBOUND, BOUND or COUNTED
    calls: int


class _Ending(NamedTuple):
    """The status of a target, and of its patch, as one process ended."""

    patch: dict[str, Any]
    target: dict[str, Any]


@contextmanager
def recording_in(mode: str) -> Iterator[tuple[Path, dict[str, str]]]:
    """A folder, and the variable that makes the processes of a command record in it."""
    with TemporaryDirectory(prefix="patch-registry-", ignore_cleanup_errors=True) as folder:
        Path(folder, MODE_FILE).write_text(mode)
        yield Path(folder), {AUDIT: folder}


def tallies(folder: Path) -> Iterator[Tally]:
    """Each row of each process, oldest first."""
    for file in sorted(folder.glob("*.counts.rows")):
        lines = _lines(file)
        with file.with_suffix("").open("rb") as stream:
            numbers = memoryview(stream.read(16 * len(lines))).cast("Q")
        for index, line in enumerate(lines):
            yield Tally(Row(*line), numbers[2 * index], numbers[2 * index + 1])


def summarise(folder: Path, planned: Iterable[Row], disabled: Iterable[str]) -> dict[str, Any]:
    """`planned` are listed even if no process met them. `disabled` are the user's ids."""
    endings = _endings(folder)
    counted = list(tallies(folder))
    totals = _totals(counted, planned)
    totals += _matches_left_out(totals, endings)
    special_calls = _special_calls(counted)
    trials = _trials(folder) if Path(folder, MODE_FILE).read_text() == "compare" else None
    matched = {(total.row.patch, total.row.pattern) for total in totals}

    targets = []
    for total in totals:
        row = total.row
        if (row.patch, row.target) in matched:
            continue  # a pattern's matches stand for it
        entry = _entry(total, endings.get((row.patch, row.target), []))
        special = special_calls.get(row[:3], Counter())
        entry["compiled"] = bool(special.pop(None, 0))
        entry["passed_on"] = dict(special.most_common())
        if row.compare and trials is not None:
            entry["compare"] = _verdict(trials.get(row[:3], []), entry)
        targets.append(entry)

    processes = list(folder.glob("*.counts"))
    # A forked worker is normally ended by its parent, and has nothing to add to the parent's list.
    unforked = [file for file in processes if not file.name.endswith(".fork.counts")]
    met = {total.row.patch for total in totals}
    return {
        "processes": len(processes),
        "cut_short": sum(not Path(f"{file}.json").exists() for file in unforked),
        "targets": targets,
        "references": _references(endings),
        "never_met": [name for name in disabled if not meanings(name, met)],
    }


def _totals(counted: list[Tally], planned: Iterable[Row]) -> list[Tally]:
    """Each target once, with the furthest that any process bound it and the calls of all."""
    totals = {row[:3]: Tally(row, UNBOUND, 0) for row in planned}
    for row, binding, calls in counted:
        if row.passed_on is not None or row.is_compiled:
            continue
        earlier = totals.get(row[:3], Tally(row, UNBOUND, 0))
        totals[row[:3]] = Tally(row, max(earlier.binding, binding), earlier.calls + calls)
    return list(totals.values())


def _special_calls(counted: list[Tally]) -> dict[Key, Counter[str | None]]:
    """For each target, the calls that it passed on, by reason. Under None, those being compiled."""
    found: dict[Key, Counter[str | None]] = defaultdict(Counter)
    for row, _, calls in counted:
        if row.passed_on is not None or row.is_compiled:
            found[row[:3]][row.passed_on] += calls
    return found


def _matches_left_out(
    totals: list[Tally], endings: dict[tuple[str, str], list[_Ending]]
) -> list[Tally]:
    """What patterns matched and `like` skipped. Each once, unless another target has bound it."""
    patterns = {(total.row.patch, total.row.target): total.row for total in totals}
    settled = {total.row.target for total in totals}
    left_out = []
    for (patch, path), seen in endings.items():
        target = seen[0].target
        row = patterns.get((patch, target.get("pattern", "")))
        if row and target["state"] == "skipped" and path not in settled:
            settled.add(path)
            left_out.append(Tally(row._replace(target=path, pattern=row.target), UNBOUND, 0))
    return left_out


def _endings(folder: Path) -> dict[tuple[str, str], list[_Ending]]:
    """By patch and target, from each process that exited normally."""
    endings = defaultdict(list)
    for file in sorted(folder.glob("*.counts.json")):
        for patch in json.loads(file.read_bytes() or "[]"):
            for target in patch["targets"]:
                endings[patch["id"], target["target"]].append(_Ending(patch, target))
    return endings


def _entry(total: Tally, endings: list[_Ending]) -> dict[str, Any]:
    row, binding, calls = total
    if any(ending.target["state"] == "displaced" for ending in endings):
        state = "displaced"
    elif not calls and endings and all(e.target["state"] == "skipped" for e in endings):
        state = "never bound"  # or only until another patch took its place
    elif binding == COUNTED:
        state = "called" if calls else "never called"
    else:
        state = "never bound" if binding == UNBOUND else "bound"
    entry = {
        "patch": row.patch,
        "target": row.target,
        "state": state,
        "calls": calls,
        "detail": _why_unbound(row, endings) if state == "never bound" else "",
        "declared_at": row.where,
    }
    if row.pattern:
        entry["pattern"] = row.pattern
    return entry


def _why_unbound(row: Row, endings: list[_Ending]) -> str:
    """In the words of the process that got furthest. A launcher imports no target, so by its
    account every patch waits for an import, also one that its workers have made."""

    def waiting(ending: _Ending) -> tuple[bool, int]:
        others = sum(target["state"] == "pending" for target in ending.patch["targets"])
        return ending.target["state"] == "pending", others

    if not endings:
        return row.detail
    patch, target = min(endings, key=waiting)
    if target["state"] == "skipped":  # the patch's detail speaks of its other targets too
        return str(target.get("detail") or row.detail or patch["detail"])
    if is_pattern(row.target):
        return "nothing that was imported matches it"
    return str(patch["detail"] or row.detail)


def _references(endings: dict[tuple[str, str], list[_Ending]]) -> list[dict[str, str]]:
    """What still holds an original, in any process."""
    found: list[dict[str, str]] = []
    for (patch, target), seen in sorted(endings.items()):
        holders = {holder for ending in seen for holder in ending.target.get("holders", ())}
        found += ({"patch": patch, "target": target, "holder": one} for one in sorted(holders))
    return found


def _trials(folder: Path) -> dict[Key, list[Trial]]:
    """The compared calls of each target."""
    found = defaultdict(list)
    for file in sorted(folder.glob("*.counts.trials")):
        for key, trial in _lines(file):
            found[tuple(key)].append(Trial(*trial))
    return found


def _verdict(trials: list[Trial], entry: dict[str, Any]) -> dict[str, Any]:
    compared = [trial for trial in trials if trial.agrees is not None]
    differences = [trial.detail for trial in compared if not trial.agrees]
    obstacles = [trial.detail for trial in trials if trial.agrees is None]

    details = differences[:1]
    if obstacles and compared:
        details.append(f"{len(obstacles)} not compared: {obstacles[0]}")
    elif obstacles:
        details.append(obstacles[0])
    elif not compared and entry["passed_on"]:
        details.append("its calls were passed on to the original")
    elif not compared and entry["compiled"]:
        details.append("it ran only under torch.compile")
    elif not compared:
        details.append("no call of it could be run twice")

    forward = [trial.forward_error for trial in compared if trial.forward_error is not None]
    backward = [trial.backward_error for trial in compared if trial.backward_error is not None]
    speedups = [trial.speedup for trial in compared if trial.speedup is not None]
    return {
        "calls": len(compared),
        "agrees": not differences if compared else None,
        "max_error": max(forward, default=None),
        "backward_calls": len(backward),
        "max_backward_error": max(backward, default=None),
        "speedup": median(speedups) if len(speedups) >= MIN_TIMED_CALLS else None,
        "detail": "; ".join(details),
    }


def _lines(file: Path) -> list[Any]:
    *lines, _ = file.read_text().split("\n")  # a process may be killed in the middle of one
    return [json.loads(line) for line in lines]
