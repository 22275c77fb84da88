"""Builds the next lock from the previous one and what source shows now."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from registry._manifest.lockfile import Lock, LockedTarget, long_key
from registry._model import ALTERNATIVE, Manifest, Patch, Target
from registry._modules import prefixes
from registry._patterns import is_pattern, matches
from registry._source.reader.definition import Definition, define
from registry._source.reader.families import Family
from registry._source.reader.things import Absent, Unknown
from registry._source.syntax.fingerprint import fingerprint
from registry._tools.upgrade import ranges
from registry._tools.upgrade.diffs import remember
from registry._tools.upgrade.replacements import renamed_parameters
from registry._tools.upgrade.upstream import Origin, Upstream


class Outcome(NamedTuple):
    """What became of one target."""

    target: str
    state: Literal["locked", "kept", "created", "missing", "unknown"]
    detail: str = ""


def entry_for(found: Definition, origin: Origin) -> LockedTarget:
    return LockedTarget(
        kind=found.kind,
        # Diffs fetch this name, and a guessed one may be a stranger's package on the index.
        package=None if origin.guessed else origin.package,
        version=origin.version,
        defined=found.defined,
        signature=None if found.obstacle else ALTERNATIVE.join(map(str, found.signatures)) or None,
        fingerprint=found.fingerprint,
        unannotated=found.unannotated,
        unread=", ".join(found.unread) or None,
    )


def build_lock(
    manifest: Manifest, patches: Sequence[Patch], upstream: Upstream, old: Lock
) -> tuple[Lock, list[Outcome]]:
    owner = os.path.basename(manifest.file or "")
    keys = _keys(manifest)
    declared, entries = set(keys.values()), dict(old.targets)
    outcomes: dict[str, Outcome] = {}
    for patch, target in ((one, target) for one in patches for target in one.targets):
        key = keys[target.path, target.like]
        if key in outcomes and outcomes[key].state != "kept":
            continue
        if key in old.targets and upstream.releases and not upstream.bears_on(target):
            outcomes[key] = Outcome(key, "kept", "it is not in the given source")
            continue
        found, family = upstream.define(target), upstream.family(target)
        obstacle = found.obstacle
        if family and is_pattern(target.path) and not found.is_uninstalled:
            obstacle = None if family.matches else Absent(None, "", "it matches nothing")
        if family and family.obstacle and not obstacle:
            obstacle = replace(family.obstacle, cause=f"`like`: {family.obstacle.cause}")
        cause, is_absent = obstacle.cause if obstacle else "", isinstance(obstacle, Absent)
        is_uninstalled = isinstance(obstacle, Unknown) and obstacle.uninstalled
        excluded = ranges.exclusion(ranges.conditions(patch, target), upstream.version)
        if key in old.targets and (is_uninstalled or (excluded and is_absent)):
            outcomes[key] = Outcome(key, "kept", excluded or cause)
        elif is_uninstalled:
            outcomes[key] = Outcome(key, "created" if target.create else "unknown", cause)
        else:
            # An entry without its reference would let any later reference bind in silence.
            if not (family and family.obstacle and key in old.targets):
                entry = _entry(upstream, target, found, family)
                renamed = _renamed(manifest, upstream, target.path, target.like)
                entries[key] = entry._replace(manifest=owner, renamed=renamed)
            for path in _with_own_entries(entries[key]):
                if path not in declared or path not in entries:
                    match = _entry(
                        upstream, target._replace(path=path), define(upstream.reader, path)
                    )
                    renamed = _renamed(manifest, upstream, path, None)
                    entries[path] = match._replace(manifest=owner, renamed=renamed)
            if is_absent:
                outcomes[key] = Outcome(key, "created" if target.create else "missing", cause)
            elif cause:
                outcomes[key] = Outcome(key, "unknown", cause)
            else:
                outcomes[key] = Outcome(key, "locked", _accepted(key, entries))
    needed = declared.union(k for k, e in entries.items() if e.manifest not in (owner, None))
    needed.update(*(_with_own_entries(entries[key]) for key in needed & entries.keys()))
    kept = {key: entry for key, entry in entries.items() if key in needed}
    return Lock(kept, _versions(patches, upstream, old)), list(outcomes.values())


def _keys(manifest: Manifest) -> dict[tuple[str, str | None], str]:
    """The key of each path and `like`: the path alone, unless that would not tell them apart."""
    pairs = {(one.path, one.like) for patch in manifest.patches.values() for one in patch.targets}
    uses = Counter(path for path, _ in pairs)
    return {(path, like): long_key(path, like) if uses[path] > 1 else path for path, like in pairs}


def _entry(
    upstream: Upstream, target: Target, found: Definition, family: Family | None = None
) -> LockedTarget:
    origin = upstream.origin(target.path)
    if family and is_pattern(target.path):
        # The reference's definition is kept for diffs. Matches have parameters of their own.
        found = define(upstream.reader, target.like) if target.like else Definition("pattern")
        entry = entry_for(found, origin)._replace(
            kind="pattern" if family.matches else "absent",
            signature=None,
            fingerprint=found.fingerprint or fingerprint(family.members),
        )
    else:
        entry = entry_for(found, origin)
    remember(found)
    return entry._replace(reference=family.reference, matches=family.members) if family else entry


def _renamed(
    manifest: Manifest, upstream: Upstream, path: str, like: str | None
) -> tuple[str, ...] | None:
    """The parameters that replacements call something else. A path's patches share its entry."""
    found: set[str] = set()
    for patch in manifest.patches.values():
        for target in patch.targets:
            if target.like != like:
                continue
            if target.path == path or (not like and _is_match(path, target.path)):
                model = like if like and is_pattern(path) else path
                theirs = upstream.define(target._replace(path=model))
                found |= renamed_parameters(upstream.reader_for(patch), target, theirs)
    return tuple(sorted(found)) or None


def _is_match(path: str, pattern: str) -> bool:
    """Any beginning of the path may be its module."""
    if not is_pattern(pattern):
        return False
    modules = prefixes(path.split("."))[:-1]
    return any(matches(pattern, module, path.removeprefix(f"{module}.")) for module in modules)


def _accepted(key: str, entries: Mapping[str, LockedTarget]) -> str:
    """A sentence on the renamed parameters in an entry and in those of its matches, if any."""
    paths = (key, *_with_own_entries(entries[key]))
    renamed = sorted({pair for path in paths for pair in entries[path].renamed or ()})
    if not renamed:
        return ""
    return f"the replacement has {', '.join(renamed)}. A caller that passes it by name will fail."


def _with_own_entries(entry: LockedTarget) -> tuple[str, ...]:
    """The matches of a pattern without `like`, which no reference stands for."""
    return entry.matches or () if entry.reference is None else ()


def _versions(patches: Sequence[Patch], upstream: Upstream, old: Lock) -> dict[str, str]:
    versions = dict(old.packages)
    for patch in patches:
        for name in ranges.packages(ranges.conditions(patch)):
            kept = name in versions and upstream.releases and not upstream.gives(name)
            if not kept and (version := upstream.version(name)):
                versions[name] = version
    return versions
