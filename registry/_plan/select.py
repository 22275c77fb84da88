"""Which of a manifest's patches a request names. This is the same on every machine."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from registry._bundle import BUILTIN_MANIFEST
from registry._errors import ConflictError, ManifestError, suggest
from registry._model import Manifest, Patch, Profile

T = TypeVar("T")


class Selection(NamedTuple):
    """The patches of some profiles, with their default options. Workers are given these."""

    file: str | None = None
    profiles: tuple[str, ...] = ()  # as they were named
    patches: tuple[Patch, ...] = ()
    defaults: Mapping[str, Any] = {}
    disabled: Mapping[str, str] = {}  # patch id -> by what
    excludes: Mapping[str, tuple[str, ...]] = {}  # each profile in use -> those it conflicts with
    folders: tuple[str, ...] = ()


def as_names(value: str | Iterable[str] | None) -> tuple[str, ...]:
    """One name, several, or several in one comma-separated string."""
    items = [value] if isinstance(value, str) else list(value or ())
    if not all(isinstance(item, str) for item in items):
        raise ManifestError(f"expected a name or a list of names, not {value!r}.")
    names = (name.strip() for item in items for name in item.split(","))
    return tuple(dict.fromkeys(filter(None, names)))


def select(
    manifest: Manifest,
    profiles: Sequence[str] = (),
    enable: Sequence[str] = (),
    disable: Sequence[str] = (),
) -> Selection:
    """`enable` also adds a patch that the profiles do not have. Disabling wins over it."""
    problems = [
        f"{manifest.file}: there is no profile {name!r}."
        + (
            suggest(name, manifest.profiles)
            or f" It has: {', '.join(manifest.profiles) or 'none'}."
        )
        for name in profiles
        if name not in manifest.profiles
    ]
    if problems and manifest.file == BUILTIN_MANIFEST:
        problems.append(
            "This is the bundled manifest, which serves where there is no patches.yaml."
        )
    if problems:
        raise ManifestError("\n".join(problems))
    named = tuple(profiles) or (("default",) if "default" in manifest.profiles else ())
    used = with_ancestors(manifest, named)
    excludes = {profile.name: profile.conflicts for profile in used}
    refuse_conflicts(excludes)

    defaults = dict(manifest.options)
    for profile in used:
        defaults.update(profile.options)
    ids = [id_ for profile in used for id_ in profile.patches] if used else _loose(manifest)
    patches = [
        manifest.patches[id_] for id_ in dict.fromkeys([*ids, *enable]) if id_ in manifest.patches
    ]
    disabled = {
        p.id: "by `enabled: false`" for p in patches if not p.enabled and p.id not in enable
    }
    disabled.update(dict.fromkeys(disable, "on request"))
    return Selection(
        manifest.file,
        named,
        tuple(in_order(patches)),
        defaults,
        disabled,
        excludes,
        manifest.folders,
    )


def from_environment(variable: str) -> tuple[str, ...]:
    return as_names(os.environ.get(variable))


def refuse_conflicts(excludes: Mapping[str, tuple[str, ...]]) -> None:
    for name, others in excludes.items():
        for other in others:
            if other in excludes:
                raise ConflictError(f"profiles {name!r} and {other!r} conflict. Use one of them.")


def in_order(patches: Sequence[Patch]) -> list[Patch]:
    """As listed, except that each comes after those that its `after` names."""
    if not any(patch.after for patch in patches):
        return list(patches)
    by_id = {patch.id: patch for patch in patches}
    return ordered(patches, lambda patch: [by_id[id_] for id_ in patch.after if id_ in by_id])


def ordered(items: Iterable[T], before: Callable[[T], Iterable[T]]) -> list[T]:
    """The items and all that must precede them, each once. Chains may be thousands long."""
    result: list[T] = []
    seen: set[int] = set()
    stack: list[tuple[list[T], Any]] = [([], iter(items))]
    while stack:
        for item in stack[-1][1]:
            if id(item) not in seen:
                seen.add(id(item))
                stack.append(([item], iter(before(item))))
                break
        else:
            result += stack.pop()[0]
    return result


def with_ancestors(manifest: Manifest, names: Iterable[str]) -> list[Profile]:
    """These profiles and all that they extend, each after its parents."""
    known = manifest.profiles
    return ordered((known[name] for name in names), lambda p: (known[name] for name in p.extends))


def _loose(manifest: Manifest) -> list[str]:
    """With no profile: the patches of files that have none. Including `builtin` adds nothing."""
    organised = {profile.file for profile in manifest.profiles.values()}
    if manifest.file in organised:
        return []
    return [patch.id for patch in manifest.patches.values() if patch.file not in organised]
