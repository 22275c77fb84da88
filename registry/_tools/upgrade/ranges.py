"""The version ranges in conditions. Their other parts are about the machine, and are ignored."""

from collections.abc import Callable, Iterator

from packaging.utils import canonicalize_name
from packaging.version import Version

from registry._model import Patch, Target, When, blocks
from registry._versions import parse_specifier, satisfies

Versions = Callable[[str], str | None]


def conditions(patch: Patch, target: Target | None = None) -> list[When]:
    """Those that bear on one target of a patch or, without one, on any of them."""
    targets = [target] if target else patch.targets
    return [when for when in (patch.when, *(one.when for one in targets)) if when]


def packages(whens: list[When]) -> dict[str, list[str]]:
    """The packages that conditions name, each with what is asked of it."""
    found: dict[str, list[str]] = {}
    for block in (block for when in whens for block in blocks(when)):
        for name, specifier in block.get("packages", {}).items():
            found.setdefault(canonicalize_name(name), []).append(specifier)
    return found


def unmet(when: When | None, versions: Versions) -> Iterator[tuple[str, str, str]]:
    """Package, version and range, for each range at the top of a condition that is not met."""
    for name, specifier in (when or {}).get("packages", {}).items():
        version = versions(name)
        if version and specifier != "absent" and not satisfies(version, specifier):
            yield name, version, specifier


def holds(when: When | None, versions: Versions) -> bool | None:
    """Whether versions alone meet a condition or fail it. None if it depends on the machine."""
    if not when:
        return True
    outcomes: list[bool | None] = []
    for key, value in when.items():
        if key == "packages":
            for name, specifier in value.items():
                version = versions(name)
                known = version and specifier != "absent"
                outcomes.append(satisfies(version, specifier) if version and known else None)
        elif key == "not":
            inner = holds(value, versions)
            # A package that is merely present here may be absent where the patch runs.
            open_ended = "*" in value.get("packages", {}).values()
            outcomes.append(None if inner is None or (inner and open_ended) else not inner)
        elif key == "any":
            inners = [holds(block, versions) for block in value]
            outcomes.append(True if True in inners else None if None in inners else False)
        else:
            outcomes.append(None)
    return False if False in outcomes else None if None in outcomes else True


def exclusion(whens: list[When], versions: Versions) -> str | None:
    """Why the versions rule a patch or a target out; None if they do not."""
    for when in whens:
        if holds(when, versions) is False:
            for name, version, specifier in unmet(when, versions):
                return f"{name} {version} is outside its range {specifier}"
            return "these versions are outside its range"
    return None


def outgrown(version: str, specifier: str) -> bool:
    """Whether a version that fails a range does so by being too new."""
    return any(
        clause.operator in ("<", "<=", "==", "~=")
        and not satisfies(version, str(clause))
        and Version(version).release >= Version(clause.version.removesuffix(".*")).release
        for clause in parse_specifier(specifier)
    )


def comparable(version: str | None) -> str | None:
    """The version, unless it is one that no range can be applied to, such as "unknown"."""
    try:
        return version if version and Version(version) else None
    except ValueError:
        return None
