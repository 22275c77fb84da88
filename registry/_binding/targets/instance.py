"""A class's member, on the objects that `on=` names and on no others.

Those objects get a shell: a subclass that inherits the member. From there on it is an ordinary
member, so it lies on top of the class's patches and follows them.
"""

import sys
from collections.abc import Mapping
from functools import partial
from typing import Any

from registry import _patterns
from registry._binding.core.binding import (
    Activation,
    Anchor,
    Binding,
    Ground,
    Outcome,
    Part,
    Role,
)
from registry._binding.core.locate import Locator, missing_at
from registry._binding.core.locations import Found, Location, Missing, Need, Parts, Unfit, Waiting
from registry._binding.core.places import Attribute, Place
from registry._binding.core.records import Records
from registry._binding.core.scope import Scope
from registry._binding.core.slot import Slot
from registry._binding.reach.calls import describe_obstacles, is_around, obstacles
from registry._binding.reach.provenance import Provenance
from registry._binding.reach.shell import Shell, ShellMember, ShellPlace, shell_of
from registry._binding.targets.attribute import AttributeBinding
from registry._binding.targets.shared.outcomes import outcome_in_slot
from registry._errors import TargetError, describe
from registry._model import State, Target
from registry._modules import ABSENT, namespace, spec_of
from registry._plan.conflicts import agree, conflict

# The classes that a target names, each with the name of its member.
Members = list[tuple[type, str]]

_NOT_MEMBERS = {"edit": "an edit", "env": "a variable", "module": "a module", "stub": "a module"}


class InstanceBinding(Binding):
    """One target of a patch with `on=`. It has a part for each class of object that it meets."""

    def __init__(self, activation: Activation, target: Target, index: int, scope: Scope) -> None:
        super().__init__(activation, target, index)
        self._scope = scope
        self._parts: list[Part] | None = None  # not journalled; found once, as objects do not come

    def locate(self, locator: Locator) -> Location:
        if self._parts is None:
            members = self._members(locator)
            if not isinstance(members, list):
                return members
            return Need(partial(self._make_parts, members, locator.records))
        siblings = [b for b in self.activation.bindings if isinstance(b, InstanceBinding)]
        if all(sibling._parts == [] for sibling in siblings):  # noqa: SLF001
            return Unfit(f"it meets no instance in {self._scope.name}")
        return Parts({"classes": self._parts})

    def _members(self, locator: Locator) -> Members | Unfit | Missing | Need:
        if self.target.action in _NOT_MEMBERS:
            return self._unfit(_NOT_MEMBERS[self.target.action])
        if self.table_key is not None:
            return self._unfit("a table's entry")
        if _patterns.is_pattern(self.target.path):
            return self._unfit("a global") if self._matches_a_global() else self._matches(locator)
        location = locator.path(self.names)
        if isinstance(location, Need):
            return location
        if isinstance(location, Found):
            return self._member_at(location)
        if isinstance(location, Waiting) and spec_of(".".join(self.names[:-1])):
            return self._unfit("a global")
        # A class that is not imported has no instances. One that its module lacks is a mistake.
        return location if isinstance(location, Missing) and location.owner_path else []

    def _unfit(self, what: str) -> Unfit:
        return Unfit(f"it cannot be kept to one model, as {self.target.path} is {what}", True)

    def _member_at(self, found: Found) -> Members | Unfit | Missing:
        if not found.place.classes:
            return self._unfit("no member of a class")
        cls, name = found.place.owner, found.place.name
        if found.value is not ABSENT or self.target.create:
            return [(cls, name)]
        instances = [one for one in self._scope.objects() if isinstance(one, cls)]
        is_attribute = any(name in namespace(one) for one in instances)
        if self.target.action == "value" and (is_attribute or not instances):
            return [(cls, name)]
        return missing_at(self.target.path, found)

    def _matches_a_global(self) -> bool:
        for name, module in sys.modules.copy().items():
            if name.startswith(self.names[0]):
                if _patterns.matches_a_global(self.target.path, name, namespace(module)):
                    return True
        return False

    def _matches(self, locator: Locator) -> Members:
        """What the pattern matches in the classes of the objects, and in their bases."""
        members: dict[tuple[type, str], None] = {}
        for own_class, objects in self._scope.by_class().items():
            for cls in own_class.__mro__:
                if shell_of(cls) or not _patterns.inside(self.target.path, cls.__module__):
                    continue
                names = [name for name in vars(cls) if locator.records.defines(cls, name)]
                if self.target.action == "value":
                    names += {name for one in objects for name in namespace(one)}
                for name in names:
                    qualname = f"{cls.__qualname__}.{name}"
                    if _patterns.matches(self.target.path, cls.__module__, qualname):
                        members[cls, name] = None
        return list(members)

    def _make_parts(self, members: Members, records: Records) -> None:
        """This makes classes, which runs their bases' `__init_subclass__`."""
        parts: dict[object, Part] = {}
        for named, name in members:
            for cls, objects in self._scope.by_class().items():
                if not _has_member_of(cls, named, name, records):
                    continue
                if self.target.create == "if-missing" and not hasattr(named, name):
                    if any(hasattr(one, name) for one in objects):
                        continue  # upstream gives the objects this attribute
                place = Attribute(named, name)
                original = Provenance(records).unpatched(place, place.shows())
                member = ShellMember(self._shell_for(cls, name), name, original)
                target = self._target_for(named, name, creates=original is ABSENT)
                binding = _MemberBinding(self.activation, target, self.index, self)
                parts[member.key] = Part(binding, Anchor(member, named.__module__))
        self._parts = list(parts.values())

    def _target_for(self, cls: type, name: str, *, creates: bool) -> Target:
        target = self.target._replace(aliases="none", create=self.target.create or creates)
        if not _patterns.is_pattern(target.path):
            return target
        return target._replace(path=f"{cls.__module__}.{cls.__qualname__}.{name}")

    def _shell_for(self, cls: type, name: str) -> Shell:
        """The one that objects of this class have or are about to get, or else a new one."""
        for base in cls.__mro__:
            if (shell := shell_of(base)) and shell.scope is self._scope:
                return shell
            if name in vars(base):
                break  # which would hide a member of that shell
        if cls not in self._scope.shells or self._scope.shells[cls].has_had_heirs():
            try:
                self._scope.shells[cls] = Shell(self._scope, cls)
            except Exception as error:
                text = f"the class of a {cls.__name__} cannot be changed: {describe(error)}"
                raise self.error(TargetError, text) from error
        return self._scope.shells[cls]

    def state(self, locator: Locator) -> Outcome:
        """That of a target with no parts. One that has some is reported through them."""
        return Outcome("skipped", f"it meets no instance in {self._scope.name}")

    def import_to_wait_for(self) -> None:
        return None

    def rows(self) -> list[Binding]:
        return self.own_parts() or [self]


