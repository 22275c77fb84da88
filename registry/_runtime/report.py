"""What `plan`, `apply` and `status` tell."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from registry._model import State

MAX_REASONS = 3  # that are shown for the matches of one pattern


class _Pair(NamedTuple):
    target: str
    state: State


class TargetReport(_Pair):
    """It unpacks as a pair. What only some targets have is in attributes."""

    pattern: str | None = None  # the one that matched it
    detail: str | None = None  # why it is skipped, or why its wrapper has passed calls on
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
    groups: dict[object, list[TargetReport]] = {}
    for position, target in enumerate(targets):
        key = (target.pattern, target.state) if target.pattern else position
        groups.setdefault(key, []).append(target)
    for group in groups.values():
        first = group[0]
        if first.pattern:
            yield f"{first.state:<10}{len(group)} of {first.pattern}"
            explained = [target for target in group if target.detail]
            for target in explained[:MAX_REASONS]:
                yield f"{'':<10}{_with_detail(target)}"
            if len(explained) > MAX_REASONS:
                yield f"{'':<10}and {len(explained) - MAX_REASONS} more"
        else:
            yield f"{first.state:<10}{_with_detail(first)}"
        for target in group:
            for holder in target.holders or ():
                yield f"{'':<10}{target.target} is still held by {holder}"


def _with_detail(target: TargetReport) -> str:
    if not target.detail:
        return target.target
    is_named = target.detail.startswith(target.target)
    return target.detail if is_named else f"{target.target}: {target.detail}"
