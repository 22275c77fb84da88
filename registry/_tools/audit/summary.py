"""Adding up what the processes of an audit recorded."""

import json
from pathlib import Path
from typing import Any

from registry._plan.request import Request
from registry._tools.audit.recorder import COUNTED, TARGETS_FILE, UNBOUND

FINDINGS = ("never bound", "never called", "displaced")


def prepare(folder: Path, request: Request) -> None:
    keys = [
        (p.id, name) for p in request.patches for name in (*p.env, *(t.path for t in p.targets))
    ]
    (folder / TARGETS_FILE).write_text(json.dumps(keys), encoding="utf-8")


def summarise(folder: Path) -> dict[str, Any]:
    keys = json.loads((folder / TARGETS_FILE).read_text(encoding="utf-8"))
    counts = [memoryview(file.read_bytes()).cast("Q") for file in folder.glob("*.counts")]
    counts = [numbers for numbers in counts if len(numbers)]
    ends = [json.loads(text) for f in folder.glob("*.counts.json") if (text := f.read_bytes())]
    reports = [patch for end in ends for patch in end["status"]]
    displaced = {
        (patch["id"], target["target"])
        for patch in reports
        for target in patch["targets"]
        if target["state"] == "displaced"
    }
    details = {patch["id"]: patch["detail"] for patch in reports if patch["state"] != "applied"}
    targets = []
    for index, (patch, path) in enumerate(keys):
        binding = max((numbers[2 * index] for numbers in counts), default=UNBOUND)
        calls = sum(numbers[2 * index + 1] for numbers in counts)
        if (patch, path) in displaced:
            state = "displaced"
        elif binding == COUNTED:
            state = "called" if calls else "never called"
        else:
            state = "never bound" if binding == UNBOUND else "bound"
        detail = details.get(patch, "") if state == "never bound" else ""
        targets.append(
            {"patch": patch, "target": path, "state": state, "calls": calls, "detail": detail}
        )
    kept = sorted({tuple(reference) for end in ends for reference in end["references"]})
    references = [dict(zip(("patch", "target", "holder"), row, strict=True)) for row in kept]
    return {
        "processes": len(counts),
        "cut_short": len(counts) - len(ends),
        "targets": targets,
        "references": references,
    }


def render(audit: dict[str, Any]) -> str:
    lines = [f"patch-registry audit (Python processes: {audit['processes']})"]
    for row in sorted(audit["targets"], key=lambda row: row["state"] in FINDINGS):
        state = {0: row["state"], 1: "called once"}.get(row["calls"], f"{row['calls']} calls")
        state = row["state"] if row["state"] in FINDINGS else state
        detail = f" ({row['detail']})" if row["detail"] else ""
        lines.append(f"  {state:<14}{row['patch']}: {row['target']}{detail}")
    lines += (
        f"  {'not reached':<14}{row['patch']}: {row['holder']} holds the original {row['target']}"
        for row in audit["references"]
    )
    if audit["cut_short"]:
        lines.append(f"  {audit['cut_short']} did not exit normally: only their calls are known.")
    return "\n".join(lines)
