"""Reports as text for a terminal and as Markdown for a pull request."""

import html
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from registry._upgrade.agreement import Agreement
from registry._upgrade.report import STATES, Finding, Report, Row, Weight

_COLOURS = {"ok": "green", "changed": "yellow", "signature": "red", "missing": "red"}
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
_LEGEND = "A state in parentheses is outside the declared range. '-': no target in that release."


def print_text(
    reports: Sequence[Report], table: Sequence[Agreement] | None, least: Weight, *, every: bool
) -> None:
    console = Console(highlight=False, soft_wrap=True)
    for report in reports:
        if rows := _shown(report, least, every, brief=table is not None):
            console.print(Text(f"Against {report.label}", "bold"))
        for row in rows:
            state = Text(f"{row.state:<10}", _COLOURS.get(row.state, "magenta"))
            console.print(state + Text(f"{row.target}  [{row.patch}]"))
            if row.detail:
                console.print(Text(f"{'':<10}{row.detail}"))
            if row.diff:
                lines = [
                    Text(f"{'':<10}{line}", _DIFF_COLOURS.get(line[:1], ""))
                    for line in row.diff.splitlines()
                ]
                console.print(Text("\n").join(lines))
    for finding in _findings(reports):
        console.print(Text(f"{finding.kind:<10} [{finding.patch}] {finding.detail}"))
    if table is not None:
        head, *body = _grid(reports, table)
        grid = Table(box=box.SIMPLE_HEAD, pad_edge=False)
        for title in head:
            grid.add_column(Text(title))
        for cells in body:
            grid.add_row(*(Text(cell, _COLOURS.get(cell, "")) for cell in cells))
        # Many releases are wider than a terminal, and a cell that is cut short misleads.
        Console(width=10_000).print(Padding(grid, 0, expand=False))
        console.print(Text(_LEGEND))
    for report in reports:
        console.print(Text(_summary(report, least)))


def markdown(
    reports: Sequence[Report], table: Sequence[Agreement] | None, least: Weight, *, every: bool
) -> str:
    parts = ["## Patch check", "\n".join(f"- {_escape(_summary(one, least))}" for one in reports)]
    if table is not None:
        parts += [_markdown_table(_grid(reports, table)), _escape(_LEGEND)]
    for report in reports:
        if rows := _shown(report, least, every, brief=table is not None):
            cells = [[row.state, row.patch, row.target, row.detail] for row in rows]
            parts.append(f"### Against {_escape(report.label)}")
            parts.append(_markdown_table([["State", "Patch", "Target", "Detail"], *cells]))
            parts += _markdown_diffs(rows)
    if findings := _findings(reports):
        cells = [[finding.kind, finding.patch, finding.detail] for finding in findings]
        parts += ["### Patches", _markdown_table([["Finding", "Patch", "Detail"], *cells])]
    return "\n\n".join(parts)


def _shown(report: Report, least: Weight, every: bool, *, brief: bool) -> list[Row]:
    rows = [
        row for row in report.rows if every or (row.weight >= least if brief else row.state != "ok")
    ]
    return sorted(rows, key=lambda row: -row.weight)


def _findings(reports: Sequence[Report]) -> list[Finding]:
    return list(dict.fromkeys(finding for report in reports for finding in report.findings))


def _summary(report: Report, least: Weight) -> str:
    counts = Counter(row.state for row in report.rows)
    states = ", ".join(f"{counts[state]} {state}" for state in STATES if counts[state])
    outcome = "FAILED" if report.fails(least) else "passed"
    summary = f"{report.label}: {outcome} ({states or 'no targets'})."
    if not report.locked:
        summary += " With no lock, changes go unseen: run 'patch-registry lock'."
    return summary


def _grid(reports: Sequence[Report], table: Sequence[Agreement]) -> list[list[str]]:
    head = ["Patch", "Range", *(report.label.replace(" ", "\n", 1) for report in reports)]
    body = [[one.patch, one.range, *one.cells, one.verdict] for one in table]
    return [[*head, "Range and releases"], *body]


def _markdown_table(grid: list[list[str]]) -> str:
    head, *body = ([_escape(cell) for cell in cells] for cells in grid)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (head, ["---"] * len(head), *body))


def _markdown_diffs(rows: list[Row]) -> Iterator[str]:
    for row in rows:
        if row.diff:
            fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", row.diff)))
            summary = f"<summary><code>{html.escape(row.target)}</code></summary>"
            yield f"<details>{summary}\n\n{fence}diff\n{row.diff}\n{fence}\n\n</details>"


def _escape(text: str) -> str:
    """Text that stays text: no markup, no HTML, no link, no new cell or row."""
    return re.sub(r"[\\`*_\[\]<>|&~#$!@]|:(?=\S)", r"\\\g<0>", " ".join(text.split()))
