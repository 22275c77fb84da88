"""The engine's records: patches in effect, their bindings, and the objects that these share.

Attributes change only through a journal. The exceptions say so: they remember what an import did,
which holds whether or not a change goes through.
"""

from collections.abc import Iterable, Iterator, Mapping
from itertools import compress
from typing import Any, NamedTuple

from registry._binding.journal import Key, Place, is_plain
from registry._binding.sources import Blocker, homes
from registry._errors import PatchError
from registry._model import Patch, Target, split_path
from registry._modules import ABSENT, direct_subclasses, prefixes, spec_in_use
from registry._patterns import is_pattern
from registry._plan.options import Options
from registry._plan.request import Request

# By target, the other names under which it was imported while patched. A revert takes the patch
# from them, so the next apply has to give it back, even where `aliases` does not list them.
copied_as: dict[str, set[str]] = {}


class Activation:
    """A patch in effect."""

    def __init__(self, patch: Patch, options: Options, request: Request) -> None:
        self.patch = patch
        self.options = options
        self.strict = request.strict
        self.patient = request.launched  # the program may yet put an absent package on sys.path
        self.rank = 0  # its place in the order of all patches
        self.live = False
        self.skipped: str | None = None  # why, once an optional target proved to be missing
        targets = patch.settings()
        for target in patch.targets:
            if target.create is True:
                parents = prefixes(split_path(target.path)[0][:-1])
                targets += (Target(name, "stub", None, where=target.where) for name in parents)
            targets.append(target)
        self.bindings = [Binding(self, target, index) for index, target in enumerate(targets)]


class Part(NamedTuple):
    """A place that a binding has another one bind for it: a pattern's match, an edit's code."""

    name: str  # among those of its binding
    target: Target
    place: Place
    module: str
    skipped: str | None = None  # why it is not to be bound after all
    class_place: Place | None = None  # for a member: where its class is named


class Binding:
    """One target of a patch in effect, or one part of such a target."""

    def __init__(
        self, activation: Activation, target: Target, index: int, whole: "Binding | None" = None
    ) -> None:
        self.whole = whole
        self.is_pattern = whole is None and is_pattern(target.path)
        self.activation = activation
        self.target = target
        self.index = index
        self.names, self.key = split_path(target.path)
        self.is_module = target.action in ("module", "stub")
        # A function of torch's, which a device backend may rebind. Constants and shims bind early.
        self.is_in_torch = self.names[0] == "torch" and target.action in ("replace", "wrap")
        self.is_in_torch &= not (target.create or target.pinned)
        self.module = ""  # the one that it waits for, or in which it is bound
        self.route: tuple[int, ...] = ()  # ids of the classes and tables on its path
        # Its slot is the last. The others are objects from before a reload, which are still in use.
        self.slots: tuple[Slot, ...] = ()
        self.place: Place | None = None  # of a part, for as long as its whole has it
        self.class_place: Place | None = None
        self.skipped: str | None = None  # why `like` rules it out
        # Not journalled:
        self.parts: dict[str, Binding] = {}
        self.reference: Any = None  # the Likeness that `like` names, or why it cannot serve
        self.is_near = False  # for a pattern: whether a module that could have a match has run
        self.source = ABSENT if self.imports() else target.source
        self.home: str | None = None  # the module in which the source was found
        self.home_spec: object = None  # that module's spec, which a reload replaces
        self.blocker: Blocker | None = None

    def imports(self) -> list[str]:
        """The dotted names that must be had before it binds."""
        if self.target.action == "edit":
            return list(self.target.using.values())
        return [self.target.source] if self.target.reference else []

    def current_parts(self) -> list["Binding"]:
        return [part for part in self.parts.values() if part.place]

    def overriding_class(self) -> type | None:
        """For a matched member: the class that has taken its class's name, if that has its own."""
        now = self.class_place.read() if self.class_place else None
        if not (self.place and issubclass(type(now), type)):
            return None
        classes: tuple[Any, ...] = getattr(now, "__mro__", ())
        definer = next((cls for cls in classes if self.place.name in vars(cls)), None)
        return None if definer is self.place.owner else classes[0]

    def is_part_of_edit(self) -> bool:
        return bool(self.whole and not self.whole.is_pattern)

    def order(self) -> tuple[int, int]:
        return self.activation.rank, self.index

    def alias_names(self) -> tuple[str, ...]:
        """The only names that follow it, if its `aliases` is a list."""
        listed = self.target.aliases
        if not isinstance(listed, tuple):
            return ()
        return self.names[-1], *listed, *copied_as.get(self.target.path, ())

    def is_bound(self) -> bool:
        return any(self in slot.layers for slot in self.slots)

    def can_wait(self) -> bool:
        """An optional target must be found missing before its patch binds in other packages."""
        packages = {other.names[0] for other in self.activation.bindings}
        return not self.target.optional or len(packages) == 1

    def forget_reloaded_source(self) -> None:
        if self.home_spec and self.home_spec is not spec_in_use(self.home):
            self.source, self.home_spec = ABSENT, None

    def say(self, text: str) -> str:
        return f"{self.activation.patch.label(self.target)}: {text}"

    def error(self, kind: type[PatchError], text: str) -> PatchError:
        return kind(self.say(text))


