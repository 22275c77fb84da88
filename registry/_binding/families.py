"""What a pattern matches in a module that has run, and whether that has the reference's code.

This reads files, so it is called outside the engine's lock.
"""

import pkgutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from registry import _patterns
from registry._binding.aliases import defining_module
from registry._binding.journal import Attribute, Place, is_plain
from registry._binding.kinds import unwrap
from registry._binding.records import Binding, Part, Records
from registry._errors import TargetError, suggest
from registry._log import warn_once
from registry._modules import find_spec, namespace, package_of, prefixes, spec_in_use, spec_of
from registry._source.likeness import ModuleText


def search(pattern: Binding, modules: Mapping[str, Any], records: Records) -> list[Part]:
    """Each match in these modules, with the reason to skip it if there is one."""
    read_reference(pattern)
    parts: dict[object, Part] = {}
    for name, module in modules.items():
        spec = namespace(module).get("__spec__")
        if getattr(spec, "name", name) != name:
            continue  # another module, under a second name
        for rest in _patterns.inside(pattern.target.path, name):
            for qualname, place, value, class_place in _defined(module, rest, records, name, spec):
                target = pattern.target._replace(path=f"{name}.{qualname}")
                unlike = difference(pattern, spec, qualname)
                # An object that a module has under two names is to be patched once.
                key = id(value) if place.spreads and not is_plain(value) else place.key
                parts.setdefault(key, Part(target.path, target, place, name, unlike, class_place))
    return list(parts.values())


def _defined(
    owner: Any, parts: Sequence[str], records: Records, module: str, spec: Any
) -> Iterator[tuple[str, Place, Any, Place | None]]:
    """Each match as upstream has it: its name, place and value, and the place of its class."""
    for name, value in dict(namespace(owner)).items():
        if not _patterns.fits(parts[0], name):
            continue
        place = Attribute(owner, name)
        slot = records.by_place.get(place.key)
        original = slot.base if slot and slot.value is value else value
        if (slot and slot.inherits) or (
            place.spreads and not _is_own(original, name, module, spec)
        ):
            continue
        if len(parts) == 1:
            yield name, place, original, None
        elif issubclass(type(original), type):
            for inner, member, held, nested in _defined(original, parts[1:], records, module, spec):
                yield f"{name}.{inner}", member, held, nested or place


def _is_own(value: Any, name: str, module: str, spec: Any) -> bool:
    """Whether a module defines this global. Instances and constants cannot tell, but text can."""
    maker = defining_module(value)
    if maker == module:
        return True
    if maker and package_of(maker) != package_of(module):
        return False
    text = _text(spec)
    return text is not None and name in text.definitions()


def difference_at(binding: Binding, place: Place, value: Any, module: str) -> str | None:
    """For `like` on a plain path, which may lead to what another module or a base class defines."""
    if place.classes:
        owner = next((cls for cls in place.classes if place.name in vars(cls)), place.owner)
        module, qualname = owner.__module__, f"{owner.__qualname__}.{place.name}"
    elif maker := defining_module(unwrap(value)):
        module, qualname = maker, getattr(unwrap(value), "__qualname__", place.name)
    else:
        qualname = place.name
    return difference(binding, spec_in_use(module), qualname)


def difference(binding: Binding, spec: Any, qualname: str) -> str | None:
    """Why a definition is not to be patched as being like the reference."""
    read_reference(binding, needed=True)
    if binding.reference is None or isinstance(binding.reference, str):
        return binding.reference
    text = _text(spec)
    own = text and text.likeness(qualname)
    if not own:
        return "it has no source to compare with the reference"
    unlike = own.difference(binding.reference)
    return unlike and f"it is unlike the reference: {unlike}"


def read_reference(binding: Binding, *, needed: bool = False) -> None:
    """Read what `like` names, and hold it against the lock and the references that were tested."""
    target = binding.target
    if not target.like or binding.reference is not None:
        return
    may_come = target.optional or binding.activation.patient
    if may_come and not (needed or find_spec(package_of(target.like))):
        return
    reference = _reference(binding, target.like)
    if target.locked_reference not in (None, reference.digest):
        text = f"{target.like} has changed since it was locked. Run `patch-registry check`."
        if binding.activation.strict:
            raise binding.error(TargetError, text)
        warn_once(binding.say(text))
    if target.tested_references and reference.digest not in target.tested_references:
        reference = (
            f"{target.like} ({reference.digest}) is not one that the patch was tested against"
        )
        warn_once(binding.say(f"{reference}, so nothing is patched."))
    binding.reference = reference


def _reference(binding: Binding, like: str) -> Any:
    for module in reversed(prefixes(like.split(".")[:-1])):
        if spec := spec_in_use(module) or spec_of(module):
            qualname = like.removeprefix(f"{module}.")
            if (text := _text(spec, module)) is None:
                problem = f"{module} has no Python source."
            elif likeness := text.likeness(qualname):
                return likeness
            else:
                near = suggest(qualname, text.definitions()) or " Name the module that defines it."
                problem = f"{module} defines no function or class {qualname!r}.{near}"
            raise binding.error(TargetError, f"`like`: {problem}")
    raise binding.error(TargetError, f"`like`: there is no package {package_of(like)!r}.")


def modules_to_import(pattern: Binding) -> Iterator[str]:
    """The modules whose text has a match, for `lazy=False`."""

    def submodules(package: str) -> Iterator[str]:
        spec = spec_of(package)
        folders = spec and spec.submodule_search_locations
        for folder in folders or ():  # a folder needs no `__init__.py` to be a package
            names = {module.name for module in pkgutil.iter_modules([folder])}
            names.update(path.name for path in Path(folder).glob("[!_.]*") if path.is_dir())
            yield from sorted(names)

    path = pattern.target.path
    for module in _patterns.modules_for(path, submodules):
        text = None if module in sys.modules else _text(spec_of(module), module)
        if text and any(_patterns.matches(path, module, name) for name in text.definitions()):
            yield module


def _text(spec: Any, name: str | None = None) -> ModuleText | None:
    """A module's source. `name` is for a spec of `spec_of`, which has only its last part."""
    try:
        source = spec.loader.get_source(spec.name)
    except (AttributeError, ImportError):
        return None
    name = name or spec.name
    is_package = spec.submodule_search_locations is not None
    return _parsed(source, name if is_package else name.rpartition(".")[0]) if source else None


_parsed = lru_cache(maxsize=8)(ModuleText)
