"""The answers that a binding can give when it is asked where its target is."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from registry._binding.core.places import Key, Place
from registry._modules import ABSENT

if TYPE_CHECKING:
    from registry._binding.core.binding import Part


class Found(NamedTuple):
    """The place, and what it shows now: its own value, an inherited one, or ABSENT."""

    place: Place
    value: Any
    module: str  # the last module on the way
    route: tuple[int, ...] = ()  # ids of the classes and tables after that module
    depends_on: tuple[Key, ...] = ()  # other places, after a write to which it is asked again
    beneath: Place | None = None  # if a mock covers the place: where that keeps the real value


class Skipped(NamedTuple):
    """The target is there, and is not to be bound."""

    found: Found
    reason: str
    is_changed_by_others: bool = False  # of which the user is to be warned


class Missing(NamedTuple):
    """`owner`, which `owner_path` leads to, has no `name`. With no path, the name is a package."""

    owner_path: str
    owner: Any
    name: Any
    route: tuple[int, ...] = ()
    is_entry: bool = False  # whether the owner is a table, and the name a key


class Unfit(NamedTuple):
    """The whole patch does not fit here. It is skipped, or is an error if it is `required`."""

    reason: str
    needs_the_process: bool = False  # whether it would fit without `on=`


class Waiting(NamedTuple):
    """Nothing can be known until this module is imported."""

    module: str


class Need(NamedTuple):
    """The answer takes foreign code or a file. Do this work outside the lock, and ask again."""

    work: Callable[[], object]


class Parts(NamedTuple):
    """Other bindings do the work, as a pattern's matches do.

    Each list takes the place of the parts that the binding had under that key. Other keys stay.
    """

    groups: Mapping[str, "list[Part]"]
    awaited: tuple[str, ...] = ()  # modules in progress, which may bring more


Location = Found | Skipped | Missing | Unfit | Waiting | Need | Parts


def is_absent(location: Location) -> bool:
    if isinstance(location, Found):
        return location.value is ABSENT
    return isinstance(location, Missing)