def _has_member_of(cls: type, named: type, name: str, records: Records) -> bool:
    """Whether instances of a class get this member from the named one, and not an override."""
    if named not in cls.__mro__ or name in ("__init__", "__new__"):  # too late for a live object
        return False
    before = cls.__mro__[: cls.__mro__.index(named)]
    overrides = [vars(one)[name] for one in before if records.defines(one, name)]
    member = Attribute(named, name)
    original = records.base_at(member, member.shows())
    return all(is_around(one, member.shows()) or is_around(one, original) for one in overrides)


class _MemberBinding(AttributeBinding):
    """The member of one shell. The objects wear that shell for as long as a member takes effect."""

    def __init__(self, activation: Activation, target: Target, index: int, parent: Binding) -> None:
        super().__init__(activation, target, index, parent)
        own = Target(target.path, "value", None, where=target.where, is_engines_own=True)
        self._wearing = _WearingBinding(activation, own, index, self)

    def fit(self, value: Any, ground: Ground) -> Any:
        place = ground.slot.place
        if self.target.action == "value" and isinstance(place, ShellMember):
            if any(place.name in namespace(one) for one in place.shell.objects()):
                return _OverAttribute(place.name, value)
        return super().fit(value, ground)

    def parts_on(self, slot: Slot, takes_effect: bool) -> Mapping[str, list[Part]]:
        if not (takes_effect and isinstance(slot.place, ShellMember)):
            return {"shell": []}
        return {"shell": [Part(self._wearing, Anchor(ShellPlace(slot.place.shell), self.module))]}

    def locate(self, locator: Locator) -> Location:
        if self.anchor and self.role is Role.REPLACES and not self.target.force:
            self._refuse_rival(self.anchor.place, locator.records)
        return super().locate(locator)

    def _refuse_rival(self, place: Place, records: Records) -> None:
        """Another `on=` may have had some of the objects, and given them a replacement."""
        for slot in records.member_slots(filter(shell_of, place.classes[1:]), place.name):
            for other in slot.places:
                if other.role is Role.REPLACES and not agree(other.target, self.target):
                    raise conflict(other.side(), self.side())

    def state(self, locator: Locator) -> Outcome:
        outcome = super().state(locator)
        place = self.anchor and self.anchor.place
        if outcome.state != "applied" or not isinstance(place, ShellMember):
            return outcome
        objects = place.shell.objects()
        if not objects:
            return Outcome("skipped", "its model no longer exists")
        if not self.is_bound():
            return outcome  # it inherits this very wrapper
        found = obstacles(objects, place, locator.records)
        if not found:
            return outcome
        state: State = "displaced" if sum(found.values()) == len(objects) else "applied"
        return Outcome(state, describe_obstacles(self.target.path, found))

    def warnings_for(self, found: Found) -> list[str]:
        return []


class _WearingBinding(Binding):
    """Gives a shell to its objects. All members of a shell share its slot, so the last ends it."""

    def locate(self, locator: Locator) -> Location | None:
        if self.anchor is None:
            return None
        self.replacement = self.anchor.place.owner.cls
        return self.anchor.locate(self)

    def state(self, locator: Locator) -> Outcome:
        return outcome_in_slot(self)

    def import_to_wait_for(self) -> None:
        return None


class _OverAttribute:
    """A class's value that hides the objects' own attribute, until the program assigns to that."""

    def __init__(self, name: str, value: Any) -> None:
        self._name = name
        self._value = value
        self._assigned: set[int] = set()

    def __get__(self, instance: Any, cls: type | None = None) -> Any:
        return vars(instance)[self._name] if id(instance) in self._assigned else self._value

    def __set__(self, instance: Any, value: Any) -> None:
        vars(instance)[self._name] = value
        self._assigned.add(id(instance))
