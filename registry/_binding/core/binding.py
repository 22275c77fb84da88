"""What every kind of target has in common, and what each must say for itself.

The kinds are subclasses of `Binding`, one to a file in `targets/`.

Attributes of these records change only through a journal. The exceptions say so: they remember
what an import did, which holds whether or not a change goes through.
"""

import sys
from collections.abc import Iterator, Mapping
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, NamedTuple

from registry._binding.core.blocker import Blocker
from registry._binding.core.journal import Journal
from registry._binding.core.locations import Found, Location, Skipped
from registry._binding.core.places import Place
from registry._binding.core.scope import Scope
from registry._errors import PatchError, TargetError
from registry._model import Patch, State, Target, split_path
from registry._modules import find_spec, loading_in
from registry._plan.conflicts import Side
from registry._plan.options import Options
from registry._plan.request import Request

if TYPE_CHECKING:
    from registry._binding.core.locate import Locator
    from registry._binding.core.records import Records
    from registry._binding.core.slot import Slot

# By target, the other names under which it was imported while patched. A revert takes the patch
# from them, so the next apply has to give it back, even where `aliases` does not list them.
copied_as: dict[str, set[str]] = {}


class Activation:
    """A patch in effect."""

    def __init__(self, patch: Patch, options: Options, request: Request) -> None:
        self.patch = patch
        self.options = options
        self.registry_number = request.registry_number
        # Under `run`, the program may yet put a package on sys.path.
        self.waits_for_absent_package = request.launched
        self.scope: Scope | None = request.scope  # the objects of `on=`
        self.strict = request.strict
        self.rank = 0  # its place in the order of all patches
        self.live = False
        self.skipped: str | None = None  # why, if it proved not to fit as it was bound
        self.needs_the_process = False  # whether that is as `on=` cannot keep it to one model
        self.bindings: list[Binding] = []  # without their parts
        self.paths_in_torch = [
            target.path
            for target in patch.targets
            if target.path.startswith("torch.")
            and not (target.is_engines_own or target.binds_as_mindspeed or request.scope)
        ]

    def all_bindings(self) -> Iterator["Binding"]:
        for binding in self.bindings:
            yield from binding.with_parts()


class Role(Enum):
    """How a binding gets on with the others on the same object."""

    REPLACES = auto()  # there is one at most
    EDITS = auto()  # several stack, but none goes with a replacement
    WRAPS = auto()  # several stack, on top of the others
    YIELDS = auto()  # a default, which counts only if nothing replaces it


class Outcome(NamedTuple):
    """What has become of a target, for a report."""

    state: State
    detail: str = ""
    loss: str = ""  # if it was to be in effect and someone has undone that: how, in a few words


class Ground(NamedTuple):
    """What a binding builds on."""

    slot: "Slot"
    base: Any  # the original
    below: Any  # what the layers below have made of it


class Built(NamedTuple):
    """What a binding made of the value below it."""

    value: Any
    options: Mapping[str, Any] = {}  # those that went into it
    original: Any = None  # what a wrapper was given
    declined: bool = False  # whether a wrapper's factory returned that


class Anchor:
    """Where a binding is that has no path to walk, as its parent has found the place."""

    written_in: tuple[Any, str] | None = None  # the module and the name there, if that is known

    def __init__(self, place: Place, module: str) -> None:
        self.place = place
        self.module = module

    def locate(self, binding: "Binding") -> Found | Skipped:
        return Found(self.place, self.place.shows(), self.module)


class Part(NamedTuple):
    """A binding that works for another one: a pattern's match, or the code of an edit."""

    binding: "Binding"
    anchor: Anchor | None


