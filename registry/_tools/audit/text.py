"""An audit as text. The matches of a pattern share a line, as there may be hundreds."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

FINDINGS = ("never bound", "never called", "displaced", "passed on")
MAX_NAMED = 5  # of the matches of one pattern that have something wrong

Entry = dict[str, Any]


def render(audit: dict[str, Any]) -> str:
    groups = defaultdict(list)
    for index, entry in enumerate(audit["targets"]):
        groups[entry["patch"], entry.get("pattern", index)].append(entry)
    rows = [row for group in groups.values() for row in _calls(group)]
    rows.sort(key=lambda row: row[0] in FINDINGS)
    rows += (
        ("not reached", f"{row['patch']}: {row['holder']} holds the original {row['target']}")
        for row in audit["references"]
    )
    rows += (("never met", f"{name}, which is to be disabled") for name in audit["never_met"])
    compared = [row for group in groups.values() for row in _comparisons(group)]
    rows += sorted(compared, key=lambda row: ("agrees", "not compared", "DISAGREES").index(row[0]))
    lines = [f"patch-registry audit (Python processes: {audit['processes']})"]
    lines += (f"  {label:<13} {text}" for label, text in rows)
    if audit["cut_short"]:
        lines.append(f"  {audit['cut_short']} did not exit normally: only their calls are known.")
    return "\n".join(lines)


def _name(entry: Entry, key: str = "target") -> str:
    # A registered patch has its target's path for an id, and is known by its place.
    is_registered = entry["patch"] in (entry["target"], entry.get("pattern"))
    return f"{entry['declared_at' if is_registered else 'patch']}: {entry[key]}"


def _count(calls: int, state: str) -> str:
    return {0: state, 1: "called once"}.get(calls, f"{calls} calls")


def _calls(group: list[Entry]) -> Iterator[tuple[str, str]]:
    first = group[0]
    states = Counter(entry["state"] for entry in group)
    calls = sum(entry["calls"] for entry in group)
    if "pattern" in first:
        counts = ", ".join(f"{count} {state}" for state, count in sorted(states.items()))
        label, name, notes = (
            _count(calls, min(states)),
            _name(first, "pattern"),
            [f"matches: {counts}"],
        )
    else:
        state = first["state"]
        label = state if state in FINDINGS else _count(calls, state)
        name, notes = _name(first), [first["detail"], _passed_on(first)]
        if _is_only_passing(first):
            label = "passed on"
    if any(entry["compiled"] for entry in group):
        notes.append("calls in compiled code are counted only as they are traced")
    detail = "; ".join(filter(None, notes))
    yield label, f"{name} ({detail})" if detail else name
    if "pattern" in first:
        yield from _findings_among_matches(group)


def _findings_among_matches(group: list[Entry]) -> Iterator[tuple[str, str]]:
    findings: dict[str, list[str]] = {"displaced": [], "never bound": [], "passed on": []}
    for entry in group:
        if entry["state"] in findings:
            detail = f" ({entry['detail']})" if entry["detail"] else ""
            findings[entry["state"]].append(_name(entry) + detail)
        elif entry["passed_on"]:
            findings["passed on"].append(f"{_name(entry)} ({_passed_on(entry)})")
    for label, lines in findings.items():
        for line in lines[:MAX_NAMED]:
            yield label, line
        if more := len(lines[MAX_NAMED:]):
            yield label, f"{_name(group[0], 'pattern')} ({more} more matches)"


def _passed_on(entry: Entry) -> str:
    reasons = [f"{count} passed on: {reason}" for reason, count in entry["passed_on"].items()]
    return f"{entry['calls']} calls, {'; '.join(reasons)}" if reasons else ""


def _is_only_passing(entry: Entry) -> bool:
    return bool(entry["calls"]) and sum(entry["passed_on"].values()) >= entry["calls"]


def _comparisons(group: list[Entry]) -> Iterator[tuple[str, str]]:
    """Matches that were never called have nothing to add to the audit."""
    wanted = [e for e in group if "compare" in e and (e["calls"] or e["state"] == "bound")]
    for agrees, label in ((True, "agrees"), (None, "not compared"), (False, "DISAGREES")):
        entries = [entry for entry in wanted if entry["compare"]["agrees"] is agrees]
        if agrees and len(entries) > 1:
            results = [entry["compare"] for entry in entries]
            yield (
                label,
                f"{_name(entries[0], 'pattern')} ({len(entries)} matches, {_figures(results)})",
            )
            continue
        for entry in entries[:MAX_NAMED]:
            yield label, f"{_name(entry)} ({_figures([entry['compare']])})"
        if more := len(entries[MAX_NAMED:]):
            yield label, f"{_name(entries[0], 'pattern')} ({more} more matches)"


def _figures(results: list[Entry]) -> str:
    """What the comparisons of one target, or of a pattern's matches, have found."""

    def known(key: str) -> list[float]:
        return sorted(result[key] for result in results if result[key] is not None)

    figures = []
    if calls := sum(result["calls"] for result in results):
        figures.append(f"{calls} compared")
    if forward := known("max_error"):
        figures.append(f"max error {forward[-1]:.3g}")
    if backward := known("max_backward_error"):
        figures.append(f"max backward error {backward[-1]:.3g}")
    if speedups := known("speedup"):
        lowest, highest = f"{speedups[0]:.2f}", f"{speedups[-1]:.2f}"
        figures.append(f"speed-up {lowest}" + (f" to {highest}" if highest != lowest else ""))
    detail = next((result["detail"] for result in results if result["detail"]), "")
    return "; ".join(filter(None, (", ".join(figures), detail)))
