"""What `plan`, `apply` and `status` tell."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

State = Literal["applied", "pending", "skipped", "disabled", "failed", "displaced"]


class _Pair(NamedTuple):
    target: str
    state: State


class TargetReport(_Pair):
    """It unpacks as a pair. What only some targets have is in attributes."""

    pattern: str | None = None  # the one that matched it
    detail: str | None = None  # why `like` skipped it
    holders: list[str] | None = None  # from `status(deep=True)`

    def having(self, **more: Any) -> "TargetReport":
        vars(self).update((name, value) for name, value in more.items() if value is not None)
        return self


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
                {**patch._asdict(), "targets": [t._asdict() | vars(t) for t in patch.targets]}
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
                lines += (f"{'':<12}{line}" for line in _lines(patch.targets))
        return "\n".join([*lines, self.summary()])

    def __repr__(self) -> str:
        return f"<Report: {self.summary()}>"


def _lines(targets: tuple[TargetReport, ...]) -> Iterator[str]:
    """A pattern's matches are counted, as there may be hundreds."""
    counts = Counter((target.pattern, target.state) for target in targets)
    for target in targets:
        if not target.pattern:
            yield f"{target.state:<10}{target.target}"
        elif count := counts.pop((target.pattern, target.state), 0):
            yield f"{target.state:<10}{count} of {target.pattern}"
        yield from (f"{'':<10}{target.target} is still held by {h}" for h in target.holders or ())
