"""The state of one target: what source shows now, against what the lock recorded."""

from registry._manifest.lockfile import LockedTarget
from registry._model import ALTERNATIVE, Target
from registry._source.reader.definition import Definition
from registry._source.reader.things import Absent, Unknown
from registry._tools.upgrade.report import Assessment, Weight
from registry._tools.upgrade.upstream import Origin

_CALLABLE = frozenset({"function", "staticmethod", "classmethod", "property", "class"})
NOT_LOCKED = Assessment(
    "unknown", "It exists, but is not in the lock. Run 'patch-registry lock'.", Weight.CHANGED
)


def when_absent(
    target: Target, absent: Absent, locked: LockedTarget | None, hint: str
) -> Assessment:
    existed = locked is not None and locked.kind != "absent"
    fact = f"{absent.cause}.{hint}"
    if target.create and existed:
        return Assessment("changed", f"Gone, so the patch now creates it: {fact}", Weight.CHANGED)
    if target.create:
        return Assessment("ok", "Not there upstream; the patch creates it.")
    if target.optional:
        weight = Weight.CHANGED if existed else Weight.NONE
        return Assessment("missing", f"{fact} It is optional, so its patch is skipped.", weight)
    return Assessment("missing", fact, Weight.MISSING)


def when_unknown(obstacle: Unknown, now: LockedTarget, locked: LockedTarget | None) -> Assessment:
    detail = f"Cannot tell: {obstacle.cause}."
    if locked and locked.kind != "absent" and not obstacle.uninstalled:
        if locked.fingerprint and now.fingerprint and not same_code(locked, now):
            more = f"Its definition has changed {since(locked)}, and {obstacle.cause}."
            return Assessment("changed", more, Weight.CHANGED)
        if locked.kind != "unknown":
            return Assessment("unknown", f"{detail} It could be read when locked.", Weight.CHANGED)
    return Assessment("unknown", detail, Weight.UNKNOWN)


def vanished(found: Definition, locked: LockedTarget | None) -> Absent | None:
    """A member that was locked in a class's own package, where no class has it any more.

    A base from another package might supply one, but that would not be what was patched.
    """
    obstacle = found.obstacle
    if not isinstance(obstacle, Unknown) or not obstacle.searched or found.known:
        return None
    cls = obstacle.searched
    if not obstacle.uninstalled or not locked or not locked.defined:
        return None
    owner, _, name = locked.defined.rpartition(".")
    if owner != cls.name:
        return None
    cause = f"{cls.name} no longer defines {name!r} (a base in {obstacle.uninstalled} was not read)"
    return Absent(cls, name, cause)


def when_found(
    found: Definition, now: LockedTarget, locked: LockedTarget | None, has_lock: bool
) -> Assessment:
    if locked is None:
        if has_lock:
            return NOT_LOCKED
        return Assessment("ok", "It exists; there is no lock to compare it with.")
    if locked.kind == "absent":
        return Assessment("changed", f"It is new {since(locked)}.", Weight.CHANGED)
    # A lock may be of a time when the constructor of a decorated class could not be read.
    same_call = locked.signature == now.signature or (now.kind == "class" and not locked.signature)
    if locked.kind == now.kind and same_call and same_code(locked, now):
        remarks = _remarks(found, locked)
        if locked.fingerprint != now.fingerprint:
            remarks.insert(0, f"Only its annotations have changed {since(locked)}.")
        return Assessment("ok", " ".join(remarks))
    if locked.unread != now.unread and locked.version == now.version:
        detail = (
            f"Cannot tell: it may come from {locked.unread or now.unread}, which was installed "
            "for only one of the lock and this check."
        )
        return Assessment("unknown", detail, Weight.UNKNOWN)
    if locked.kind != now.kind and locked.kind in _CALLABLE:
        detail = f"It was a {locked.kind}{locked.signature or ''} and is now a {now.kind}"
        return Assessment("signature", f"{detail}{now.signature or ''}.", Weight.SIGNATURE)
    if locked.signature and now.signature and _parameters(locked) != _parameters(now):
        detail = _signature_change(locked.signature, now.signature)
        return Assessment(
            "signature",
            f"Its parameters have changed {since(locked)}: {detail}.",
            Weight.SIGNATURE,
        )
    if locked.kind == "unknown":
        detail = "Source could not tell what it was when it was locked, and now can."
    elif same_code(locked, now) and locked.kind == now.kind == "class":
        detail = f"The constructor that it inherits has changed {since(locked)}."
    else:
        detail = f"Its definition has changed {since(locked)}."
    return Assessment("changed", " ".join([detail, *_remarks(found, locked)]), Weight.CHANGED)


def same_code(locked: LockedTarget, now: LockedTarget) -> bool:
    """Whether the definitions differ in annotations at most, as far as the lock shows."""
    plain = locked.unannotated or locked.fingerprint  # they are equal where nothing is annotated
    return locked.fingerprint == now.fingerprint or plain == now.unannotated


def _parameters(entry: LockedTarget) -> set[str]:
    return set((entry.signature or "").split(ALTERNATIVE))


def _signature_change(old: str, new: str) -> str:
    """Both signatures where they fit a line; for a config with 200 fields, only the difference."""
    before, after = (text[1:-1].split(", ") for text in (old, new))
    changes = [
        f"{verb} ({', '.join(words)})"
        for verb, words in (
            ("added", [word for word in after if word and word not in before]),
            ("removed", [word for word in before if word and word not in after]),
        )
        if words
    ]
    if len(old) + len(new) <= 160 or not changes or ALTERNATIVE in old + new:
        return f"was {old}, is {new}"
    return "; ".join(changes)


def _remarks(found: Definition, locked: LockedTarget) -> list[str]:
    remarks = []
    if locked.defined and found.defined != locked.defined:
        remarks.append(f"It is now defined as {found.defined}.")
    if found.conditional:
        remarks.append("It is defined only under a condition.")
    if found.unread:
        remarks.append(f"Only the fallback was read: {', '.join(found.unread)} is not installed.")
    return remarks


def since(locked: LockedTarget) -> str:
    origin = Origin(locked.package, locked.version)
    return f"since {origin}" if locked.version else "since it was locked"
