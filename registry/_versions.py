"""Which version of a package is here, and whether it meets a specifier."""

import os
import re
from typing import TYPE_CHECKING, NamedTuple

from registry._errors import ConstraintError
from registry._modules import is_importable

if TYPE_CHECKING:
    from packaging.specifiers import SpecifierSet


class Installed(NamedTuple):
    version: str | None  # None for a package that is importable but has no metadata


def canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name.strip()).lower()


def installed(name: str) -> Installed | None:
    """What the override, the metadata or else the import path say of a package."""
    override = overrides().get(canonical(name))
    if override:
        return None if override == "absent" else Installed(override)
    # The backport of this module puts a finder on sys.meta_path, and planning changes nothing.
    from importlib import metadata

    try:
        return Installed(metadata.version(name))
    except metadata.PackageNotFoundError:
        modules = {s.replace("-", joint) for s in (name, name.lower()) for joint in "_."}
        return Installed(None) if any(map(is_importable, modules)) else None


def parse_specifier(text: str) -> "SpecifierSet":
    """A PEP 440 specifier, `*`, or a bare version. Raises ValueError."""
    from packaging.specifiers import SpecifierSet

    text = text.strip()
    if not text:
        raise ValueError("empty specifier")
    if re.fullmatch(r"\d+(\.\d+)*", text):
        return SpecifierSet(f"=={text}.*")
    return SpecifierSet("" if text == "*" else f"=={text}" if text[0].isdigit() else text)


def satisfies(version: str, specifier: str) -> bool:
    """Vendors ship `2.6.0a0+nv25` as their 2.6, so suffixes count only where a clause has one."""
    from packaging.version import Version

    if specifier == "absent":
        return False
    for clause in parse_specifier(specifier):
        names_suffix = re.search(r"[A-Za-z+-]", clause.version)
        candidate = version if names_suffix else Version(version).base_version
        if not clause.contains(candidate, prereleases=True):
            return False
    return True


def is_past(version: str, release: str) -> bool:
    """Whether a version is later than a release and all of its kind: 1.16.2 is not past 1.16."""
    from packaging.version import InvalidVersion, Version

    tested = Version(release).release
    try:
        return Version(version).release[: len(tested)] > tested
    except InvalidVersion:
        return False


def overrides() -> dict[str, str]:
    """The versions that PATCH_REGISTRY_VERSIONS gives, by canonical name."""
    given = {}
    for entry in os.environ.get("PATCH_REGISTRY_VERSIONS", "").split(","):
        match = re.fullmatch(r"\s*([\w.-]+)\s*==?\s*(\d[\w.+!-]*|absent)\s*", entry)
        if match:
            given[canonical(match[1])] = match[2]
        elif entry.strip():
            raise ConstraintError(
                f"PATCH_REGISTRY_VERSIONS has {entry.strip()!r}. "
                "Write it as megatron-core=0.15.3,torch=2.7.1."
            )
    return given
