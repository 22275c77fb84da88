"""From a `register_patch` call to a patch."""

import sys
from collections.abc import Callable
from typing import Any, NoReturn

from registry._errors import ManifestError, ReplacementError
from registry._log import call_site
from registry._model import Patch, Target, When, is_dotted, is_target_path
from registry._modules import namespace
from registry._patterns import is_pattern, problem_of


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
    if one.source is other.source or type(one.source) is type(other.source) is Dummy:
        return True
    return other.reference is not None and other.reference == (one.reference or name_of(one.source))


def _redefines(new: Target, old: Target) -> bool:
    """Whether a `def` or `class` was run again, as in a notebook's cell, and took the old name."""
    module, name = (getattr(new.source, key, None) for key in ("__module__", "__qualname__"))
    was = tuple(getattr(old.source, key, None) for key in ("__module__", "__qualname__"))
    if new.action != old.action or new.source is old.source or (module, name) != was:
        return False
    return namespace(sys.modules.get(module or "")).get(name) is new.source


def name_of(source: Callable[..., Any]) -> str | None:
    """The dotted name under which another process can import this object."""
    if isinstance(source, Dummy):
        return "registry.compat.dummy"
    module, qualname = getattr(source, "__module__", None), getattr(source, "__qualname__", "")
    if not isinstance(module, str) or module in ("__main__", "__mp_main__"):
        return None
    found: Any = sys.modules.get(module)
    for name in qualname.split("."):
        found = getattr(found, name, None)
    return f"{module}.{qualname}" if found is source else None
