"""The result of a check."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, Literal

State = Literal["ok", "unlike", "missing", "signature", "changed", "unknown"]

# From best to worst.
STATES: tuple[State, ...] = ("ok", "unlike", "unknown", "changed", "signature", "missing")


class Weight(IntEnum):
    """How much a result matters. `--fail-on` names the least that gives exit status 1."""

    NONE = 0
    ADVICE = 1
    UNKNOWN = 2
    CHANGED = 3
    SIGNATURE = 4
    MISSING = 5  # also a replacement that does not fit: either way, the patch is broken


@dataclass(frozen=True)
class Assessment:
    state: State
    detail: str
    weight: Weight = Weight.NONE
    renamed: tuple[str, ...] = ()  # if these names of parameters are all that is wrong


@dataclass
class Row:
    """One target of one patch, or one match of a pattern."""

    patch: str
    target: str
    state: State
    detail: str
    weight: Weight
    upstream: State  # the state apart from the replacement
    fits: bool | None  # whether the patch could bind here; None if source cannot tell
    in_range: bool
    package: str | None
    version: str | None
    diff: str | None = None
    bundled: bool = False  # included from the bundled manifest
    pattern: str | None = None  # the one that it is a match of, or that it is itself
    reference: str | None = None  # the digest of what `like` names
    joined: list[str] = field(default_factory=list)  # a pattern's new members since the lock
    left: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Finding:
    """Something about a patch as a whole."""

    patch: str
    kind: Literal["no-reason", "no-profile", "outgrown", "bad-call"]
    detail: str
    weight: Weight = Weight.ADVICE


@dataclass
class CheckResult:
    """A check against the installed packages, or against one release."""

    against: str | None
    label: str
    locked: bool  # whether there was a lock to compare with
    rows: list[Row] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    def fails(self, least: Weight) -> bool:
        weights = [row.weight for row in self.rows] + [one.weight for one in self.findings]
        return any(weight >= least for weight in weights)

    def to_dict(self, least: Weight) -> dict[str, Any]:
        return {
            "against": self.against,
            "label": self.label,
            "locked": self.locked,
            "targets": [_fields(row, least) for row in self.rows],
            "findings": [_fields(finding, least) for finding in self.findings],
        }


def _fields(item: Row | Finding, least: Weight) -> dict[str, Any]:
    fields = {name: value for name, value in vars(item).items() if name != "weight"}
    return {**fields, "fails": item.weight >= least}
