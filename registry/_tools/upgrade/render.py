"""Reports as text for a terminal and as Markdown for a pull request."""

import html
import re
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import typer

from registry._tools.upgrade.agreement import Agreement
from registry._tools.upgrade.report import STATES, CheckResult, Finding, Row, Weight

_COLOURS = {"ok": "green", "changed": "yellow", "signature": "red", "missing": "red"}
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
_LISTED = 5  # of the matches of one pattern that need attention
_LEGEND = "A state in parentheses is outside the declared range. '-': no target in that release."


def text(
    reports: Sequence[CheckResult], table: Sequence[Agreement] | None, least: Weight, *, every: bool
) -> str:
    """Coloured for `typer.echo`. Laying out long diffs with rich takes longer than the check."""
    lines = []
    for report in reports:
        if rows := _shown(report, least, every, brief=table is not None):
            lines.append(typer.style(f"Against {report.label}", bold=True))
        for row in rows:
            lines.append(f"{_cell(row.state, 10)}{row.target}  [{row.patch}]")
            if row.detail:
                lines.append(textwrap.indent(row.detail, " " * 10))
            for line in (row.diff or "").splitlines():
                lines.append(f"{'':<10}{typer.style(line, _DIFF_COLOURS.get(line[:1]))}")
    lines += [f"{one.kind:<10} [{one.patch}] {one.detail}" for one in _findings(reports)]
    if table is not None:
        head, *body = _grid(reports, table)
        # A release's name goes above its version, which keeps the columns narrow.
        names, versions = zip(*(title.partition("\n")[::2] for title in head), strict=True)
        grid = [list(names), list(versions), *body]
        widths = [max(map(len, column)) + 2 for column in zip(*grid, strict=True)]
        lines += ["", *("".join(map(_cell, cells, widths)).rstrip() for cells in grid), "", _LEGEND]
    return "\n".join([*lines, *(_summary(report, least) for report in reports)])


def _cell(word: str, width: int) -> str:
    coloured = typer.style(word, _COLOURS[word]) if word in _COLOURS else word
    return coloured + " " * (width - len(word))


def markdown(
    reports: Sequence[CheckResult], table: Sequence[Agreement] | None, least: Weight, *, every: bool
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


def _shown(report: CheckResult, least: Weight, every: bool, *, brief: bool) -> list[Row]:
    def is_shown(row: Row) -> bool:
        if every or row.weight >= least:
            return True
        # Few users install every library that the bundled fixes patch. The summary counts these.
        if brief or (row.bundled and row.state in ("ok", "unknown")):
            return False
        if row.pattern:
            return row.target == row.pattern or row.state not in ("ok", "unlike")
        return row.state != "ok"

    families: dict[tuple[str, str], list[Row]] = {}
    for row in report.rows:
        families.setdefault((row.patch, row.pattern or row.target), []).append(row)
    shown = []
    for (_, path), rows in families.items():
        matches = sorted((row for row in rows if row.target != path), key=lambda row: -row.weight)
        head = _head(path, rows, matches) if matches else rows[0]
        listed = list(filter(is_shown, matches))
        if not every and len(listed) > _LISTED:
            listed = listed[:_LISTED]
            head.detail += f"\nOnly {_LISTED} of the matches are listed. Use --all for the rest."
        shown += [head, *listed] if is_shown(head) else listed
    return sorted(shown, key=lambda row: -row.weight)


def _head(pattern: str, rows: list[Row], matches: list[Row]) -> Row:
    """One row that stands for a pattern and counts its matches."""
    own = next((row for row in rows if row.target == pattern), None)
    counts = Counter(row.state for row in matches)
    words = ["Matches: " + ", ".join(f"{counts[key]} {key}" for key in STATES if counts[key]) + "."]
    if own:
        words.append(own.detail)
    if (digest := rows[0].reference) and digest not in words[-1]:
        words.append(f"The reference has the digest {digest}.")
    states = [row.state for row in rows if row.state != "unlike"]
    return replace(
        rows[0],
        target=pattern,
        state=max(states, key=STATES.index, default="unlike"),
        detail="\n".join(words),
        weight=max(row.weight for row in rows),
        diff=own.diff if own else None,
    )


def _findings(reports: Sequence[CheckResult]) -> list[Finding]:
    return list(dict.fromkeys(finding for report in reports for finding in report.findings))


def _summary(report: CheckResult, least: Weight) -> str:
    counts = Counter(row.state if row.in_range else "out of range" for row in report.rows)
    states = ", ".join(f"{counts[key]} {key}" for key in (*STATES, "out of range") if counts[key])
    outcome = "FAILED" if report.fails(least) else "passed"
    summary = f"{report.label}: {outcome} ({states or 'no targets'})."
    if not report.locked:
        summary += " With no lock, changes go unseen: run 'patch-registry lock'."
    return summary


def _grid(reports: Sequence[CheckResult], table: Sequence[Agreement]) -> list[list[str]]:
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
