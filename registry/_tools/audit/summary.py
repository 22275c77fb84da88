"""Adding up what the processes of an audit recorded."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from registry._model import meanings
from registry._patterns import covers, is_pattern
from registry._tools.audit.recorder import COUNTED, UNBOUND, Row

FINDINGS = ("never bound", "never called", "displaced")


def tallies(folder: Path) -> Iterator[tuple[Row, int, int]]:
    """Each target of each process, oldest first, with how it was bound and its calls."""
    for file in sorted(folder.glob("*.counts.rows")):
        *lines, _ = file.read_text().split("\n")  # a process may be killed in the middle of one
        with file.with_suffix("").open("rb") as stream:
            numbers = memoryview(stream.read(16 * len(lines))).cast("Q")
        for index, line in enumerate(lines):
            yield Row(*json.loads(line)), numbers[2 * index], numbers[2 * index + 1]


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
    for row, binding, calls in totals.values():
        if is_pattern(row.target) and any(
            patch == row.patch and path != row.target and covers(row.target, path)
            for patch, path, _ in totals
        ):
            continue  # its matches stand for it
        if (row.patch, row.target) in displaced:
            state = "displaced"
        elif binding == COUNTED:
            state = "called" if calls else "never called"
        else:
            state = "never bound" if binding == UNBOUND else "bound"
        detail = details.get(row.patch, row.detail) if state == "never bound" else ""
        entry = {"patch": row.patch, "target": row.target, "state": state, "calls": calls}
        targets.append({**entry, "detail": detail, "declared_at": row.where})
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


def render(audit: dict[str, Any]) -> str:
    lines = [f"patch-registry audit (Python processes: {audit['processes']})"]
    for row in sorted(audit["targets"], key=lambda row: row["state"] in FINDINGS):
        state = {0: row["state"], 1: "called once"}.get(row["calls"], f"{row['calls']} calls")
        state = row["state"] if row["state"] in FINDINGS else state
        detail = f" ({row['detail']})" if row["detail"] else ""
        # A registered patch has its target's path for an id, and is known by its place.
        name = row["declared_at"] if row["patch"] == row["target"] else row["patch"]
        lines.append(f"  {state:<14}{name}: {row['target']}{detail}")
    lines += (
        f"  {'not reached':<14}{row['patch']}: {row['holder']} holds the original {row['target']}"
        for row in audit["references"]
    )
    lines += (f"  {'never met':<14}{name}, which is to be disabled" for name in audit["never_met"])
    if audit["cut_short"]:
        lines.append(f"  {audit['cut_short']} did not exit normally: only their calls are known.")
    return "\n".join(lines)
