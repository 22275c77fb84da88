"""Which of a manifest's patches a call asks for. This is the same on every machine."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from registry._bundle import BUILTIN_MANIFEST, chosen_manifest, file_of
from registry._errors import ManifestError, suggest
from registry._log import warn, warn_once
from registry._model import Manifest, Patch, Settings, ambiguity, meanings
from registry._plan.conflicts import refuse_conflicting_profiles
from registry._plan.options import Options
from registry._plan.order import in_order, with_ancestors
from registry._plan.switches import Names, as_names, is_long, listed_in, switched

ManifestPath = str | os.PathLike[str] | None


class Authority(NamedTuple):
    """Of two requests for a package's patches, the greater decides. Earlier fields weigh more."""

    started_the_job: bool
    is_a_user_of_the_package: bool
    is_the_default_registry: bool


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
    launched: bool = False  # by `run`, before the program's first line
    registry_number: int = 0  # of the registry that applies it; 0 is the default one
    name: str | None = None  # its manifest's
    packages: Mapping[str, Settings] = {}
    overrides: Mapping[str, Mapping[str, Any]] = {}  # of packages' patches: fields by long id
    declared: Mapping[str, Patch] = {}  # all patches of those packages, selected or not
    rulers: tuple[Any, ...] = ()  # requests that have a say in it, though they are not applied
    scope: Any = None  # the objects of `on=`, which cannot travel

    def authority(self, package: str) -> Authority:
        return Authority(
            started_the_job=self.launched,
            is_a_user_of_the_package=self.name != package,
            is_the_default_registry=self.registry_number == 0,
        )

    def rules(self, other: "Request", package: str) -> bool:
        """Whether it has a say in another's patches of a package. Any user can say `off`."""
        if self.scope:
            return False  # what is meant for one model says nothing of others
        overrides = any(id_.startswith(f"{package}/") for id_ in self.overrides)
        if self.authority(package) > other.authority(package):
            return overrides or package in self.packages
        return overrides and self.name != package

    def is_kin(self, other: "Request") -> bool:
        """Whether both are for the same profiles of one manifest, registry and model."""
        if (self.registry_number, self.file) != (other.registry_number, other.file):
            return False
        if self.scope or other.scope:
            if not (self.scope and other.scope and self.scope.is_same_model(other.scope)):
                return False
        # A package that applies its manifest does not switch off what the user started it with.
        if self.name and self.launched != other.launched:
            return False
        return set(self.profiles) == set(other.profiles)

    def who(self) -> str:
        """Where it comes from, for a message."""
        return self.file or ("`run`" if self.launched else "`apply`")


def read_request(
    profile: Names,
    manifest: ManifestPath,
    options: object = None,
    enable: Names = (),
    disable: Names = (),
    registered: Mapping[str, Patch] = {},
    finds_manifest: bool = True,
) -> Request:
    """The request that the arguments of `apply` make. The manifest is read if it is needed.

    Without `finds_manifest`, that is only if a manifest or a profile is named.
    """
    profiles, enable, disable = as_names(profile), as_names(enable), as_names(disable)
    is_needed = bool(profiles or manifest)
    if finds_manifest and not is_needed:
        is_needed = _has_own_manifest() or _names_bundled_patch({*enable, *disable}, registered)
    declared = _load(manifest) if is_needed else Manifest()
    enabled, disabled = switched(declared, {*declared.patches, *registered}, enable, disable)
    request = select(declared, profiles, enabled, disabled)
    request = request._replace(patches=(*request.patches, *registered.values()), options=options)
    _warn_of_strays(declared, enabled)
    _warn_of_misspelt_options(request)
    if request.packages and manifest and os.environ.get("PATCH_REGISTRY_MANIFEST"):
        users = select(_load(None))._replace(patches=(), excludes={}, launched=True)
        request = request._replace(rulers=(users,))
    return request


def _has_own_manifest() -> bool:
    return os.path.realpath(file_of(chosen_manifest(None))) != BUILTIN_MANIFEST


def _names_bundled_patch(switches: set[str], registered: Mapping[str, Patch]) -> bool:
    names = switches.union(listed_in("PATCH_REGISTRY_ENABLE"))
    return any(name not in registered and not is_long(name) for name in names)


