"""The engine's records: patches in effect, their bindings, and the objects that these share.

Attributes change only through a journal, except `source`, `home`, `blocker` and `copied_as`. They
remember what an import did, and so hold whether or not a change goes through.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from registry._binding.journal import ABSENT, Journal, Key, Place, is_plain
from registry._binding.sources import Blocker
from registry._errors import PatchError
from registry._model import Patch, Target, split_path
from registry._modules import direct_subclasses, prefixes
from registry._plan.options import Options

E = TypeVar("E", bound=PatchError)

# By target, the other names under which it was imported while patched. A revert takes the patch
# from them, so the next apply has to give it back, even where `aliases` does not list them.
copied_as: dict[str, set[str]] = {}


class Activation:
    """A patch in effect."""

    def __init__(
        self,
        patch: Patch,
        options: Options,
        abort: Callable[["Activation", BaseException], None],
        strict: bool = False,
    ) -> None:
        self.patch = patch
        self.options = options
        self.abort = abort  # undoes whatever holds this patch, after a late failure
        self.strict = strict
        self.rank = (0, 0)  # the order among the layers of a slot
        self.live = False
        self.skipped: str | None = None  # why, once an optional target proved to be missing
        targets = [
            Target(name, "env", value, where=patch.where) for name, value in patch.env.items()
        ]
        for target in patch.targets:
            if target.create is True:
                parents = prefixes(split_path(target.path)[0][:-1])
                targets += (Target(name, "stub", None, where=target.where) for name in parents)
            targets.append(target)
        self.bindings = [Binding(self, target, index) for index, target in enumerate(targets)]


class Binding:
    """One target of a patch in effect."""

    def __init__(self, activation: Activation, target: Target, index: int) -> None:
        self.activation = activation
        self.target = target
        self.index = index
        self.names, self.key = split_path(target.path)
        self.is_module = target.action in ("module", "stub")
        self.source = ABSENT if target.reference else target.source
        self.home: str | None = None  # the module in which the source was found
        self.blocker: Blocker | None = None
        self.watched: tuple[str, ...] = ()  # modules whose import concerns it
        self.module = ""  # the one that it waits for, or in which it is bound
        self.route: tuple[int, ...] = ()
        # Its slot is the last. The others are objects from before a reload, which are still in use.
        self.slots: tuple[Slot, ...] = ()

    @property
    def alias_names(self) -> tuple[str, ...]:
        """The only names that follow it, if its `aliases` is a list."""
        listed = self.target.aliases
        if not isinstance(listed, tuple):
            return ()
        return self.names[-1], *listed, *copied_as.get(self.target.path, ())

    @property
    def label(self) -> str:
        return self.activation.patch._replace(where=self.target.where).label

    def for_submodule(self, name: str) -> "Binding":
        """When a package is replaced, each submodule is by the new package's of that name."""
        source = f"{self.target.source}.{name.rpartition('.')[2]}"
        target = self.target._replace(path=name, source=source, create=True)
        return Binding(self.activation, target, self.index)

    def error(self, kind: type[E], text: str) -> E:
        return kind(f"{self.label}, target {self.target.path}: {text}")


class Held(NamedTuple):
    """A place that we wrote."""

    place: Place
    before: Any
    after: Any


class Step(NamedTuple):
    """What one binding made of what lay below it."""

    below: Any
    source: Any
    arguments: Mapping[str, Any]
    result: Any


Steps = dict[Binding, Step]  # the layers that take effect, lowest first


def result_of(steps: Steps) -> Any:
    return next(reversed(steps.values())).result if steps else ABSENT


def listed_names(steps: Steps) -> set[str]:
    return {name for layer in steps for name in layer.alias_names}


class Slot:
    """One patched object, under all of its spellings."""

    def __init__(self, place: Place, base: Any, module: str) -> None:
        self.place = place  # the first spelling
        self.base = base  # the original, raw
        self.module = module
        self.inherits = place.read() is ABSENT and issubclass(type(place.owner), type)
        self.layers: Mapping[Binding, Place] = {}
        self.steps: Steps = {}
        self.value = ABSENT  # what is bound
        self.held: Mapping[Key, Held] = {}
        self.bystanders: frozenset[Key] = frozenset()  # had `value` before we bound it
        self.displacers: frozenset[str] = frozenset()  # modules that overwrote it meanwhile
        self.indexed: tuple[int, ...] = ()

    def stranded_subclasses(self) -> list[str]:
        """The names of those that keep a replaced class as their base."""
        if not isinstance(self.base, type) or self.value is self.base:
            return []
        own = getattr(self.value, "__mro__", ())
        heirs = (cls for cls in direct_subclasses(self.base) if cls not in own)
        return [f"{cls.__module__}.{cls.__qualname__}" for cls in heirs]


class Records:
    """The indexes over all records of the process."""

    def __init__(self) -> None:
        self.by_place: dict[Key, Slot] = {}
        self.by_object: dict[int, tuple[Slot, ...]] = {}  # module-level originals and values
        self.watchers: dict[str, dict[Binding, None]] = {}
        self.bindings: dict[Binding, None] = {}
        self.providers: dict[Binding, None] = {}  # those that stand for a whole module
        self.blocked: dict[Binding, None] = {}

    def index(self, slot: Slot, journal: Journal) -> None:
        """Let other spellings find this slot by its original and by its value."""
        objects = (slot.base, slot.value) if slot.layers else ()
        ids = tuple({id(value) for value in objects if not is_plain(value)})
        if ids == slot.indexed:
            return
        by_object = self.by_object
        for stale in slot.indexed:
            if stale not in ids:
                others = tuple(other for other in by_object[stale] if other is not slot)
                journal.put(by_object, stale, others or ABSENT)
        for new in ids:
            if new not in slot.indexed:
                journal.put(by_object, new, (*by_object.get(new, ()), slot))
        journal.set(slot, indexed=ids)
