"""Reading and writing `patches.lock`."""

import json
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from registry._errors import LockError

NAME = "patches.lock"
VERSION = 1


class LockedTarget(NamedTuple):
    """What one target looked like."""

    kind: str  # as `Definition.kind`, or "absent", "unknown" or "pattern"
    package: str | None = None
    version: str | None = None
    defined: str | None = None  # the dotted name at the end of all re-exports
    signature: str | None = None
    fingerprint: str | None = None
    unannotated: str | None = None  # the fingerprint without annotations; older locks have none
    reference: str | None = None  # for a target with `like`: the digest of that definition
    matches: tuple[str, ...] | None = None  # for a pattern or `like`: the paths that it patches
    renamed: tuple[str, ...] | None = None  # as `x as hidden`: accepted names in a replacement
    unread: str | None = None  # optional packages that were not there to read
    manifest: str | None = None  # manifests in one folder share the lock, and prune only their own


class Lock(NamedTuple):
    """The contents of a lock file."""

    targets: Mapping[str, LockedTarget] = {}
    packages: Mapping[str, str] = {}  # versions of the packages that conditions name


def lock_path(manifest_file: str) -> str:
    return os.path.join(os.path.dirname(manifest_file), NAME)


def long_key(path: str, like: str | None) -> str:
    """The key of an entry where several targets share a path and differ in `like`."""
    return f"{path} like {like}" if like else path


def entry_of(
    targets: Mapping[str, LockedTarget], path: str, like: str | None
) -> LockedTarget | None:
    return targets.get(long_key(path, like)) or targets.get(path)


def read(path: str) -> Lock | None:
    """The lock at `path`, or None if there is no such file."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            return _parse(json.load(file), path)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise LockError(f"{path}: cannot read the lock: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise LockError(
            f"{path}: the lock is damaged: {error}. Restore it from version control, "
            "or delete it and run 'patch-registry lock'."
        ) from None


def _parse(data: Any, path: str) -> Lock:
    version = data.get("version") if isinstance(data, dict) else None
    if type(version) is not int or version < 1:
        raise ValueError("it has no format version")
    if version > VERSION:
        raise LockError(
            f"{path}: the lock has format {version}, and this patch-registry reads formats up to "
            f"{VERSION}. Upgrade patch-registry."
        )
    targets, packages = data.get("targets"), data.get("packages", {})
    if not isinstance(targets, dict):
        raise ValueError("'targets' is not a mapping")
    if not isinstance(packages, dict) or not all(isinstance(v, str) for v in packages.values()):
        raise ValueError("'packages' is not a mapping of names to versions")
    return Lock({name: _entry(name, fields) for name, fields in targets.items()}, packages)


def _entry(name: str, fields: Any) -> LockedTarget:
    if not isinstance(fields, dict) or not isinstance(fields.get("kind"), str):
        raise ValueError(f"the entry of {name!r} has no kind")
    known = {key: fields[key] for key in LockedTarget._fields if fields.get(key) is not None}
    for key, value in known.items():
        if key in ("matches", "renamed"):
            if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
                raise ValueError(f"the {key} of {name!r} are not a list of strings")
            known[key] = tuple(value)
        elif not isinstance(value, str):
            raise ValueError(f"the {key} of {name!r} is not a string")
    if known["kind"] not in ("absent", "unknown") and "fingerprint" not in known:
        raise ValueError(f"the entry of {name!r} has no fingerprint")
    return LockedTarget(**known)


def write(path: str, lock: Lock) -> None:
    """Replace the file in one step, so that a failure or a crash leaves the old one whole."""
    targets = {
        name: {key: value for key, value in entry._asdict().items() if value is not None}
        for name, entry in sorted(lock.targets.items())
    }
    data = {"version": VERSION, "packages": dict(sorted(lock.packages.items())), "targets": targets}
    try:
        _replace(os.path.realpath(path), json.dumps(data, indent=2) + "\n")
    except OSError as error:
        raise LockError(f"{path}: cannot write the lock: {error.strerror}.") from None


def _replace(path: str, text: str) -> None:
    draft = f"{path}.{os.getpid()}.tmp"
    try:
        with open(draft, "w", encoding="utf-8", newline="\n") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        if os.path.exists(path):
            os.chmod(draft, os.stat(path).st_mode)
        os.replace(draft, path)
    finally:
        if os.path.exists(draft):
            os.remove(draft)
