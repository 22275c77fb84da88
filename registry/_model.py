"""Validated declarations, as plain tuples: workers use them without pydantic or yaml."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any, Literal, NamedTuple

# A validated `when` block, with the manifest's own keys and only those that were written.
When = Mapping[str, Any]

DEVICES = ("cpu", "cuda", "npu")
ALTERNATIVE = " | "  # between the locked signatures of a name that has several definitions

# The last two are implied: by a patch's `env`, and by `create` on an absent module.
Action = Literal["replace", "wrap", "value", "module", "edit", "env", "stub"]
State = Literal["applied", "pending", "skipped", "disabled", "failed", "displaced"]


class Target(NamedTuple):
    """One name to bind, and what to bind it to."""

    path: str  # `pkg.mod.Class.member`, `pkg.mod.TABLE[key]`, or a pattern
    action: Action
    replacement: Any  # a dotted name or the object itself; for an edit, each find, with and count
    # "global" is registry.compat's: only a name in a module that exists.
    create: bool | Literal["if-missing", "global"] = False
    force: bool = False
    optional: bool = False
    aliases: Literal["auto", "all", "deep", "none"] | tuple[str, ...] = "auto"  # or further names
    when: When | None = None  # unmet, it skips this target alone
    where: str = ""  # file:line
    signature: str | None = None  # as the lock file has it
    # For registry.compat: it is bound at once and bare, and stays on a class that is replaced.
    binds_as_mindspeed: bool = False
    like: str | None = None  # the definition whose code a match must have
    locked_reference: str | None = None  # the digest of that code, as the lock file has it
    tested_references: tuple[str, ...] = ()  # if there are any, the digests on which it binds
    variants: Mapping[str, str] = {}  # digests of other code, and the replacement's name for each
    compare: Mapping[str, float] | None = None  # tolerances, if `run --compare` may call it twice
    using: Mapping[str, str] = {}  # for an edit: further names, and the dotted name of each
    is_temporary: bool = False  # whether `registry.patched` has made it
    owner: Any = None  # the object that has it, if `patched` was given that instead of a path
    is_engines_own: bool = False  # it serves the users' patches, and is in no report

    @property
    def import_path(self) -> str | None:
        """The dotted name to import, if the replacement is given as one."""
        named = self.action in ("replace", "wrap", "module") and isinstance(self.replacement, str)
        return self.replacement if named else None


class Patch(NamedTuple):
    """Targets that are bound together, under one condition."""

    id: str
    targets: tuple[Target, ...]
    reason: str | None = None
    upstream: str | None = None
    remove_when: str | None = None
    verified: str | None = None  # what it was tested on
    hint: str | None = None  # what to do about an unmet `when`
    enabled: bool = True
    required: bool = False
    after: tuple[str, ...] = ()
    before_import: tuple[str, ...] = ()  # modules after whose import it comes too late
    after_import: tuple[str, ...] = ()  # packages for the end of whose imports it waits
    when: When | None = None
    env: Mapping[str, str] = {}
    env_defaults: tuple[str, ...] = ()  # those of `env` that yield to any other value
    package: str | None = None  # its manifest's `name`, with which its id begins
    tested_up_to: Mapping[str, str] = {}  # its manifest's, by package
    file: str | None = None  # real path of the manifest that declares it; None if registered
    where: str = ""  # file:line
    serial: int = 0  # counts the patches that `registry.patched` makes, from 1

    def blocks(self) -> Iterator[When]:
        """Every block of its own condition and of its targets'."""
        for when in (self.when, *(target.when for target in self.targets)):
            yield from blocks(when)

    def settings(self) -> list[Target]:
        """Its environment variables, as targets."""
        return [
            Target(name, "env", value, optional=name in self.env_defaults, where=self.where)
            for name, value in self.env.items()
        ]

    def label(self, target: Target | None = None) -> str:
        """How a message about this patch, or about one of its targets, begins."""
        label = f"{(target or self).where}: patch {self.id!r}".removeprefix(": ")
        return f"{label}, target {target.path}" if target else label


class Profile(NamedTuple):
    """A named selection of patches."""

    name: str
    description: str | None = None
    extends: tuple[str, ...] = ()
    conflicts: tuple[str, ...] = ()
    options: Mapping[str, Any] = {}
    patches: tuple[str, ...] = ()
    file: str | None = None
    where: str = ""
    package: str | None = None
    reaches: frozenset[str] = frozenset()  # the packages that its file is or includes


class Settings(NamedTuple):
    """The option values that manifests have for the patches of one package."""

    defaults: Mapping[str, Any] = {}
    imposed: Mapping[str, Any] = {}  # those that come from a manifest that includes the package's

    def updated(self, options: Mapping[str, Any], *, is_own: bool) -> "Settings":
        imposed = self.imposed if is_own else {**self.imposed, **options}
        return Settings({**self.defaults, **options}, imposed)


class Manifest(NamedTuple):
    """A manifest file with its includes merged and its overrides applied."""

    file: str | None = None  # real path; None when no file was read
    options: Mapping[str, Any] = {}
    profiles: Mapping[str, Profile] = {}
    patches: Mapping[str, Patch] = {}
    folders: tuple[str, ...] = ()  # of the user's files, where replacement modules may lie
    name: str | None = None
    packages: Mapping[str, Settings] = {}  # the named manifests among its files
    overrides: Mapping[str, Mapping[str, Any]] = {}  # of packages' patches: fields by long id


def meanings(name: str, known: Collection[str], package: str | None = None) -> list[str]:
    """The ids or profiles that a long or short name may stand for. A package's own go first."""
    for exact in (f"{package}/{name}" if package else name, name):
        if exact in known:
            return [exact]
    return [long for long in known if long.partition("/")[2] == name]


def ambiguity(name: str, candidates: list[str]) -> str:
    return f"{name!r} is ambiguous. Write {' or '.join(map(repr, sorted(candidates)))}."


def same(one: object, other: object) -> bool:
    """Identity; or equality for scalars, which `os.environ` and properties rebuild on each read."""
    return one is other or (type(one) is type(other) in (str, int, float) and one == other)


def is_dotted(name: str) -> bool:
    return all(map(str.isidentifier, name.split(".")))


def is_target_path(path: str) -> bool:
    """Whether this names something in a module: `m.x`, `m.C.x` or `m.TABLE[key]`."""
    dotted = re.sub(r"\[.+\]\Z", "", path)
    return "." in dotted and is_dotted(dotted)


def split_path(path: str) -> tuple[list[str], str | None]:
    """The dotted names of a target path, and the text between its brackets if it has any."""
    dotted, bracket, key = path.partition("[")
    return dotted.split("."), key[:-1] if bracket else None


def blocks(when: When | None) -> Iterator[When]:
    """A condition and every block nested in it."""
    if when:
        yield when
        for nested in (when.get("not"), *when.get("any", ())):
            yield from blocks(nested)
