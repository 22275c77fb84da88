"""From what the processes of a command recorded to one report."""

import json
import os
from collections import Counter, defaultdict
from pathlib import Path

from registry._log import listed
from registry._tools.watch.history import Row


def read(folder: Path) -> list[Row]:
    """Each patch once, with all that went wrong with it in any process."""
    merged: dict[tuple[str, str], Row] = {}
    for file in sorted(folder.glob("*.rows")):
        latest = {}
        for line in file.read_text().split("\n")[:-1]:  # a kill may have cut the last one short
            for row in map(Row._make, json.loads(line)):
                latest[row.target, row.by] = row
        for key, row in latest.items():
            first = merged.get(key, row)
            shown = row if first.state == "restored" else first
            merged[key] = shown._replace(
                overwrote=sorted({*first.overwrote, *row.overwrote}),
                missed=sorted({*first.missed, *row.missed}),
            )
    return list(merged.values())


def render(rows: list[Row], packages: list[str]) -> str:
    """With `packages`, only what concerns those, and each of their patches too."""
    chosen = [row for row in rows if not packages or row.by in packages]
    sections: defaultdict[str, list[str]] = defaultdict(list)
    for row in rows:
        for loser in row.overwrote:
            if not packages or row.by in packages or loser in packages:
                sections[f"{row.by} cut out patches of {loser}"].append(f"{row.target}{_at(row)}")
    for row in chosen:
        if row.missed:
            line = f"{row.target}: {listed(row.missed)}"
            sections[f"{row.by} missed aliases, which still hold the original"].append(line)
    for row in rows:
        if row.by in packages:
            sections[f"Patches of {row.by}"].append(f"{row.state:<9}{row.target}{_at(row)}")

    counts = sections["Patches by package"]
    for package, _ in Counter(row.by for row in chosen).most_common():
        states = Counter(row.state for row in chosen if row.by == package)
        parts = [f"{count} {state}" for state, count in states.most_common()]
        counts.append(f"{package}: {', '.join(parts)}")
    for package in packages:
        if all(row.by != package for row in rows):
            counts.append(none_by(package, rows))
    blocks = ([f"{heading}:", *(lines or ["none"])] for heading, lines in sections.items())
    return "\n".join(map("\n  ".join, blocks))


def none_by(package: str, rows: list[Row]) -> str:
    others = sorted({row.by for row in rows if row.state != "restored"})
    hint = f" These have some: {listed(others, most=30)}." if others else ""
    return f"{package} has no patch in this command.{hint}"


def _at(row: Row) -> str:
    """Its line, with a path that starts at its package or in the working directory."""
    _, package, rest = row.where.rpartition(f"/{row.by}/")
    where = f"{package[1:]}{rest}".removeprefix(f"{os.getcwd()}/")
    return f" at {where}" if where else ""
