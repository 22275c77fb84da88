"""Builds the next lock from the previous one and what source shows now."""

import os
from collections.abc import Sequence
from typing import Literal, NamedTuple

from registry._manifest.lockfile import Lock, LockedTarget
from registry._model import ALTERNATIVE, Manifest, Patch
from registry._source.definition import Definition
from registry._tools.upgrade import ranges
from registry._tools.upgrade.diffs import remember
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
    declared = {target.path for patch in manifest.patches.values() for target in patch.targets}
    entries = {
        path: entry
        for path, entry in old.targets.items()
        if path in declared or entry.manifest not in (owner, None)
    }
    outcomes: dict[str, Outcome] = {}
    for patch, target in ((one, target) for one in patches for target in one.targets):
        path, found = target.path, upstream.define(target)
        if path in outcomes and outcomes[path].state != "kept":
            continue
        excluded = ranges.exclusion(ranges.conditions(patch, target), upstream.version)
        cause = found.obstacle.cause if found.obstacle else ""
        if path in old.targets and upstream.releases and not upstream.is_given(path):
            outcomes[path] = Outcome(path, "kept", "it is not in the given source")
        elif path in old.targets and (
            found.is_uninstalled or (excluded and found.kind == "absent")
        ):
            outcomes[path] = Outcome(path, "kept", excluded or cause)
        elif found.is_uninstalled:
            outcomes[path] = Outcome(path, "created" if target.create else "unknown", cause)
        else:
            entry = entry_for(found, upstream.origin(path))
            entries[path] = entry._replace(manifest=owner)
            remember(found)
            if found.kind == "absent":
                outcomes[path] = Outcome(path, "created" if target.create else "missing", cause)
            else:
                outcomes[path] = Outcome(path, "unknown" if cause else "locked", cause)
    return Lock(entries, _versions(patches, upstream, old)), list(outcomes.values())


def _versions(patches: Sequence[Patch], upstream: Upstream, old: Lock) -> dict[str, str]:
    versions = dict(old.packages)
    for patch in patches:
        for name in ranges.packages(ranges.conditions(patch)):
            kept = name in versions and upstream.releases and not upstream.gives(name)
            if not kept and (version := upstream.version(name)):
                versions[name] = version
    return versions
