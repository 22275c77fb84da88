"""Profiles and replacements that exclude each other."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from registry._errors import ConflictError
from registry._model import Patch, Target, same


class Side(NamedTuple):
    """One of two replacements of the same object."""

    patch: Patch
    target: Target
    registry_number: int  # of the registry that applies it; 0 is the default one


def refuse_conflicting_profiles(excludes: Mapping[str, tuple[str, ...]]) -> None:
    for name, others in excludes.items():
        for other in others:
            if other in excludes:
                raise ConflictError(f"profiles {name!r} and {other!r} conflict. Use one of them.")


def clashes(patches: Iterable[tuple[Patch, int]]) -> Iterator[tuple[Side, Side]]:
    """Two replacements under one path. They conflict whether or not it is imported yet.

    Each patch comes with the number of its registry.
    """
    winners: dict[tuple[bool, str], Side] = {}
    for patch, registry_number in patches:
        for target in (*patch.settings(), *patch.targets):
            may_not_bind = target.optional or target.like or target.create == "if-missing"
            if target.action in ("wrap", "stub") or may_not_bind:
                continue
            key = target.action == "env", target.path
            later = Side(patch, target, registry_number)
            earlier = winners.get(key)
            winner = earlier and forced(earlier, later)
            if earlier and not winner and not agree(earlier.target, target):
                yield earlier, later
            winners[key] = winner or later


def forced(earlier: Side, later: Side) -> Side | None:
    """The one that wins by `force`, if one does."""
    if earlier.patch.serial or later.patch.serial:  # the innermost `patched` block wins
        return max(earlier, later, key=lambda side: side.patch.serial)
    if (earlier.registry_number, earlier.patch.package) == (
        later.registry_number,
        later.patch.package,
    ):
        return later if later.target.force else None
    # Between registries or packages the order is nobody's choice. The user has the last word.
    candidates = [side for side in (later, earlier) if side.target.force]
    return max(candidates, key=_is_the_users, default=None)


def _is_the_users(side: Side) -> bool:
    return side.registry_number == 0 and side.patch.package is None


def agree(one: Target, other: Target) -> bool:
    """Edits stack. Replacements can share a name only if they are the same."""
    return one.action == other.action == "edit" or same(one.replacement, other.replacement)


def conflict(earlier: Side, later: Side) -> ConflictError:
    (first, old, _), (second, new, _) = earlier, later
    if first.package != second.package:
        choices = " or ".join(f"PATCH_REGISTRY_DISABLE={patch.id}" for patch in (first, second))
        way_out = f"To edit neither, switch one off with {choices}."
    else:
        way_out = "Drop one"
        if first.file is None and second.file is None:
            way_out += ", call registry.clear() before you register again"
        way_out += "." if new.action == "env" else ", or give the later one `force: true`."
    return ConflictError(
        f"{second.label(new)}: {_name(new)} conflicts with {_name(old)}, which {first.label()} "
        f"binds to the same object as {old.path}. {way_out}"
    )


def _name(target: Target) -> str:
    if target.action == "edit":
        return "an edit"
    return target.import_path or getattr(
        target.replacement, "__qualname__", repr(target.replacement)
    )
