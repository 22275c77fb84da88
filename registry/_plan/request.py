"""Which of a manifest's patches a call asks for. This is the same on every machine."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from registry._bundle import BUILTIN_MANIFEST, find_manifest
from registry._errors import ManifestError, suggest, suggester
from registry._log import warn, warn_once
from registry._model import Manifest, Patch, Profile
from registry._plan.conflicts import refuse_conflicting_profiles
from registry._plan.options import Options

T = TypeVar("T")
Names = str | Iterable[str] | None
ManifestPath = str | os.PathLike[str] | None


class Request(NamedTuple):
    """One `apply`, up to the point where it depends on the machine. Workers are given these."""

    file: str | None = None
    profiles: tuple[str, ...] = ()  # as they were named
    patches: tuple[Patch, ...] = ()  # the manifest's, then the registered ones
    defaults: Mapping[str, Any] = {}
    disabled: Mapping[str, str] = {}  # patch id -> by what
    excludes: Mapping[str, tuple[str, ...]] = {}  # each profile in use -> those it conflicts with
    folders: tuple[str, ...] = ()  # where replacement modules may lie
    options: object = None  # as the caller gave them
    strict: bool = False
    patient: bool = False  # whether a target waits for a package that is absent as yet


def read_request(
    profile: Names,
    manifest: ManifestPath,
    options: object = None,
    enable: Names = (),
    disable: Names = (),
    registered: Mapping[str, Patch] = {},
) -> Request:
    """The request that the arguments of `apply` make. The manifest is read if it is needed."""
    profiles, enabled, disabled = as_names(profile), as_names(enable), as_names(disable)
    switches = {"enable": enabled, "disable": disabled}
    switches |= {v: listed_in(v) for v in ("PATCH_REGISTRY_ENABLE", "PATCH_REGISTRY_DISABLE")}
    enabled += switches["PATCH_REGISTRY_ENABLE"]
    is_builtin = os.path.realpath(find_manifest(manifest)) == BUILTIN_MANIFEST
    if profiles or manifest or not is_builtin or {*enabled, *disabled} - {*registered}:
        from registry._manifest import load

        declared = load(manifest)
    else:
        declared = Manifest()
    known, near = {*declared.patches, *registered}, suggester()
    problems = [
        f"{declared.file}: there is no patch {id_!r}, which {source} names.{near(id_, known)}"
        for source, ids in switches.items()
        for id_ in ids
        if declared.file and id_ not in known
    ]
    if problems:
        raise ManifestError("\n".join(problems))
    request = select(declared, profiles, enabled, disabled)
    if strays := [patch.id for patch in in_no_profile(declared) if patch.id not in enabled]:
        warn_once(
            f"{declared.file}: left out, as no profile has them: {', '.join(strays)}. List each "
            "under a profile's `patches`, or give it `enabled: false` to keep it for `enable`."
        )
    patches = (*request.patches, *registered.values())
    tested = {name for p in patches for block in p.blocks() for name in block.get("options", ())}
    for sentence in Options(request.defaults, options).misspelt({*request.defaults, *tested}):
        warn(sentence)
    return request._replace(patches=patches, options=options)


def select(
    manifest: Manifest,
    profiles: Sequence[str] = (),
    enable: Sequence[str] = (),
    disable: Sequence[str] = (),
) -> Request:
    """`enable` also adds a patch that the profiles do not have. Disabling wins over it."""
    known = manifest.profiles
    problems = [
        f"{manifest.file}: there is no profile {name!r}."
        + (suggest(name, known) or f" It has: {', '.join(known) or 'none'}.")
        for name in profiles
        if name not in known
    ]
    if problems and manifest.file == BUILTIN_MANIFEST:
        problems += ["This is the bundled manifest, which serves where there is no patches.yaml."]
    if problems:
        raise ManifestError("\n".join(problems))
    named = tuple(profiles) or (("default",) if "default" in known else ())
    used = with_ancestors(manifest, named)
    excludes = {profile.name: profile.conflicts for profile in used}
    refuse_conflicting_profiles(excludes)

    defaults = dict(manifest.options)
    for profile in used:
        defaults.update(profile.options)
    ids = [id_ for profile in used for id_ in profile.patches] if used else _loose(manifest)
    chosen = [manifest.patches[i] for i in dict.fromkeys([*ids, *enable]) if i in manifest.patches]
    disabled = {p.id: "by `enabled: false`" for p in chosen if not p.enabled and p.id not in enable}
    disabled |= dict.fromkeys(disable, "on request")
    patches = tuple(in_order(chosen, lambda patch: patch))
    return Request(manifest.file, named, patches, defaults, disabled, excludes, manifest.folders)


def in_no_profile(manifest: Manifest) -> list[Patch]:
    """The enabled patches that a file with profiles declares and none of them lists."""
    if all(profile.file != manifest.file for profile in manifest.profiles.values()):
        return []
    listed = {id_ for profile in manifest.profiles.values() for id_ in profile.patches}
    own = (patch for patch in manifest.patches.values() if patch.file == manifest.file)
    return [patch for patch in own if patch.enabled and patch.id not in listed]


def as_names(value: Names) -> tuple[str, ...]:
    """One name, several, or several in one comma-separated string."""
    items = [value] if isinstance(value, str) else list(value or ())
    if not all(isinstance(item, str) for item in items):
        raise ManifestError(f"expected a name or a list of names, not {value!r}.")
    names = (name.strip() for item in items for name in item.split(","))
    return tuple(dict.fromkeys(filter(None, names)))


def listed_in(variable: str) -> tuple[str, ...]:
    return as_names(os.environ.get(variable))


def in_order(items: list[T], patch_of: Callable[[T], Patch]) -> list[T]:
    """As listed, except that each patch comes after those that its `after` names."""
    if not any(patch_of(item).after for item in items):
        return items
    by_id = {patch_of(item).id: item for item in items}
    return _ordered(items, lambda item: [by_id[i] for i in patch_of(item).after if i in by_id])


def with_ancestors(manifest: Manifest, names: Iterable[str]) -> list[Profile]:
    """These profiles and all that they extend, each after its parents."""
    known = manifest.profiles
    return _ordered((known[name] for name in names), lambda p: (known[name] for name in p.extends))


def _ordered(items: Iterable[T], before: Callable[[T], Iterable[T]]) -> list[T]:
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


def _loose(manifest: Manifest) -> list[str]:
    """With no profile: the patches of files that have none. Including `builtin` adds nothing."""
    organised = {profile.file for profile in manifest.profiles.values()}
    if manifest.file in organised:
        return []
    return [patch.id for patch in manifest.patches.values() if patch.file not in organised]
