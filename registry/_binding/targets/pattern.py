"""A path with wildcards. Each match is a part, of the kind that the target's action has."""

import sys
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from registry import _patterns
from registry._binding.core.authors import author, defining_module
from registry._binding.core.binding import Activation, Anchor, Binding, Outcome, Part
from registry._binding.core.locate import Locator
from registry._binding.core.locations import Found, Location, Missing, Parts, Skipped, is_absent
from registry._binding.core.places import Attribute, Place, is_plain
from registry._binding.core.records import Bindings, Records
from registry._binding.targets.attribute import AttributeBinding
from registry._errors import TargetError
from registry._model import Target
from registry._modules import ABSENT, inherited, is_loading, namespace, package_of, spec_of

if TYPE_CHECKING:
    from registry._binding.like.reference import Reference


class Match(Anchor):
    """A definition that a pattern has matched, in a module that need not be in sys.modules."""

    def __init__(
        self, place: Place, module: Any, name: str, qualname: str, class_place: Place | None
    ) -> None:
        super().__init__(place, name)
        self.written_in = module, qualname
        self.qualname = qualname
        self.class_place = class_place  # for a member: where its class is named

    def locate(self, binding: Binding) -> Found | Skipped:
        if not self.class_place:
            return Found(self.place, self.place.read(), self.module)
        named = self.class_place.read()
        found = Found(self.place, self.place.read(), self.module, (id(named),))
        if not issubclass(type(named), type):
            return found
        name = self.place.name
        definer = next((cls for cls in named.__mro__ if name in vars(cls)), None)
        if definer is self.place.owner:
            return found
        # Another class has taken the name, and does not inherit the member that was matched.
        if binding.target.like:
            reason = f"its class is replaced by one of {author(named)}"
            return Skipped(found, reason, is_changed_by_others=True)
        member = inherited(named.__mro__, name)
        if member is ABSENT:
            return found
        return found._replace(place=Attribute(named, name), value=member)


class PatternBinding(Binding):
    def __init__(
        self, activation: Activation, target: Target, index: int, kind: type[AttributeBinding]
    ) -> None:
        super().__init__(activation, target, index)
        self._kind = kind
        self.reference: Reference | None = None
        if target.like:
            from registry._binding.like import reference  # only `like` pays for the parser

            self.reference = reference.Reference(self)
        # Not journalled:
        self._by_path: dict[str, Binding] = {}  # a match stays one binding if its module reruns
        self._candidate_module_ran = False

    def locate(self, locator: Locator) -> Location:
        package = self.names[0]
        may_come = self.target.optional or self.activation.waits_for_absent_package
        is_there = package in sys.modules or locator.records.provides(package)
        if not (may_come or is_there or locator.can_import(package)):
            return Missing("", None, package)
        return locator.answer(self, partial(self._search, locator))

    def fits(self, module: str) -> bool:
        """Whether a module of this name may have a match."""
        return module.startswith(self.names[0]) and bool(_patterns.inside(self.target.path, module))

    def _search(self, locator: Locator) -> Parts:
        """The matches in the module that has just run, or else in all. This reads files."""
        if self.reference:
            self.reference.read_if_installed()
        groups: dict[str, list[Part]] = {}
        unfinished = []
        for name, module in (locator.ran or sys.modules.copy()).items():
            if not self.fits(name):
                continue
            groups[name] = []
            if is_loading(name):
                unfinished.append(name)
            else:
                groups[name] = self._parts_in(module, name, locator.records)
        return Parts(groups, tuple(unfinished))

    def _parts_in(self, module: Any, name: str, records: Records) -> list[Part]:
        rests = _patterns.inside(self.target.path, name)
        # A function or a class's member is one or two names into its module.
        self._candidate_module_ran |= any(len(rest) <= 2 for rest in rests)
        if getattr(namespace(module).get("__spec__"), "name", name) != name:
            return []  # it is another module, under a second name
        parts: dict[object, Part] = {}
        for rest in rests:
            for match in _matches(module, name, rest, records):
                # An object that a module has under two names is to be patched once.
                value = records.base_at(match.place, match.place.read())
                is_shared = match.place.can_have_aliases and not is_plain(value)
                key = id(value) if is_shared else match.place.key
                if key not in parts:
                    parts[key] = Part(self._binding_for(f"{name}.{match.qualname}"), match)
        return list(parts.values())

    def _binding_for(self, path: str) -> Binding:
        if path not in self._by_path:
            target = self.target._replace(path=path)
            match = self._kind(self.activation, target, self.index, self)
            if match.like and self.reference:
                match.like.reference = self.reference
            self._by_path[path] = match
        return self._by_path[path]

    def state(self, locator: Locator) -> Outcome:
        """That of a pattern with no match. One that has matches is reported through them."""
        if self.reference and self.reference.refusal:
            return Outcome("skipped", self.reference.refusal)
        return Outcome("pending", f"waits for a module that defines {self.target.path}")

    def list_in(self, records: Records) -> Bindings:
        return records.patterns

    def import_to_wait_for(self) -> None:
        return None

    def modules_to_import(self) -> Iterator[str]:
        """The modules whose text has a match."""
        from registry._binding.imports.texts import text_of

        path = self.target.path
        for module in _patterns.modules_for(path, _submodules):
            text = None if module in sys.modules else text_of(spec_of(module), module)
            if text and any(_patterns.matches(path, module, name) for name in text.definitions()):
                yield module
        if not (self.own_parts() or self.target.optional):
            raise self.error(TargetError, "no module defines anything that it matches.")

    def rows(self) -> list[Binding]:
        return self.own_parts() or [self]

    def complaint_at_exit(self, locator: Locator) -> str | None:
        if self.target.optional or self.own_parts():
            return None
        if self._candidate_module_ran or self._begins_wrongly(locator):
            return "it matched nothing in the modules that this process imported."
        return super().complaint_at_exit(locator)

    def _begins_wrongly(self, locator: Locator) -> bool:
        """Whether its package is imported, and lacks the names before the first wildcard."""
        literal = _patterns.literal_start(self.target.path).split(".")
        if len(literal) == 1 or literal[0] not in sys.modules:
            return False
        return is_absent(locator.path([*literal, "__name__"]))


