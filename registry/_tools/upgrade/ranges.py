"""The version ranges in conditions. Their other parts are about the machine, and are ignored."""

from collections.abc import Callable, Iterator
from typing import Any

from packaging.utils import canonicalize_name
from packaging.version import Version

from registry._model import Patch, Target, When, blocks
from registry._plan.conditions import Judge, Verdict
from registry._plan.options import Options
from registry._versions import is_past, parse_specifier, satisfies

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


class _ByVersions(Judge):
    """Leaves open whatever may be otherwise on the machine where the patch runs."""

    def __init__(self, versions: Versions) -> None:
        super().__init__(Options({}), ask=None)
        self._versions = versions

    def test(self, key: str, wanted: Any) -> Verdict:
        if key in ("not", "any"):
            return super().test(key, wanted)
        if key != "packages":
            return Verdict(None, "")
        for name, version, specifier in unmet({key: wanted}, self._versions):
            return Verdict(False, f"{name} {version} is outside its range {specifier}")
        # Whether a package is there at all is a matter of the machine.
        if {"*", "absent"} & {*wanted.values()} or not all(map(self._versions, wanted)):
            return Verdict(None, "")
        return Verdict(True, ", ".join(f"{name} is {self._versions(name)}" for name in wanted))


def exclusion(whens: list[When], versions: Versions) -> str | None:
    """Why the versions rule a patch or a target out; None if they do not."""
    verdicts = map(_ByVersions(versions).decide, whens)
    return next((why for met, why in verdicts if met is False), None)


def was_tried(patch: Patch, package: str, version: str) -> bool:
    """Whether the `tested_up_to` of a patch's manifest covers this version."""
    return any(
        canonicalize_name(name) == canonicalize_name(package) and not is_past(version, newest)
        for name, newest in patch.tested_up_to.items()
    )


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
