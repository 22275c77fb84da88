"""What `plan`, `apply` and `status` tell."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

State = Literal["applied", "pending", "skipped", "disabled", "failed", "displaced"]


class TargetReport(NamedTuple):
    target: str
    state: State


class PatchReport(NamedTuple):
    id: str
    state: State
    detail: str
    targets: tuple[TargetReport, ...]

    def __str__(self) -> str:
        return f"{self.state:<10}{self.id}: {self.detail}".removesuffix(": ")


class Report(Mapping[str, PatchReport]):
    """The state of each patch, in the order of binding. `report["id"]` is one patch's."""

    def __init__(self, patches: list[PatchReport]) -> None:
        self.patches = patches
        self._by_id = {patch.id: patch for patch in patches}

    def __getitem__(self, patch_id: str) -> PatchReport:
        return self._by_id[patch_id]

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_id)

    def __len__(self) -> int:
        return len(self._by_id)

    def __bool__(self) -> bool:
        return True  # as any object, and unlike an empty dict

    __eq__, __hash__ = object.__eq__, object.__hash__

    def to_dict(self) -> dict[str, Any]:
        return {
            "patches": [
                {**patch._asdict(), "targets": [target._asdict() for target in patch.targets]}
                for patch in self.patches
            ]
        }

    def summary(self) -> str:
        """One line, such as `2 applied, 1 skipped`."""
        counts = Counter(patch.state for patch in self.patches)
        return ", ".join(f"{count} {state}" for state, count in counts.items()) or "no patches"

    def __str__(self) -> str:
        lines = []
        for patch in self.patches:
            lines.append(str(patch))
            if patch.state not in ("skipped", "disabled"):
                lines += (f"{'':<12}{t.state:<10}{t.target}" for t in patch.targets)
        return "\n".join([*lines, self.summary()])

    def __repr__(self) -> str:
        return f"<Report: {self.summary()}>"
