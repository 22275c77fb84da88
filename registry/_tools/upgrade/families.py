"""The state of a family as a whole: its reference and its members, against the lock."""

from collections.abc import Iterator, Sequence

from registry._manifest.lockfile import LockedTarget
from registry._model import Target
from registry._source.reader.families import Family
from registry._source.reader.things import Unknown
from registry._tools.upgrade.compare import NOT_LOCKED, since
from registry._tools.upgrade.report import Assessment, Weight

_NAMED = 5  # a sentence names this many paths, and counts the rest


def bad_reference(family: Family, *, may_be_elsewhere: bool) -> Assessment | None:
    """`may_be_elsewhere`: a package that is absent here is no sign of a mistake."""
    obstacle = family.obstacle
    if obstacle is None:
        return None
    detail = f"`like`: {obstacle.cause}{'' if obstacle.cause.endswith('?') else '.'}"
    if isinstance(obstacle, Unknown) and (may_be_elsewhere or not obstacle.uninstalled):
        return Assessment("unknown", detail, Weight.UNKNOWN)
    return Assessment("missing", detail, Weight.MISSING)


def untested(target: Target, family: Family) -> str | None:
    """A sentence, if `tested_references` keeps the target from being bound."""
    if not target.tested_references or family.reference in (None, *target.tested_references):
        return None
    patched = "only its variants are" if target.variants else "nothing is"
    return (
        f"The reference {target.like} has the digest {family.reference}, which is not in "
        f"`tested_references`, so {patched} patched. Test the patch on it, then add the digest."
    )


def moves(family: Family, locked: LockedTarget | None) -> tuple[list[str], list[str]]:
    """The paths that have joined the family since the lock, and those that have left it."""
    if locked is None or locked.matches is None or family.obstacle:
        return [], []
    now, unread = set(family.members), tuple(f"{module}." for module in family.unread)
    left = {
        path for path in locked.matches if path in family.matches or not path.startswith(unread)
    }
    return sorted(now.difference(locked.matches)), sorted(left - now)


def drift(target: Target, family: Family, locked: LockedTarget | None) -> Iterator[Assessment]:
    """How it differs from the lock, if there is one."""
    if locked is None or locked.matches is None or bool(locked.reference) != bool(target.like):
        yield NOT_LOCKED
        return
    if locked.reference != family.reference:
        detail = (
            f"The reference {target.like}, or something that it uses, has changed {since(locked)}."
        )
        yield Assessment("changed", detail, Weight.CHANGED)
    for verb, paths in zip(("joined", "left"), moves(family, locked), strict=True):
        if paths:
            detail = f"{len(paths)} {verb} {since(locked)}: {_some(paths)}."
            yield Assessment("changed", detail, Weight.CHANGED)


def unread(family: Family) -> Iterator[Assessment]:
    if family.unread:
        detail = f"There may be further matches: {_some(list(family.unread.values()))}."
        yield Assessment("unknown", detail, Weight.UNKNOWN)


def _some(items: Sequence[str]) -> str:
    more = f", and {len(items) - _NAMED} more" if len(items) > _NAMED else ""
    return ", ".join(items[:_NAMED]) + more
