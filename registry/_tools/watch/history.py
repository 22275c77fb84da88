"""What was written to one place, and whose patches still run there."""

import weakref
from dataclasses import InitVar, dataclass, field
from types import MethodType
from typing import Any, NamedTuple

from registry._binding.core.binding import Binding
from registry._binding.core.descriptors import unwrap
from registry._binding.core.places import Attribute
from registry._binding.core.scope import weakly
from registry._binding.reach.wrapping import ways_to
from registry._model import same
from registry._modules import ABSENT


class Row(NamedTuple):
    """One package's patch of one name, as the report has it."""

    target: str
    by: str
    where: str
    called_from: str
    state: str
    overwrote: list[str]
    missed: list[str]


@dataclass(eq=False)
class Layer:
    """One value that a place has held. It may be a model, which the job must be able to free."""

    held: InitVar[Any]
    by: str  # a package, or the id of one of the registry's patches. Empty for the original.
    where: str = ""
    called_from: str = ""
    running: tuple[str, ...] = ()  # the module that wrote it, and those whose import led there
    binding: Binding | None = None  # if it is the registry's
    wraps: "Layer | None" = None  # what the registry has given to its wrapper
    state: str = "restored"
    calls: list["Layer"] = field(default_factory=list)  # the lower layers that run through it
    overwrote: set[str] = field(default_factory=set)
    missed: list[str] = field(default_factory=list)

    def __post_init__(self, held: Any) -> None:
        self.hold(held)

    def hold(self, value: Any) -> None:
        self._reference = weakly(_without_contents(value))

    @property
    def value(self) -> Any:
        """A text stands for one that has been freed, and for a container."""
        value = self._reference()
        return "freed" if value is None and type(self._reference) is weakref.ref else value

    def holds(self, value: Any) -> bool:
        return same(_bare(self.value), _bare(_without_contents(value)))


class History:
    def __init__(self, place: Attribute, targets: list[str], original: Layer) -> None:
        self.place = place
        self.targets = targets  # the dotted names of the place
        self.layers = [original]  # the newest is last
        self._taken_back: dict[str, Layer] = {}  # by package, without their values

    def in_effect(self) -> list[Layer]:
        return [*self.layers[-1].calls, self.layers[-1]]

    def patches(self) -> list[Layer]:
        """The latest layer of each package."""
        latest = self._taken_back | {layer.by: layer for layer in self.layers[1:]}
        return [layer for layer in latest.values() if not layer.binding]

    def rows(self) -> list[Row]:
        rows: list[Row] = []
        for layer in self.patches():
            facts = layer.where, layer.called_from, layer.state, sorted(layer.overwrote)
            rows += (Row(target, layer.by, *facts, layer.missed) for target in self.targets)
        return rows

    def layer_with(self, value: Any) -> Layer | None:
        for layer in reversed(self.layers):
            if layer.holds(value):
                return layer
        return None

    def write(self, new: Layer) -> None:
        """Note a write, which either adds a layer or goes back to an earlier one."""
        earlier = self.layer_with(new.value)
        if earlier is None:
            self.push(new)
            return
        above = self.layers[self.layers.index(earlier) + 1 :]
        others = {layer.by for layer in self.in_effect() if layer in above} - {new.by}
        if others and earlier.by == new.by:  # it applies its own patch again, over theirs
            self.push(new)
        elif above:
            self.go_back_to(earlier)
            if others:
                self._taken_back[new.by] = Layer(None, new.by, new.where, overwrote=others)

    def go_back_to(self, earlier: Layer) -> None:
        while self.layers[-1] is not earlier:
            layer = self.layers.pop()
            if not layer.binding:
                self._taken_back[layer.by] = Layer(None, layer.by, layer.where, layer.called_from)

    def push(self, new: Layer) -> None:
        for layer in reversed(self.layers):
            if layer is new.wraps or self._calls(new, layer.value):
                new.calls = [*layer.calls, layer]
                break
        # A package's later writes count against what it found before its first.
        found = next((one for one in reversed(self.layers) if one.by != new.by), self.layers[0])
        if found.value is ABSENT:
            new.state = "added"
        else:
            new.state = "wrapped" if found in new.calls else "replaced"
        cut_out = [layer for layer in (*found.calls, found) if layer not in new.calls]
        new.overwrote = {layer.by for layer in cut_out} - {"", new.by}

        # A line that writes in a loop has one layer, or the history would grow without end.
        top = self.layers[-1]
        if len(self.layers) > 1 and (top.by, top.where) == (new.by, new.where):
            self.layers.pop()
            new.calls = [layer for layer in new.calls if layer is not top]
        self.layers.append(new)

    def _calls(self, new: Layer, old: Any) -> bool:
        if issubclass(type(new.value), type) and any(cls is old for cls in new.value.__mro__):
            return True
        return bool(ways_to(old, new.value, self.place.owner if self.place.classes else None))


def _without_contents(value: Any) -> Any:
    """These containers allow no weak reference, so a text tells one from another."""
    if type(value) in (dict, list, tuple):
        return f"{len(value)} items at {id(value)}"
    return value


def _bare(value: Any) -> Any:
    """Whoever saves a static or class method, to put it back later, gets it in another form."""
    if type(value) is MethodType and issubclass(type(value.__self__), type):
        return value.__func__
    return value.__func__ if type(value) in (staticmethod, classmethod) else value


def is_code(value: Any) -> bool:
    """Whether a value is a function, a class or a descriptor, rather than data."""
    return callable(unwrap(value)) or hasattr(type(value), "__get__")