def patterns_for(records: Records, module: str) -> list[Binding]:
    """The patterns that a module of this name may match."""
    patterns = list(records.patterns)
    return [one for one in patterns if isinstance(one, PatternBinding) and one.fits(module)]


def _matches(module: Any, name: str, parts: Sequence[str], records: Records) -> Iterator[Match]:
    """What a module defines that fits the end of a pattern, as upstream has it."""

    def inside(owner: Any, outer: list[str], class_place: Place | None) -> Iterator[Match]:
        for key, value in dict(namespace(owner)).items():
            if not _patterns.fits(parts[len(outer)], key):
                continue
            place, names = Attribute(owner, key), [*outer, key]
            slot = records.by_place.get(place.key)
            original = records.base_at(place, value)
            if slot and slot.inherits:
                continue
            if not outer and not _is_defined_in(module, name, key, original):
                continue
            if len(names) == len(parts):
                yield Match(place, module, name, ".".join(names), class_place)
            elif issubclass(type(original), type):
                cls = _class_written_in(name, ".".join(names), original)
                yield from inside(cls, names, place)

    return inside(module, [], None)


def _is_defined_in(module: Any, module_name: str, name: str, value: Any) -> bool:
    """Whether a module defines this global. Instances and constants cannot tell, but text can."""
    maker = defining_module(value)
    if maker == module_name:
        return True
    from registry._binding.imports.texts import text_of

    text = text_of(namespace(module).get("__spec__"))
    if text is None:
        return False
    if maker and package_of(maker) != package_of(module_name):
        return text.writes_out(name)  # then another package has assigned to it
    return name in text.definitions()


def _class_written_in(module_name: str, qualname: str, named: type) -> type:
    """Upstream's class, where someone has given its name to a subclass."""
    for cls in named.__mro__:
        if (cls.__module__, cls.__qualname__) == (module_name, qualname):
            return cls
    return named


def _submodules(package: str) -> Iterator[str]:
    import pkgutil
    from pathlib import Path

    spec = spec_of(package)
    for folder in (spec and spec.submodule_search_locations) or ():
        names = {module.name for module in pkgutil.iter_modules([folder])}
        # A folder needs no `__init__.py` to be a package.
        names.update(path.name for path in Path(folder).glob("[!_.]*") if path.is_dir())
        yield from sorted(names)
