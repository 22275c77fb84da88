"""The packages that a command looks at: the given releases, over what is installed."""

import ast
import os
from collections.abc import Sequence
from functools import cached_property
from importlib.metadata import Distribution, PackageNotFoundError, distribution, distributions
from typing import NamedTuple

from packaging.utils import canonicalize_name

from registry._errors import LockError
from registry._model import Manifest, Patch, Target, split_path
from registry._patterns import is_pattern, literal_start
from registry._plan.local_modules import LocalModules, predicates_of, replacements_of
from registry._source.reader.definition import Definition, define
from registry._source.reader.families import Families, Family
from registry._source.reader.finder import Finder
from registry._source.reader.homes import Homes
from registry._source.reader.reader import Reader
from registry._source.reader.things import Module, Value
from registry._tools.upgrade import ranges
from registry._tools.upgrade.releases import Release, name_of
from registry._versions import overrides


class Origin(NamedTuple):
    """The distribution that a target belongs to."""

    package: str | None = None
    version: str | None = None
    guessed: bool = False  # there is no metadata, and the name is the module's

    def __str__(self) -> str:
        return " ".join(filter(None, (self.package, self.version)))


class Upstream:
    def __init__(self, manifest: Manifest, releases: Sequence[Release] = ()) -> None:
        self.releases = releases
        targets = [one for patch in manifest.patches.values() for one in patch.targets]
        self._paths = [path for one in targets for path in (one.path, one.like) if path]
        self._named = {
            name
            for patch in manifest.patches.values()
            for name in ranges.packages(ranges.conditions(patch))
        }
        self._given = {
            name: one
            for release in releases
            for one in release.distributions
            if (name := name_of(one))
        }
        # A module that the release has dropped must not be found in the installed one.
        self._only_in: dict[str, tuple[str, ...]] = {
            top: () for name in self._given for top in _installed_modules(name)
        }
        given: dict[str, tuple[str, ...]] = {}
        for release in releases:
            for top, folders in release.modules.items():
                given[top] = (*folders, *given.get(top, ()))
        self._only_in.update(given)
        self._only_in.pop("registry", None)
        self.tops = {*map(_top, self._paths), *given}  # the top-level packages under examination
        self._folders = manifest.folders
        self.reader = Reader(Finder(self._only_in, last=self._folders))
        self.homes = Homes(self.reader)
        self.families = Families(self.reader)
        self._readers: dict[object, Reader] = {}
        self._origins: dict[Module, Origin] = {}
        self._versions: dict[str, str | None] = {}

    def define(self, target: Target) -> Definition:
        """For a pattern, that is the module or class that its parts without wildcards name."""
        if is_pattern(target.path):
            return define(self.reader, literal_start(target.path))
        return define(self.reader, target.path, module=target.action == "module")

    def family(self, target: Target) -> Family | None:
        """None for a plain path without `like`."""
        is_family = is_pattern(target.path) or target.like
        if not is_family:
            return None
        return self.families.survey(target.path, target.like, target.variants)

    def reader_for(self, patch: Patch) -> Reader:
        """Reads as `apply` imports: only a module that the patch names is first looked for beside
        the manifest, and none is for a manifest in a package."""
        local = LocalModules(self._folders)
        local.add(patch, [*replacements_of(patch), *predicates_of(patch)])
        targeted = set(map(_top, self._paths))
        beside = {top: (folder,) for top, folder in local.found.items() if top not in targeted}
        if not beside:
            return self.reader
        key = frozenset(beside.items())
        if key not in self._readers:
            self._readers[key] = Reader(Finder(self._only_in | beside, last=self._folders))
        return self._readers[key]

    def is_given(self, path: str) -> bool:
        """Whether a path is read from one of the releases."""
        return _top(path) in self._only_in

    def bears_on(self, target: Target) -> bool:
        return self.is_given(target.path) or self.is_given(target.like or target.path)

    def require_bearing(self) -> None:
        """A release that holds none of the targets would pass every check."""
        if not any(map(self.is_given, self._paths)) and not self._named & self._given.keys():
            release = self.releases[0]
            held = ", ".join(list(release.modules)[:8]) or "no Python modules"
            raise LockError(
                f"--against {release.given}: no target of the manifest is in there; it holds "
                f"{held}. For a source tree, give the folder that contains the package."
            )

    def gives(self, package: str) -> bool:
        return canonicalize_name(package) in {*self._given, *self._folder_versions}

    def would_hold(self, package: str, path: str) -> bool:
        """Whether the distribution is there, in the place where `path` is looked for."""
        name = canonicalize_name(package)
        return name in self._given or (not self.is_given(path) and _installed(name) is not None)

    def version(self, package: str) -> str | None:
        """None if the package is not there, or does not say."""
        name = canonicalize_name(package)
        if name not in self._versions:
            if name in self._given:
                version: str | None = self._given[name].version
            elif name in self._folder_versions:
                version = self._folder_versions[name]
            else:
                found = _installed(name)
                version = overrides().get(name) or (found.version if found else None)
            self._versions[name] = ranges.comparable(version)
        return self._versions[name]

    @cached_property
    def _folder_versions(self) -> dict[str, str | None]:
        """The packages of source folders that have no metadata."""
        origins = [self.origin(path) for path in self._paths if self.is_given(path)]
        return {origin.package: origin.version for origin in origins if origin.package}

    def origin(self, path: str) -> Origin:
        names = split_path(path)[0]
        for length in range(1, len(names) + 1):
            module = self.reader.module(".".join(names[:length]))
            if module is None:
                break
            if not module.location.is_namespace:
                if module not in self._origins:
                    self._origins[module] = self._origin(module)
                return self._origins[module]
        return Origin()

    def _origin(self, module: Module) -> Origin:
        given = self.is_given(module.name)
        guess = canonicalize_name(module.name)
        owner = self._given_owner(module, guess) if given else _installed_owner(module, guess)
        name = (owner and name_of(owner)) or guess
        if given and owner:
            return Origin(name, owner.version)
        version = overrides().get(name) or (owner.version if owner else self._says(module))
        return Origin(name, version, guessed=owner is None)

    def _given_owner(self, module: Module, guess: str) -> Distribution | None:
        for release in reversed(self.releases):
            roots = tuple(f"{root}{os.sep}" for root in release.modules.get(module.top, ()))
            if (module.location.file or "").startswith(roots):
                if len(release.distributions) == 1:
                    return release.distributions[0]
                return _recorded_owner(module) or self._given.get(guess)
        return None

    def _says(self, module: Module) -> str | None:
        match self.reader.member(module, "__version__"):
            case [Value(node=ast.Constant(str() as version))]:
                return version
        return None


def _top(path: str) -> str:
    return split_path(path)[0][0]


def _installed(name: str) -> Distribution | None:
    try:
        return distribution(name)
    except PackageNotFoundError:
        return None


def _installed_modules(name: str) -> set[str]:
    installed = _installed(name)
    record = (installed and installed.read_text("RECORD")) or ""
    files = (line.partition(",")[0] for line in record.splitlines())
    return {file.partition("/")[0].removesuffix(".py") for file in files if file.endswith(".py")}


def _installed_owner(module: Module, guess: str) -> Distribution | None:
    # An editable install lists no source files, so there the name has to do.
    return _recorded_owner(module) or _installed(guess)


def _recorded_owner(module: Module) -> Distribution | None:
    """The distribution whose RECORD lists a module. Searched as text: parsing them all is slow."""
    file = module.location.file
    if file is None:
        return None
    parts = file.split(os.sep)
    depth = module.name.count(".") + 1 + bool(module.location.folders)
    line = f"\n{'/'.join(parts[-depth:])},"
    for one in distributions(path=[os.sep.join(parts[:-depth])]):
        if line in f"\n{one.read_text('RECORD')}":
            return one
    return None
