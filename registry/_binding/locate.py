"""From a dotted path to the place that it names, importing nothing."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import Enum
from typing import Any, NamedTuple

from registry._binding.aliases import Provenance
from registry._binding.journal import Attribute, Item, Managed, Place, TableEntry
from registry._binding.records import Binding, Part, Records
from registry._errors import TargetError, suggest
from registry._modules import ABSENT, find_spec, inherited, is_loading, is_module, namespace
from registry._patterns import inside


class Found(NamedTuple):
    """The place, and what it shows now: its own value, an inherited one, or ABSENT."""

    place: Place
    value: Any
    module: str  # the last module on the way
    route: tuple[int, ...]  # ids of the classes and tables after that module


class Missing(NamedTuple):
    """`owner`, spelt `spelling`, has no `name`. With no spelling, the name is a package."""

    spelling: str
    owner: Any
    name: str
    route: tuple[int, ...] = ()


class Waiting(NamedTuple):
    """Nothing can be known until this module is imported."""

    module: str


class Question(NamedTuple):
    """Only the owner's own code can say whether it has this attribute."""

    owner: Any
    name: str


Location = Found | Missing | Waiting | Question


class Locator:
    """Walks paths. It runs under the engine's lock, so it hands back a Question for `ask`."""

    def __init__(self, records: Records, ran: Mapping[str, Any] | None = None) -> None:
        """Patterns are matched in the modules that `ran`, or else in all."""
        self._records = records
        self._ran = ran
        self.matches: dict[Binding, tuple[list[Part], set[str]]] = {}  # and the modules searched
        self.differences: dict[tuple[Binding, object], str | None] = {}  # by key of the place
        self._answers: dict[tuple[int, str], Found] = {}
        self._exists: dict[str, bool] = {}

    def ask(self, question: Question) -> None:
        owner, name = question
        self._answers[id(owner), name] = Found(
            Place(owner, name), getattr(owner, name, ABSENT), "", ()
        )

    def search(self, pattern: Binding) -> None:
        """Fill in `matches`. Like `ask` and `compare`, this is called outside the lock."""
        from registry._binding import families

        path = pattern.target.path
        modules = self._ran or sys.modules.copy()
        fitting = [n for n in modules if n.startswith(pattern.names[0]) and inside(path, n)]
        done = {name: modules[name] for name in fitting if not is_loading(name)}
        pattern.is_near |= any(len(rest) <= 2 for name in done for rest in inside(path, name))
        with _parsing(pattern):
            self.matches[pattern] = families.search(pattern, done, self._records), {*fitting}

    def compare(self, binding: Binding, found: Found | None) -> None:
        """Fill in `differences`. With nothing found yet, only the reference is checked."""
        from registry._binding import families

        unlike = None
        with _parsing(binding):
            families.read_reference(binding)
            if found:
                value = Provenance(self._records).unpatched(found.place, found.value)
                unlike = families.difference_at(binding, found.place, value, found.module)
        self.differences[binding, found and found.place.key] = unlike

    def _can_import(self, name: str) -> bool:
        """Whether this module could be imported. Its parent must be imported already."""
        if name not in self._exists:
            parent = name.rpartition(".")[0]
            path = namespace(sys.modules.get(parent)).get("__path__") if parent else None
            searchable = not parent or path is not None
            self._exists[name] = searchable and find_spec(name, path) is not None
        return self._exists[name]

    def target(self, binding: Binding) -> Location:
        """Where a target is. A module that another binding will supply is waited for."""
        if binding.target.action == "env":
            place = Place(os.environ, binding.target.path)
            return Found(place, place.read(), "", ())
        if binding.place:
            place = binding.place
            route = (id(binding.class_place.read()),) if binding.class_place else ()
            # Only upstream's class is known to be like the reference.
            cls = None if binding.target.like else binding.overriding_class()
            if cls and (member := inherited(cls.__mro__, place.name)) is not ABSENT:
                return Found(Attribute(cls, place.name), member, binding.module, route)
            return Found(place, place.read(), binding.module, route)
        location = self.path(binding.names, binding.key)
        if isinstance(location, Missing) and (not location.spelling or is_module(location.owner)):
            name = f"{location.spelling}.{location.name}".lstrip(".")
            may_come = binding.activation.patient and not location.spelling and binding.can_wait()
            if may_come or any(other.target.path == name for other in self._records.providers):
                return Waiting(name)
        return location

    def lacks_package(self, pattern: Binding) -> bool:
        package = pattern.names[0]
        may_come = pattern.target.optional or pattern.activation.patient
        is_provided = any(other.target.path == package for other in self._records.providers)
        return not (may_come or is_provided or package in sys.modules or self._can_import(package))

    def module(self, binding: Binding, wanted: str | None) -> Location | None:
        """Where a whole module is; None for a needless stub. An import is asking for `wanted`."""
        name, is_stub = binding.target.path, binding.target.action == "stub"
        place = Place(sys.modules, name)
        found = Found(place, place.read(), name, ())
        if place.key in self._records.by_place or name == wanted:
            return found
        if sys.modules.get(name) is not None:
            return None if is_stub else Waiting(name) if is_loading(name) else found
        parent, _, child = name.rpartition(".")
        creates = is_stub or binding.target.create
        if not parent:
            waits = creates or binding.activation.patient or self._can_import(name)
            return Waiting(name) if waits else Missing("", None, name)
        outer = self.target(binding)
        if not isinstance(outer, Found):
            return outer
        if self._can_import(name):
            return None if is_stub else Waiting(name)
        if outer.value is not ABSENT or not is_module(outer.place.owner):
            return None if is_stub else Missing(parent, outer.place.owner, f"module {child}")
        return found if creates else Missing(parent, outer.place.owner, child)

    def path(self, names: Sequence[str], key: str | None = None) -> Location:
        """Start from the deepest imported module, which a function of its name may shadow."""
        first: Location | None = None
        for cut in range(len(names) - 1, 0, -1):
            spelling = ".".join(names[:cut])
            module = sys.modules.get(spelling)
            if module is None:
                continue
            result = self._walk(module, spelling, names[cut:], key)
            if not is_absent(result):
                return result
            first = first or result
            parent, child = ".".join(names[: cut - 1]), names[cut - 1]
            if child in namespace(module) and is_loading(parent):
                return Waiting(parent)  # which may yet export that object under the module's name
            if namespace(sys.modules.get(parent)).get(child, module) is module:
                break
        if first:
            return first
        return Waiting(names[0]) if self._can_import(names[0]) else Missing("", None, names[0])

    def _walk(self, owner: Any, spelling: str, names: Sequence[str], key: str | None) -> Location:
        module = spelling
        route: tuple[int, ...] = ()
        for index, name in enumerate(names):
            following = names[index + 1] if index + 1 < len(names) else None
            value = namespace(owner).get(name, ABSENT)
            if index == 0 or is_module(owner):
                module = namespace(owner).get("__name__", module) if index else module
                unfinished = value is ABSENT and is_loading(module)
                if value is ABSENT and not unfinished:
                    # Another thread may have ended that import since the name was read.
                    value = namespace(owner).get(name, ABSENT)
                route = ()
                if following and not is_module(value) and not _shows(value, following):
                    child = f"{module}.{name}"
                    if sys.modules.get(child) is not None:
                        value = sys.modules[child]
                    elif self._can_import(child):
                        return Waiting(child)
                if value is ABSENT and unfinished:
                    return Waiting(module)
            else:
                route += (id(owner),)
            place: Place = Attribute(owner, name)
            if value is ABSENT:
                value = inherited(place.classes, name)
            if value is ABSENT and not _is_static(owner):
                if (id(owner), name) not in self._answers:
                    return Question(owner, name)
                value = self._answers[id(owner), name].value
                if value is not ABSENT and _is_managed(owner, name):
                    place = Managed(owner, name)
            if following is None and key is None:
                return Found(place, value, module, route)
            if value is ABSENT:
                return Missing(spelling, owner, name, route)
            owner, spelling = value, f"{spelling}.{name}"
        route += (id(owner),)
        entry = _entry(owner, key or "")
        if entry is None:
            return Missing(spelling, owner, f"[{key}]", route)
        return Found(entry, entry.read(), module, route)


