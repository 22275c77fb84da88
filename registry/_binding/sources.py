"""Importing a replacement, or telling which unfinished import is in its way."""

import sys
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from registry._binding.journal import ABSENT
from registry._binding.kinds import unwrap
from registry._binding.locate import inherited
from registry._errors import suggest
from registry._modules import find_spec, is_loading, is_module, namespace, prefixes


class Blocker(NamedTuple):
    """An import in progress that has to get further: to this name, or else to its end."""

    module: str
    name: str | None = None

    def is_cleared(self) -> bool:
        if not is_loading(self.module):
            return True
        return self.name is not None and _is_settled(self.module, self.name)


class Blocked(Exception):
    """Raised with a Blocker, when the replacement's own module is still being imported."""


def load(reference: str) -> tuple[Any, str]:
    """The object of a dotted name, and the module in which it was found."""
    home, *names = reference.split(".")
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
            if is_loading(home) and not _is_settled(home, name):
                raise Blocked(Blocker(home, name))
        raw = inherited(value.__mro__, name) if isinstance(value, type) else ABSENT
        found = raw if isinstance(raw, classmethod) else getattr(value, name, ABSENT)
        if found is ABSENT:
            owner = ".".join(reference.split(".")[: index + 1])
            raise LookupError(f"{owner} has no {name!r}.{suggest(name, dir(value))}")
        value = found
    return value, home


def load_module(name: str) -> Any:
    module = _import(name)
    if is_loading(name):
        raise Blocked(Blocker(name))
    return module


def find_blocker(error: BaseException, target: Sequence[str]) -> Blocker | None:
    """The unfinished import that may have caused this error, so that a later try can work."""
    if isinstance(error, Blocked):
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


def homes(source: Any, original: Any) -> set[Any]:
    """The names of the modules that define a replacement."""
    function = unwrap(source.func if isinstance(source, partial) else source)
    # functools.wraps copies `__module__`, which then names the original's home.
    named = {getattr(function, "__module__", None)} - {getattr(original, "__module__", None)}
    return (named | {getattr(function, "__globals__", {}).get("__name__")}) - {None}


def _import(name: str) -> Any:
    # Unlike import_module, this accepts a partial module when two threads wait for each other.
    __import__(name)
    return sys.modules[name]


def _is_submodule(package: Any, name: str) -> bool:
    path = namespace(package).get("__path__")
    return name in sys.modules or (path is not None and find_spec(name, path) is not None)


def _is_settled(module: str, name: str) -> bool:
    """Whether an unfinished module has the name, and not just as an import that it may redefine."""
    names = namespace(sys.modules.get(module))
    if name not in names:
        return False
    package = module.partition(".")[0]
    places = homes(names[name], None) if callable(names[name]) else set()
    return not places or any(str(place).partition(".")[0] == package for place in places)


def _suspects(error: BaseException) -> list[Blocker]:
    if isinstance(error, AttributeError) and is_module(error.obj):
        module = namespace(error.obj).get("__name__", "")
        return [Blocker(f"{module}.{error.name}"), Blocker(module, error.name)]
    if isinstance(error, ImportError) and str(error).startswith("cannot import name '"):
        return [Blocker(error.name or "", str(error).split("'")[1])]
    return []
