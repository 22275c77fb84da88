"""From a `register_patch` call to a patch."""

import sys
from collections.abc import Callable
from itertools import count
from typing import Any, NoReturn

from registry._errors import ManifestError, ReplacementError
from registry._log import call_site
from registry._model import Action, Patch, Target, When, is_dotted, is_target_path
from registry._modules import is_module, namespace
from registry._patterns import is_pattern, problem_of

_temporary_serials = count(1)


def declare(
    path: str,
    replacement: Any,
    force: bool,
    create: bool,
    wrap: bool,
    when: When | None,
    reason: str | None,
) -> Patch:
    where = call_site()

    def refuse(problem: str) -> NoReturn:
        raise ManifestError(f"{where}: register_patch({path!r}): {problem}")

    if isinstance(path, str) and is_pattern(path):
        if problem := problem_of(path) or (create and "a pattern cannot create what it matches."):
            refuse(problem)
    elif not isinstance(path, str) or not (is_target_path(path) or is_dotted(path)):
        refuse("the target must be a dotted name, such as 'pkg.mod.func'.")
    is_name = is_target_path if "." in path else is_dotted
    if isinstance(replacement, str) and ("[" in replacement or not is_name(replacement)):
        refuse(f"a string replacement is a dotted name to import, and {replacement!r} is none.")
    if wrap and not (callable(replacement) or isinstance(replacement, str)):
        refuse("with wrap=True, the replacement is a callable that is given the original.")
    if when is not None:
        from registry._manifest import validate_when

        when = validate_when(when, f"{where}: register_patch({path!r})")
    if "." not in path:
        if replacement is None and not create:
            refuse("a path with no dot names a module. Pass its replacement, or create_dummy=True.")
        action: Any = "stub" if replacement is None else "module"
    else:
        action = "wrap" if wrap else "replace"
        if replacement is None:
            replacement = Dummy(path)
    target = Target(path, action, replacement, create, force, where=where)
    return Patch(path, (target,), reason, when=when, where=where)


def declare_temporary(target: object, replacement: Any, wrap: bool, aliases: Any) -> Patch:
    """For `registry.patched`. It counts as a file of its own, so that no other is its kin."""
    where = call_site()

    def refuse(problem: str) -> NoReturn:
        raise ManifestError(f"{where}: patched(): {problem}")

    match target:
        case str() as path if is_target_path(path):
            owner = None
        case (owner, str() as name) if name.isidentifier() and not isinstance(owner, str | None):
            path = f"{_path_of(owner)}.{name}"
        case _:
            refuse(f"{target!r} is no dotted name, and not a pair of an object and a name.")
    if isinstance(aliases, list | tuple) and all(str(one).isidentifier() for one in aliases):
        aliases = tuple(aliases)
    elif aliases not in ("auto", "all", "deep", "none"):
        refuse(f"aliases is auto, all, deep, none or a list of names. Not {aliases!r}.")
    is_import_path = isinstance(replacement, str) and "." in replacement and is_dotted(replacement)
    if wrap and not (callable(replacement) or is_import_path):
        refuse("with wrap=True, the replacement is a callable that is given the original.")
    action: Action = "wrap" if wrap else "replace"
    if isinstance(replacement, str) and not is_import_path:
        action = "value"
    bound = Target(path, action, replacement, force=True, aliases=aliases, where=where)
    bound = bound._replace(is_temporary=True, owner=owner)
    serial = next(_temporary_serials)
    return Patch(path, (bound,), file=f"<patched {serial}>", where=where, serial=serial)


def _path_of(owner: Any) -> str:
    """A name for reports. It need not lead to the object."""
    if is_module(owner):
        return str(owner.__name__)
    cls = owner if isinstance(owner, type) else type(owner)
    return f"{cls.__module__}.{cls.__qualname__}"


class Dummy:
    """Lets an import succeed, and fails when it is really called."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.__name__ = path.rpartition(".")[2]

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise ReplacementError(f"{self.path} is a dummy: it was registered with no replacement.")


def enter(registered: dict[str, Patch], patch: Patch) -> None:
    """Its id is its path, numbered from the second registration on that path."""
    number, patch_id = 1, patch.id
    while patch_id in registered:
        if _repeats(patch, registered[patch_id]):
            return
        if _redefines(patch.targets[0], registered[patch_id].targets[0]):
            break
        number += 1
        patch_id = f"{patch.id}#{number}"
    registered[patch_id] = patch._replace(id=patch_id) if number > 1 else patch


def _repeats(new: Patch, old: Patch) -> bool:
    """Whether a registration says what an earlier one said, by object or by name."""
    one, other = new.targets[0], old.targets[0]
    settings = [(t.action, t.force, t.create, p.when) for p, t in ((new, one), (old, other))]
    if settings[0] != settings[1]:
        return False
    if (
        one.replacement is other.replacement
        or type(one.replacement) is type(other.replacement) is Dummy
    ):
        return True
    return other.import_path is not None and other.import_path == (
        one.import_path or name_of(one.replacement)
    )


def _redefines(new: Target, old: Target) -> bool:
    """Whether a `def` or `class` was run again, as in a notebook's cell, and took the old name."""
    module, name = (getattr(new.replacement, key, None) for key in ("__module__", "__qualname__"))
    was = tuple(getattr(old.replacement, key, None) for key in ("__module__", "__qualname__"))
    if new.action != old.action or new.replacement is old.replacement or (module, name) != was:
        return False
    return namespace(sys.modules.get(module or "")).get(name) is new.replacement


def name_of(replacement: Callable[..., Any]) -> str | None:
    """The dotted name under which another process can import this object."""
    if isinstance(replacement, Dummy):
        return "registry.compat.dummy"
    module, qualname = (
        getattr(replacement, "__module__", None),
        getattr(replacement, "__qualname__", ""),
    )
    if not isinstance(module, str) or module in ("__main__", "__mp_main__"):
        return None
    found: Any = sys.modules.get(module)
    for name in qualname.split("."):
        found = getattr(found, name, None)
    return f"{module}.{qualname}" if found is replacement else None
