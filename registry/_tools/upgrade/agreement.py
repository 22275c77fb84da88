"""Whether the ranges that patches declare agree with the releases that were checked."""

from collections.abc import Sequence
from typing import NamedTuple

from registry._model import Patch
from registry._tools.upgrade import ranges
from registry._tools.upgrade.report import STATES, CheckResult, Row, State


class Agreement(NamedTuple):
    """One patch across several releases. The lists hold the labels of releases."""

    patch: str
    range: str
    cells: list[str]
    broken_inside: list[str]  # it claims these, and does not fit them
    unknown_inside: list[str]
    fits_outside: list[str]  # it fits these as far as source shows, and does not claim them

    @property
    def verdict(self) -> str:
        if self.broken_inside:
            return f"too wide: does not fit {', '.join(self.broken_inside)}"
        if self.unknown_inside:
            return f"cannot tell for {', '.join(self.unknown_inside)}"
        return (
            f"agrees; also fits {', '.join(self.fits_outside)}" if self.fits_outside else "agrees"
        )

    def to_dict(self) -> dict[str, object]:
        return {**self._asdict(), "verdict": self.verdict}


def agreements(patches: Sequence[Patch], reports: Sequence[CheckResult]) -> list[Agreement]:
    """Patches that none of the releases bears on are left out."""
    found = []
    for patch in patches:
        agreement = Agreement(patch.id, _declared(patch), [], [], [], [])
        for report in reports:
            rows = [row for row in report.rows if row.patch == patch.id]
            rows = [row for row in rows if row.state != "unlike"] or rows
            claimed = [row for row in rows if row.in_range]
            optional = {target.path for target in patch.targets if target.optional}
            if not rows:
                agreement.cells.append("-")
            elif claimed:
                agreement.cells.append(_worst(claimed))
                if any(row.fits is False and not _excused(row, optional) for row in claimed):
                    agreement.broken_inside.append(report.label)
                elif any(row.fits is None for row in claimed):
                    agreement.unknown_inside.append(report.label)
            else:
                agreement.cells.append(f"({_worst(rows)})")
                if all(row.fits for row in rows):
                    agreement.fits_outside.append(report.label)
        if set(agreement.cells) != {"-"}:
            found.append(agreement)
    return found


def _excused(row: Row, optional: set[str]) -> bool:
    return row.target in optional and row.upstream == "missing"


def _worst(rows: list[Row]) -> State:
    return max((row.state for row in rows), key=STATES.index)


def _declared(patch: Patch) -> str:
    asked = (patch.when or {}).get("packages", {})
    words = [f"{name} {specifier}" for name, specifier in asked.items()]
    if ranges.packages([target.when for target in patch.targets if target.when]):
        words.append("by target")
    return "; ".join(words) or "any"
