"""Importing a replacement, or telling which unfinished import is in its way."""

import sys
from _thread import get_ident
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from registry._binding.core.blocker import Blocker, is_settled
from registry._errors import suggest
from registry._modules import (
    ABSENT,
    find_spec,
    inherited,
    is_loading,
    is_module,
    namespace,
    package_of,
    prefixes,
)


class TooEarly(BaseException):
    """Raised with a Blocker. No Exception, so that a replacement's own `try` lets it through."""


# The thread of each import of a replacement that is in progress.
_early: dict[object, int] = {}


# These probe a module on behalf of no one: for its path, its file, or because they walk them all.
_MACHINERY = ("importlib", "_frozen_importlib", "inspect", "registry")


class _Unfinished(ModuleType):
    """A half-imported package, while a replacement is imported in the middle of it.

    `hasattr`, `import *` and `try: from pkg import x` would take a name that comes later for
    absent, and the replacement would be wrong for good.
    """

    def __getattr__(self, name: str) -> Any:
        module = vars(self)["__name__"]
        asker = package_of(sys._getframe(1).f_globals.get("__name__", ""))
        is_probe = name == "__all__" or not name.startswith("__")
        is_insider = asker == package_of(module) or asker in _MACHINERY
        is_replacement = get_ident() in _early.values() and not is_insider
        may_come = is_loading(module) and f"{module}.{name}" not in sys.modules
        if is_probe and is_replacement and may_come:
            raise TooEarly(Blocker(module, None if name == "__all__" else name))
        raise AttributeError(f"module {module!r} has no attribute {name!r}", name=name, obj=self)


@contextmanager
def importing_for(import_path: str, target: Sequence[str]) -> Iterator[None]:
    """Guard the import of a replacement against the unfinished packages on its target's path."""
    names = prefixes(import_path.split("."))
    is_imported = any(name in sys.modules for name in names[-2:])
    if not is_imported and target[0].startswith("torch") and is_loading("torch"):
        # Most of torch cannot be imported before it ends, and a failed try registers operators.
        raise TooEarly(Blocker("torch"))
    loading = (sys.modules.get(name) for name in prefixes(target) if is_loading(name))
    guarded: list[Any] = [module for module in loading if type(module) is ModuleType]
    if guarded and not is_imported:
        _wait_for_wanted_names(names, {vars(module)["__name__"] for module in guarded})
    token = object()
    try:
        _early[token] = get_ident()
        for module in guarded:
            module.__class__ = _Unfinished
        yield
    finally:
        _early.pop(token, None)
        for module in guarded:
            if type(module) is _Unfinished:
                object.__setattr__(module, "__class__", ModuleType)


def _wait_for_wanted_names(modules: list[str], unfinished: set[str]) -> None:
    """Stop before these modules have run at all, if they would import a name that is to come."""
    from registry._binding.imports.bytecode import wanted_names

    for package, name in wanted_names(modules, unfinished):
        module = sys.modules[package]
        if name not in vars(module) and not _is_submodule(module, f"{package}.{name}"):
            raise TooEarly(Blocker(package, name))


def load(import_path: str) -> tuple[Any, str]:
    """The object of a dotted name, and the module in which it was found."""
    home, *names = import_path.split(".")
    value = _import(home)
    for index, name in enumerate(names):
        last = index == len(names) - 1
        if is_module(value):
            child = f"{home}.{name}"
            known = namespace(value).get(name, ABSENT)
            # A package may export a function under the name of the submodule that defines it.
            shadows = known is not ABSENT and (last or hasattr(known, names[index + 1]))
            if (is_module(known) or not shadows) and _is_submodule(value, child):
                value, home = _import(child), child
                continue
            if is_loading(home) and not is_settled(home, name):
                raise TooEarly(Blocker(home, name))
        raw = inherited(value.__mro__, name) if isinstance(value, type) else ABSENT
        found = raw if isinstance(raw, classmethod) else getattr(value, name, ABSENT)
        if found is ABSENT:
            owner = ".".join(import_path.split(".")[: index + 1])
            raise LookupError(f"{owner} has no {name!r}.{suggest(name, dir(value))}")
        value = found
    return value, home


def load_now(import_path: str) -> Any:
    """The object of a dotted name, for a caller that cannot wait."""
    try:
        return load(import_path)[0]
    except TooEarly as blocked:
        raise LookupError(f"{blocked.args[0].module} has not defined it yet.") from None


def load_module(name: str) -> Any:
    module = _import(name)
    if is_loading(name):
        raise TooEarly(Blocker(name))
    return module


def find_blocker(error: BaseException, target: Sequence[str]) -> Blocker | None:
    """The unfinished import that may have caused this error, so that a later try can work."""
    if isinstance(error, TooEarly):
        blocker: Blocker = error.args[0]
        return blocker
    cause: BaseException | None = error
    while cause is not None:
        for suspect in _suspects(cause):
            if not suspect.is_cleared():
                return suspect
        cause = cause.__cause__ or cause.__context__
    # A half-imported package can fail in any way. Only a try after its end is conclusive.
    return next((Blocker(name) for name in prefixes(target) if is_loading(name)), None)


def _import(name: str) -> Any:
    # Unlike import_module, this accepts a partial module when two threads wait for each other.
    __import__(name)
    return sys.modules[name]


def _is_submodule(package: Any, name: str) -> bool:
    path = namespace(package).get("__path__")
    return name in sys.modules or (path is not None and find_spec(name, path) is not None)


def _suspects(error: BaseException) -> list[Blocker]:
    if isinstance(error, AttributeError) and is_module(error.obj):
        module = namespace(error.obj).get("__name__", "")
        return [Blocker(f"{module}.{error.name}"), Blocker(module, error.name)]
    if isinstance(error, ImportError) and str(error).startswith("cannot import name '"):
        return [Blocker(error.name or "", str(error).split("'")[1])]
    return []
