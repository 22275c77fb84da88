"""Profiles and replacements that exclude each other."""

from collections.abc import Iterable, Iterator, Mapping

from registry._errors import ConflictError
from registry._model import Patch, Target, same

Side = tuple[Patch, Target]


def refuse_conflicting_profiles(excludes: Mapping[str, tuple[str, ...]]) -> None:
    for name, others in excludes.items():
        for other in others:
            if other in excludes:
                raise ConflictError(f"profiles {name!r} and {other!r} conflict. Use one of them.")


def clashes(patches: Iterable[Patch]) -> Iterator[tuple[Side, Side]]:
    """Two replacements under one spelling. They conflict whether or not it is imported yet."""
    last: dict[tuple[bool, str], Side] = {}
    for patch in patches:
        for target in (*patch.settings(), *patch.targets) if patch.env else patch.targets:
            if target.action not in ("wrap", "stub") and not (target.optional or target.like):
                spelling = target.action == "env", target.path
                earlier, last[spelling] = last.get(spelling), (patch, target)
                if earlier and not target.force and not agree(earlier[1], target):
                    yield earlier, (patch, target)


def agree(one: Target, other: Target) -> bool:
    """Edits stack. Replacements can share a name only if they are the same."""
    return one.action == other.action == "edit" or same(one.source, other.source)


def conflict(earlier: Side, later: Side) -> ConflictError:
    def name(target: Target) -> str:
        if target.action == "edit":
            return "an edit"
        return target.reference or getattr(target.source, "__qualname__", repr(target.source))

    (first, old), (second, new) = earlier, later
    advice = "" if new.action == "env" else ", or give the later one `force: true`"
    if first.file is second.file is None:
        advice = f", call registry.clear() before you register again{advice}"
    way_out = f"Drop one{advice}."
    if first.package != second.package:
        choices = " or ".join(f"PATCH_REGISTRY_DISABLE={patch.id}" for patch in (first, second))
        way_out = f"To edit neither, switch one off with {choices}."
    return ConflictError(
        f"{second.label(new)}: {name(new)} conflicts with {name(old)}, which {first.label()} "
        f"binds to the same object as {old.path}. {way_out}"
    )