def _warn_of_strays(manifest: Manifest, enabled: Sequence[str]) -> None:
    if strays := [patch.id for patch in in_no_profile(manifest) if patch.id not in enabled]:
        warn_once(
            f"{manifest.file}: left out, as no profile has them: {', '.join(strays)}. List each "
            "under a profile's `patches`, or give it `enabled: false` to keep it for `enable`."
        )


def _warn_of_misspelt_options(request: Request) -> None:
    known = set(request.defaults)
    for patch in request.patches:
        for block in patch.blocks():
            known.update(block.get("options", ()))
    for sentence in Options(request.defaults, request.options).misspelt(known):
        warn(sentence)


def _load(manifest: ManifestPath) -> Manifest:
    from registry._manifest import load  # only now, as it imports pydantic

    return load(manifest)


def select(
    manifest: Manifest,
    profiles: Sequence[str] = (),
    enable: Sequence[str] = (),
    disable: Sequence[str] = (),
) -> Request:
    """`enable` also adds a patch that the profiles do not have. Disabling wins over it."""
    own = meanings("default", manifest.profiles, manifest.name)
    named = _profiles(manifest, profiles) or tuple(own)
    used = with_ancestors(manifest, named)
    excludes = {profile.name: profile.conflicts for profile in used}
    refuse_conflicting_profiles(excludes)

    defaults, packages = dict(manifest.options), dict(manifest.packages)
    for profile in used:
        defaults.update(profile.options)
        for name in profile.reaches:
            packages[name] = packages[name].updated(profile.options, is_own=name == profile.package)
    ids = [id_ for profile in used for id_ in profile.patches]
    owners = {manifest.profiles[name].package for name in named}
    if not profiles and owners.isdisjoint((None, manifest.name)):  # it has no `default` of its own
        ids += _loose(manifest)
    chosen = [manifest.patches[i] for i in dict.fromkeys([*ids, *enable]) if i in manifest.patches]

    disabled = {p.id: "by `enabled: false`" for p in chosen if not p.enabled and p.id not in enable}
    disabled |= dict.fromkeys(disable, "on request")
    overrides = dict(manifest.overrides)
    for id_ in filter(is_long, (*enable, *disable)):
        overrides[id_] = {**overrides.get(id_, {}), "enabled": id_ not in disable}
    return Request(
        file=manifest.file,
        profiles=named,
        patches=tuple(in_order(chosen, lambda patch: patch)),
        defaults=defaults,
        disabled=disabled,
        excludes=excludes,
        folders=manifest.folders,
        name=manifest.name,
        packages=packages,
        overrides=overrides,
        declared={patch.id: patch for patch in manifest.patches.values() if patch.package},
    )


def _profiles(manifest: Manifest, names: Sequence[str]) -> tuple[str, ...]:
    """The long names of these profiles."""
    known, problems = manifest.profiles, []
    found = {name: meanings(name, known, manifest.name) for name in names}
    for name, candidates in found.items():
        if len(candidates) > 1:
            problems.append(f"{manifest.file}: the profile {ambiguity(name, candidates)}")
        elif not candidates:
            advice = suggest(name, known) or f" It has: {', '.join(known) or 'none'}."
            problems.append(f"{manifest.file}: there is no profile {name!r}.{advice}")
    if problems and manifest.file == BUILTIN_MANIFEST:
        problems += ["This is the bundled manifest, which serves where there is no patches.yaml."]
    if problems:
        raise ManifestError("\n".join(problems))
    return tuple(dict.fromkeys(candidates[0] for candidates in found.values()))


def in_no_profile(manifest: Manifest) -> list[Patch]:
    """The enabled patches that a file with profiles declares and none of them lists."""
    if all(profile.file != manifest.file for profile in manifest.profiles.values()):
        return []
    listed = {id_ for profile in manifest.profiles.values() for id_ in profile.patches}
    own = (patch for patch in manifest.patches.values() if patch.file == manifest.file)
    return [patch for patch in own if patch.enabled and patch.id not in listed]


def _loose(manifest: Manifest) -> list[str]:
    """With no profile: the patches of files that have none. Including `builtin` adds nothing."""
    organised = {profile.file for profile in manifest.profiles.values()}
    if manifest.file in organised:
        return []
    return [patch.id for patch in manifest.patches.values() if patch.file not in organised]
