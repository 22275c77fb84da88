"""A patched object: its original, the layers on it, and the places that have been written."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from registry._binding.core.binding import Binding, Built, Outcome, Role
from registry._binding.core.descriptors import unwrap
from registry._binding.core.locations import Found
from registry._binding.core.places import Key, Place, is_plain
from registry._modules import ABSENT, direct_subclasses


class Layer(NamedTuple):
    """What one binding made of what lay below it."""

    below: Any
    replacement: Any
    built: Built
    passed_on: dict[str, None]  # the reasons for which a wrapper has passed calls on

    @property
    def value(self) -> Any:
        return self.built.value


Layers = dict[Binding, Layer]  # lowest first


def top(layers: Layers) -> Any:
    """What these layers bind; ABSENT if there are none."""
    return next(reversed(layers.values())).value if layers else ABSENT


def is_deep(layers: Layers) -> bool:
    return any(binding.target.aliases == "deep" for binding in layers)


def is_made_for_slot(layers: Layers) -> bool:
    """Whether the top value is a new object, which a holder can only have got from the target."""
    layer = next(reversed(layers.values()), None)
    return layer is not None and unwrap(layer.value) is not unwrap(layer.replacement)


class Claim(NamedTuple):
    """A place that we wrote: what it held before, and what we put there."""

    place: Place
    before: Any
    after: Any


class Slot:
    """One patched object, under all the names by which patches have reached it."""

    def __init__(self, found: Found) -> None:
        self.place = found.place  # the first one by which it was reached
        self.beneath = found.beneath  # where a mock kept the original then, if one covered it
        self.base = found.value  # the original, raw
        self.module = found.module
        # Whether the place itself held the original.
        self.is_own = (found.beneath or found.place).read() is not ABSENT
        self.places: Mapping[Binding, Place] = {}  # each binding on it, and where that found it
        self.layers: Layers = {}  # of those bindings that take effect
        self.left_out: Mapping[Binding, Outcome] = {}  # and why the others do not
        self.value = ABSENT  # what is bound
        self.claims: Mapping[Key, Claim] = {}
        self.held_replacement_before: frozenset[Key] = frozenset()  # so they are no aliases
        self.bound_at_import = False  # then that set lacks the holders in older modules
        self.overwriting_modules: frozenset[str] = frozenset()  # whose code is now the original
        self.indexed_ids: tuple[int, ...] = ()  # under which `Records.by_object` has it

    @property
    def inherits(self) -> bool:
        """Whether the place is a class's member, and the original is that of a base class."""
        return bool(self.place.classes) and not self.is_own

    def has_new_object(self) -> bool:
        """Whether something else stands for an original that can be told by its identity."""
        replaces = any(binding.role is not Role.EDITS for binding in self.layers)
        return replaces and self.value is not self.base and not is_plain(self.base)

    def homes(self, layers: Layers) -> set[str]:
        """The modules that define these layers' replacements."""
        found: set[str] = set()
        for binding in layers:
            found |= binding.homes(self.base)
        return found

    def stranded_subclasses(self) -> list[str]:
        """The names of the classes that keep a replaced class as their base."""
        if not isinstance(self.base, type) or self.value is self.base:
            return []
        own = getattr(self.value, "__mro__", ())
        heirs = [cls for cls in direct_subclasses(self.base) if cls not in own]
        return [f"{cls.__module__}.{cls.__qualname__}" for cls in heirs]
