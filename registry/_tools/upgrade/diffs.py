"""The locked source, which the lock itself holds only as a fingerprint, and diffs against it."""

import difflib
import json
import re
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement

from registry._errors import LockError
from registry._manifest.lockfile import LockedTarget
from registry._model import Manifest, Target
from registry._source.reader.definition import Definition
from registry._tools.cache import cache_folder
from registry._tools.upgrade.releases import Progress, fetch
from registry._tools.upgrade.upstream import Origin, Upstream


class Copy(NamedTuple):
    """What the cache keeps of a definition."""

    text: str
    unannotated: str | None


def _cached(digest: str) -> Path:
    return cache_folder("definitions") / (re.sub(r"\W", "_", digest) + ".json")


def remember(found: Definition) -> None:
    """Keeps a definition for later diffs. Without a usable cache, they cost a download."""
    if found.fingerprint:
        with suppress(OSError):
            path = _cached(found.fingerprint)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(Copy(found.text, found.unannotated)))


def _recall(digest: str) -> Copy | None:
    """None also for a file that a crash has emptied or cut short."""
    with suppress(OSError, ValueError, TypeError):
        return Copy(*json.loads(_cached(digest).read_text()))
    return None


class LockedSource:
    """Finds locked definitions: in the cache, among the installed packages, or by download."""

    def __init__(self, manifest: Manifest, scratch: Path, progress: Progress) -> None:
        self._manifest = manifest
        self._scratch = scratch
        self._progress = progress
        self._installed = Upstream(manifest)
        self._fetched: dict[Origin, Upstream | None] = {}

    def completed(self, target: Target, entry: LockedTarget) -> LockedTarget:
        """An entry of an older lock, with the `unannotated` that its source has."""
        old = self._copy(target, entry)
        return entry._replace(unannotated=old.unannotated) if old else entry

    def diff(self, target: Target, entry: LockedTarget, text: str, origin: Origin) -> str | None:
        old = self._copy(target, entry)
        if old is None:
            return None
        locked = Origin(entry.package, entry.version)
        labels = f"{locked} (locked)".strip(), str(origin)
        lines = difflib.unified_diff(old.text.splitlines(), text.splitlines(), *labels, lineterm="")
        return "\n".join(lines) or None

    def _copy(self, target: Target, entry: LockedTarget) -> Copy | None:
        if entry.fingerprint is None:
            return None
        if copy := _recall(entry.fingerprint):
            return copy
        locked = Origin(entry.package, entry.version)
        installed = self._installed.origin(target.path).version == entry.version
        upstream = self._installed if installed else self._download(locked)
        found = upstream.define(target) if upstream else None
        # Branches can share a version number, so only the fingerprint proves it is the same.
        if found is None or found.fingerprint != entry.fingerprint:
            return None
        remember(found)
        return Copy(found.text, found.unannotated)

    def _download(self, locked: Origin) -> Upstream | None:
        if locked not in self._fetched:
            self._fetched[locked] = None
            if locked.package and locked.version:
                self._progress(f"Fetching {locked}, the locked version, for diffs")
                try:
                    requirement = Requirement(f"{locked.package}=={locked.version}")
                    work = Path(tempfile.mkdtemp(dir=self._scratch))
                    release = fetch(requirement, work, waits_for_index=False)
                    self._fetched[locked] = Upstream(self._manifest, [release])
                except (LockError, InvalidRequirement):
                    self._progress(f"No diffs against {locked}: pip could not get its wheel")
        return self._fetched[locked]
