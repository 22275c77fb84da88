"""Diffs against the locked source, which the lock itself holds only as a fingerprint."""

import difflib
import os
import re
import tempfile
from contextlib import suppress
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from registry._errors import LockError
from registry._manifest.lockfile import LockedTarget, write_atomically
from registry._model import Manifest, Target
from registry._tools.upgrade.releases import Progress, fetch
from registry._tools.upgrade.upstream import Origin, Upstream


def _cached(fingerprint: str) -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(home, "patch-registry", "definitions", re.sub(r"\W", "_", fingerprint))


def remember(fingerprint: str | None, text: str) -> None:
    """Keeps a definition for later diffs. Without a usable cache, they cost a download."""
    if fingerprint:
        with suppress(OSError):
            path = _cached(fingerprint)
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(str(path), text)


class LockedSource:
    """Finds locked definitions: in the cache, among the installed packages, or by download."""

    def __init__(self, manifest: Manifest, scratch: Path, progress: Progress) -> None:
        self._manifest = manifest
        self._scratch = scratch
        self._progress = progress
        self._installed = Upstream(manifest)
        self._fetched: dict[Origin, Upstream | None] = {}

    def diff(self, target: Target, entry: LockedTarget, text: str, origin: Origin) -> str | None:
        old = self._text(target, entry)
        if old is None:
            return None
        locked = Origin(entry.package, entry.version)
        labels = f"{locked} (locked)".strip(), str(origin)
        lines = difflib.unified_diff(old.splitlines(), text.splitlines(), *labels, lineterm="")
        return "\n".join(lines) or None

    def _text(self, target: Target, entry: LockedTarget) -> str | None:
        if entry.fingerprint is None:
            return None
        with suppress(OSError, UnicodeError):
            return _cached(entry.fingerprint).read_text(encoding="utf-8")
        locked = Origin(entry.package, entry.version)
        installed = self._installed.origin(target.path).version == entry.version
        upstream = self._installed if installed else self._download(locked)
        found = upstream.define(target) if upstream else None
        # Branches can share a version number, so only the fingerprint proves it is the same.
        if found is None or found.fingerprint != entry.fingerprint:
            return None
        remember(entry.fingerprint, found.text)
        return found.text

    def _download(self, locked: Origin) -> Upstream | None:
        if locked not in self._fetched:
            self._fetched[locked] = None
            if locked.package and locked.version:
                self._progress(f"Fetching {locked}, the locked version, for diffs")
                try:
                    requirement = Requirement(f"{locked.package}=={locked.version}")
                    work = Path(tempfile.mkdtemp(dir=self._scratch))
                    release = fetch(requirement, work, patient=False)
                    self._fetched[locked] = Upstream(self._manifest, [release])
                except (LockError, InvalidRequirement):
                    self._progress(f"No diffs against {locked}: pip could not get its wheel")
        return self._fetched[locked]
