"""An audit as text. The matches of a pattern share a line, as there may be hundreds."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

FINDINGS = ("never bound", "never called", "displaced")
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
    if "pattern" not in first:
        state = first["state"]
        detail = f" ({first['detail']})" if first["detail"] else ""
        yield state if state in FINDINGS else _count(first["calls"], state), _name(first) + detail
        return
    states = Counter(entry["state"] for entry in group)
    counts = ", ".join(f"{count} {state}" for state, count in sorted(states.items()))
    label = _count(sum(entry["calls"] for entry in group), min(states))
    yield label, f"{_name(first, 'pattern')} (matches: {counts})"
    displaced = [entry for entry in group if entry["state"] == "displaced"]
    yield from (("displaced", _name(entry)) for entry in displaced[:MAX_NAMED])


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
    errors = [result["max_error"] for result in results if result["max_error"] is not None]
    speedups = sorted(result["speedup"] for result in results if result["speedup"])
    span = " to ".join(dict.fromkeys(f"{s:.2f}" for s in speedups[:1] + speedups[-1:]))
    calls = sum(result["calls"] for result in results)
    figures = [f"{calls} compared"] if calls else []
    figures += [f"max error {max(errors):.3g}"] if errors else []
    figures += [f"speed-up {span}"] if span else []
    detail = next((result["detail"] for result in results if result["detail"]), "")
    return "; ".join(filter(None, (", ".join(figures), detail)))