class Layer(NamedTuple):
    """What one binding made of what lay below it."""

    below: Any
    source: Any
    arguments: Mapping[str, Any]
    result: Any


Layers = dict[Binding, Layer]  # lowest first


def top(layers: Layers) -> Any:
    return next(reversed(layers.values())).result if layers else ABSENT


class Claim(NamedTuple):
    """A place that we wrote: what it held before, and what we put there."""

    place: Place
    before: Any
    after: Any


class Slot:
    """One patched object, under all of its spellings."""

    def __init__(self, place: Place, base: Any, module: str) -> None:
        self.place = place  # the first spelling
        self.base = base  # the original, raw
        self.module = module
        self.inherits = bool(place.classes) and place.read() is ABSENT
        self.spellings: Mapping[Binding, Place] = {}
        self.layers: Layers = {}  # of those bindings that take effect
        self.value = ABSENT  # what is bound
        self.claims: Mapping[Key, Claim] = {}
        self.bystanders: frozenset[Key] = frozenset()  # held `value` before we bound it
        self.deep_bystanders: frozenset[Key] = frozenset()  # the same, inside other objects
        self.displacers: frozenset[str] = frozenset()  # modules that overwrote it meanwhile

    def is_deep(self, layers: Layers | None = None) -> bool:
        return any(b.target.aliases == "deep" for b in (self.layers if layers is None else layers))

    def has_new_object(self) -> bool:
        """Whether something else stands for an original that can be told by its identity."""
        replaces = any(binding.target.action != "edit" for binding in self.layers)
        return replaces and self.value is not self.base and not is_plain(self.base)

    def homes(self, layers: Layers) -> set[str]:
        """The modules that define these layers' replacements."""
        found: set[Any] = set()
        for binding in layers:
            found.add(binding.home)
            if binding.target.action in ("replace", "wrap") and callable(binding.source):
                found |= homes(binding.source, self.base)
        return found - {None}

    def stranded_subclasses(self) -> list[str]:
        """The names of those that keep a replaced class as their base."""
        if not isinstance(self.base, type) or self.value is self.base:
            return []
        own = getattr(self.value, "__mro__", ())
        heirs = (cls for cls in direct_subclasses(self.base) if cls not in own)
        return [f"{cls.__module__}.{cls.__qualname__}" for cls in heirs]


class Records:
    """All records of the process."""

    def __init__(self) -> None:
        self.activations: dict[Activation, None] = {}
        self.by_place: dict[Key, Slot] = {}
        self.providers: dict[Binding, None] = {}  # those that stand for a whole module
        self.patterns: dict[Binding, None] = {}
        self.edits: dict[Binding, None] = {}
        # Not journalled, so these may still list a binding that no longer cares:
        self.watchers: dict[str, dict[Binding, None]] = {}  # by the module whose import matters
        self.blocked: dict[Binding, None] = {}

    def bindings(self) -> Iterator[Binding]:
        return (binding for activation in list(self.activations) for binding in activation.bindings)

    def lists_of(self, binding: Binding) -> list[dict[Binding, None]]:
        belongs = (binding.is_module, binding.is_pattern, binding.target.action == "edit")
        return (
            [*compress((self.providers, self.patterns, self.edits), belongs)]
            if any(belongs)
            else []
        )

    def watch(self, bindings: Iterable[Binding]) -> None:
        """A bound target cares for its own module. One that waits, for each on its path."""
        for binding in bindings:
            if binding.activation.live and binding.target.action != "env" and not binding.whole:
                path = binding.names if binding.is_module else binding.names[:-1]
                for name in (binding.module, *(() if binding.slots else prefixes(path))):
                    self.watchers.setdefault(name, {})[binding] = None

    def prune(self) -> None:
        """Drop the bindings of patches that are no longer in effect."""

        def live(bindings: Iterable[Binding]) -> dict[Binding, None]:
            return {binding: None for binding in bindings if binding.activation.live}

        self.watchers = {name: kept for name, all_ in self.watchers.items() if (kept := live(all_))}
        self.blocked = live(self.blocked)
