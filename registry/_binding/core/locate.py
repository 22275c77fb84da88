"""From a dotted path to the place that it names, importing nothing."""

import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from enum import Enum
from typing import TYPE_CHECKING, Any, TypeVar

from registry._binding.core.locations import Found, Missing, Need, Waiting, is_absent
from registry._binding.core.places import Attribute, Item, Managed, Place, TableEntry
from registry._binding.core.records import Records
from registry._errors import suggest
from registry._modules import ABSENT, find_spec, inherited, is_loading, is_module, namespace

if TYPE_CHECKING:
    from registry._binding.reach.covers import Covers

T = TypeVar("T")
PathResult = Found | Missing | Waiting | Need


class Locator:
    """Walks paths for one change. It runs under the engine's lock, and calls no foreign code.

    `ran` has the module whose run has caused the change, and `wanted` is one that an import asks
    the engine to provide.
    """

    def __init__(
        self,
        records: Records,
        covers: "Covers",
        ran: Mapping[str, Any] | None = None,
        wanted: str | None = None,
    ) -> None:
        self.records = records
        self.covers = covers
        self.ran = ran
        self.wanted = wanted
        self._answers: dict[Hashable, Any] = {}
        self._importable: dict[str, bool] = {}

    def answer(self, question: Hashable, work: Callable[[], T]) -> T | Need:
        """What `work` returned, or a Need that runs it. Answers last for the whole change."""
        if question in self._answers:
            known: T = self._answers[question]
            return known

        def remember() -> None:
            self._answers[question] = work()

        return Need(remember)

    def can_import(self, name: str) -> bool:
        """Whether this module could be imported. Its parent must be imported already."""
        if name not in self._importable:
            parent = name.rpartition(".")[0]
            folders = namespace(sys.modules.get(parent)).get("__path__") if parent else None
            is_searchable = not parent or folders is not None
            self._importable[name] = is_searchable and find_spec(name, folders) is not None
        return self._importable[name]

    def path(self, names: Sequence[str], table_key: str | None = None) -> PathResult:
        """Start from the deepest imported module, which a function of its name may shadow."""
        first_miss: PathResult | None = None
        for cut in range(len(names) - 1, 0, -1):
            module_name = ".".join(names[:cut])
            module = sys.modules.get(module_name)
            if module is None:
                continue
            result = self._walk(module, module_name, names[cut:], table_key)
            if not is_absent(result):
                return result
            first_miss = first_miss or result
            parent, _, child = module_name.rpartition(".")
            if child in namespace(module) and is_loading(parent):
                return Waiting(parent)  # which may yet export that object under the module's name
            is_shadowed = namespace(sys.modules.get(parent)).get(child, module) is not module
            if not is_shadowed:
                break
        if first_miss:
            return first_miss
        return Waiting(names[0]) if self.can_import(names[0]) else Missing("", None, names[0])

    def _walk(
        self, owner: Any, owner_path: str, names: Sequence[str], table_key: str | None
    ) -> PathResult:
        """Follow names from an imported module."""
        module = owner_path
        route: tuple[int, ...] = ()
        for index, name in enumerate(names):
            following = names[index + 1] if index + 1 < len(names) else None
            if index == 0 or is_module(owner):
                if index > 0:
                    module = namespace(owner).get("__name__", module)
                route = ()
                value = self._in_module(owner, module, name, following)
                if type(value) is Waiting:
                    return value
            else:
                route += (id(owner),)
                value = namespace(owner).get(name, ABSENT)
            found = self.attribute(owner, name, value)
            if isinstance(found, Need):
                return found
            if following is None and table_key is None:
                return Found(found.place, found.value, module, route)
            if found.value is ABSENT:
                return Missing(owner_path, owner, name, route)
            owner, owner_path = found.value, f"{owner_path}.{name}"
        route += (id(owner),)
        entry = _entry(owner, table_key or "")
        if entry is None:
            return Missing(owner_path, owner, f"[{table_key}]", route)
        return Found(entry, entry.read(), module, route)

    def _in_module(self, owner: Any, module: str, name: str, following: str | None) -> Any:
        """A module's global or submodule; ABSENT; or Waiting, if an import may yet bring it."""
        # In this order, as another thread may end the import between the two lines.
        is_unfinished = is_loading(module)
        value = namespace(owner).get(name, ABSENT)
        if following and not is_module(value) and not _shows(value, following):
            submodule = f"{module}.{name}"
            if sys.modules.get(submodule) is not None:
                return sys.modules[submodule]
            if self.can_import(submodule):
                return Waiting(submodule)
        if value is ABSENT and is_unfinished:
            return Waiting(module)
        return value

    def attribute(self, owner: Any, name: str, own: Any) -> Found | Need:
        """An attribute of any owner. `own` is what the owner's own dict has under the name."""
        place = Attribute(owner, name)
        value = inherited(place.classes, name) if own is ABSENT else own
        if value is not ABSENT or _is_static(owner):
            return Found(place, value, "")
        # Only the owner's own code can say whether it has this attribute. The Found keeps the
        # owner alive, and so its id unique.
        asked = self.answer(
            (id(owner), name), lambda: Found(place, getattr(owner, name, ABSENT), "")
        )
        if isinstance(asked, Found) and asked.value is not ABSENT and _is_managed(owner, name):
            return Found(Managed(owner, name), asked.value, "")
        return asked