class Binding:
    """One target of a patch in effect."""

    role = Role.REPLACES
    provides_module = False  # such a binding is settled first, as other paths lead through it

    def __init__(
        self, activation: Activation, target: Target, index: int, parent: "Binding | None" = None
    ) -> None:
        self.activation = activation
        self.target = target
        self.index = index  # among the targets of its patch
        self.parent = parent
        self.names, self.table_key = split_path(target.path)
        self.is_reported = not target.is_engines_own
        self.live = False
        self.anchor: Anchor | None = None
        self.module = ""  # the one that it waits for, or in which it is bound
        self.route: tuple[int, ...] = ()  # ids of the classes and tables on its path
        # Its slot is the last. The others are objects from before a reload, which are still in use.
        self.slots: tuple[Slot, ...] = ()
        self.parts: dict[str, list[Binding]] = {}
        self.skipped: str | None = None  # why it is not bound, though its target is there
        # Not journalled:
        self.replacement: Any = target.replacement  # ABSENT until `load` has imported it
        self.blocker: Blocker | None = None
        self.drift: str | None = None  # how upstream differs from the lock, if it does

    # What a kind of target says for itself. `locate`, `state` and the hooks run under the engine's
    # lock, and call no foreign code. `load`, `build` and `fit` run outside it.

    def locate(self, locator: "Locator") -> Location | None:
        """Where the target is. None if there is nothing to do."""
        raise NotImplementedError

    def load(self) -> None:
        """Import `replacement`, if the kind has left that ABSENT."""

    def build(self, ground: Ground, replacement: Any, options: Options) -> Built:
        """Make its value."""
        return Built(replacement)

    def fit(self, value: Any, ground: Ground) -> Any:
        """Give what it has built the form that the place needs, such as a static method's."""
        return value

    def state(self, locator: "Locator") -> Outcome:
        raise NotImplementedError

    # Hooks, which most kinds leave as they are.

    def list_in(self, records: "Records") -> "dict[Binding, None] | None":
        """The list of `records` that has the bindings of this kind, if there is one."""
        return None

    def import_to_wait_for(self) -> Blocker | None:
        """An import in progress during which it must not be bound."""
        packages = self.activation.patch.after_import
        if packages and not self.is_bound() and (loading := loading_in(packages)):
            return Blocker(loading[0])
        return None

    def modules_to_import(self) -> Iterator[str]:
        """For `lazy=False`: the modules that it waits for. Each is imported before the next."""
        tried = {""}
        while self.live and not self.slots and self.module not in tried:
            tried.add(self.module)
            yield self.module

    def parts_on(self, slot: "Slot", takes_effect: bool) -> Mapping[str, list[Part]]:
        """The parts that it has, now that the layers of its slot are known."""
        return {}

    def on_leave(self, journal: Journal) -> None:
        """Called as it ends, before it leaves its slots."""

    def forget_reloaded_replacement(self) -> None:
        """Have `load` run again, if the replacement's module has been reloaded."""

    def homes(self, original: Any) -> set[str]:
        """The modules that define its replacement. Their aliases keep the original, to call it."""
        return set()

    def warnings_for(self, found: Found) -> list[str]:
        """What the user should know as it is first bound."""
        return []

    def rows(self) -> list["Binding"]:
        """The bindings that stand for it in a report."""
        return [self] if self.is_reported else []

    def complaint_at_exit(self, locator: "Locator") -> str | None:
        """Why the program has done without it, unless its state says that."""
        package = self.names[0]
        is_needed = not (self.target.create or self.target.optional)
        waited = self.activation.waits_for_absent_package and not self.slots
        if is_needed and waited and not (package in sys.modules or find_spec(package)):
            return f"the process `{' '.join(sys.orig_argv[1:3])}` never had a package {package!r}."
        return None

    # The same for all kinds.

    def side(self) -> Side:
        return Side(self.activation.patch, self.target, self.activation.registry_number)

    def order(self) -> tuple[int, int]:
        return self.activation.rank, self.index

    def alias_names(self) -> tuple[str, ...]:
        """The only names that follow it, if its `aliases` is a list."""
        if not isinstance(self.target.aliases, tuple):
            return ()
        return self.names[-1], *self.target.aliases, *copied_as.get(self.target.path, ())

    def is_bound(self) -> bool:
        return any(self in slot.layers for slot in self.slots)

    def own_parts(self) -> list["Binding"]:
        return [part for group in self.parts.values() for part in group]

    def with_parts(self) -> Iterator["Binding"]:
        yield self
        for part in self.own_parts():
            yield from part.with_parts()

    def note_drift(self, text: str) -> None:
        """Upstream is not as the lock has it. Under `strict` that is an error."""
        self.drift = text
        if self.activation.strict:
            raise self.error(TargetError, text)

    def say(self, text: str) -> str:
        return f"{self.activation.patch.label(self.target)}: {text}"

    def error(self, kind: type[PatchError], text: str) -> PatchError:
        return kind(self.say(text))