@contextmanager
def _parsing(binding: Binding) -> Iterator[None]:
    try:
        yield
    except SyntaxError as error:
        text = f"a file that it has to read is not Python, or no longer: {error.msg}."
        raise binding.error(TargetError, text) from error


def is_absent(location: Location) -> bool:
    return isinstance(location, Missing) or (
        isinstance(location, Found) and location.value is ABSENT
    )


def explain_absence(path: str, location: Found | Missing) -> str:
    """What is not there, with the nearest names and the package's version."""
    import pkgutil

    if isinstance(location, Missing):
        spelling, owner, name, _ = location
    else:
        owner, name = location.place.owner, location.place.name
        if not isinstance(location.place, Attribute):
            keys = owner if hasattr(owner, "keys") else ()
            return f"{path.partition('[')[0]} has no entry {name!r}.{suggest(str(name), keys)}"
        spelling = path.rpartition(".")[0]
    if not spelling:
        installed = (module.name for module in pkgutil.iter_modules())
        return f"there is no package {name!r} to import.{suggest(name, installed)}"
    children = [child.name for child in pkgutil.iter_modules(namespace(owner).get("__path__", []))]
    if name in children:
        return f"{spelling}.{name} is a module. Replace it with `module:`."
    return f"{spelling} has no {name!r}.{suggest(name, [*dir(owner), *children])}{_version(path)}"


def _version(path: str) -> str:
    names = path.split(".")
    for package in (names[0], ".".join(names[:2])):
        if version := namespace(sys.modules.get(package)).get("__version__"):
            return f" ({package} {version})"
    return ""


def _shows(owner: Any, name: str) -> bool:
    classes = owner.__mro__ if issubclass(type(owner), type) else type(owner).__mro__
    return name in namespace(owner) or inherited(classes, name) is not ABSENT


def _is_static(owner: Any) -> bool:
    """Whether the owner's dicts tell all that it has."""
    return type(owner) is type or (type(owner) is type(sys) and "__getattr__" not in vars(owner))


def _is_managed(owner: Any, name: str) -> bool:
    classes = type(owner).__mro__
    member = inherited(classes, name)
    if member is not ABSENT:
        return hasattr(type(member), "__set__")
    return type(inherited(classes, "__setattr__")) is not type(object.__setattr__)


def _entry(table: Any, text: str) -> Place | None:
    """The key is text, unless it is quoted, or the table has it as a number or an enum's name."""
    quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
    number = int(text) if text.removeprefix("-").isdecimal() else None
    if isinstance(table, list):
        fits = number is not None and -len(table) <= number < len(table)
        return Item(table, (number or 0) % len(table)) if fits else None
    if not hasattr(table, "get"):
        return None
    kind = Place if type(table) is dict else TableEntry
    if quoted or text in table:
        return kind(table, text[1:-1] if quoted else text)
    for key in table:
        if str(key) == text or (isinstance(key, Enum) and key.name == text):
            return kind(table, key)
    numbered = number is not None and not any(isinstance(key, str) for key in table)
    return kind(table, number if numbered else text)