def missing_at(path: str, found: Found) -> Missing:
    """The same answer, for a place that is empty and must not be."""
    place = found.place
    if isinstance(place, Attribute):
        return Missing(path.rpartition(".")[0], place.owner, place.name, found.route)
    return Missing(path.partition("[")[0], place.owner, place.name, found.route, is_entry=True)


def explain_absence(path: str, missing: Missing) -> str:
    """What is not there, with the nearest names and the package's version."""
    import pkgutil

    owner_path, owner, name, _, is_entry = missing
    if is_entry:
        keys = owner if hasattr(owner, "keys") else ()
        return f"{owner_path} has no entry {name!r}.{suggest(str(name), keys)}"
    if not owner_path:
        installed = (module.name for module in pkgutil.iter_modules())
        return f"there is no package {name!r} to import.{suggest(name, installed)}"
    children = [child.name for child in pkgutil.iter_modules(namespace(owner).get("__path__", []))]
    if name in children:
        return f"{owner_path}.{name} is a module. Replace it with `module:`."
    return f"{owner_path} has no {name!r}.{suggest(name, [*dir(owner), *children])}{_version(path)}"


def _version(path: str) -> str:
    names = path.split(".")
    for package in (names[0], ".".join(names[:2])):
        if version := namespace(sys.modules.get(package)).get("__version__"):
            return f" ({package} {version})"
    return ""


def _shows(owner: Any, name: str) -> bool:
    """Whether an object has an attribute, going by dicts alone."""
    classes = owner.__mro__ if issubclass(type(owner), type) else type(owner).__mro__
    return name in namespace(owner) or inherited(classes, name) is not ABSENT


def _is_static(owner: Any) -> bool:
    """Whether the owner's dicts tell all that it has."""
    if type(owner) is type(sys):
        return "__getattr__" not in vars(owner)
    return type(owner) is type


def _is_managed(owner: Any, name: str) -> bool:
    """Whether an assignment to this attribute may end up elsewhere than in the owner's dict."""
    classes = type(owner).__mro__
    member = inherited(classes, name)
    if member is not ABSENT:
        return hasattr(type(member), "__set__")
    return type(inherited(classes, "__setattr__")) is not type(object.__setattr__)


def _entry(table: Any, text: str) -> Place | None:
    """The key is text, unless it is quoted, or the table has it as a number or an enum's name."""
    number = int(text) if text.removeprefix("-").isdecimal() else None
    if isinstance(table, list):
        if number is None or not -len(table) <= number < len(table):
            return None
        return Item(table, number % len(table))
    if not hasattr(table, "get"):
        return None
    kind = Place if type(table) is dict else TableEntry
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        return kind(table, text[1:-1])
    if text in table:
        return kind(table, text)
    for key in table:
        if str(key) == text or (isinstance(key, Enum) and key.name == text):
            return kind(table, key)
    if number is not None and not any(isinstance(key, str) for key in table):
        return kind(table, number)
    return kind(table, text)
