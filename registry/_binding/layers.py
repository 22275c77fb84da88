"""Composing the layers of a slot: one replacement, and the wrappers on top of it."""

from collections.abc import Callable
from types import FunctionType
from typing import Any
from weakref import WeakValueDictionary

from registry._binding import pytorch, sources
from registry._binding.kinds import as_function, is_other_descriptor, keep_kind, unwrap
from registry._binding.records import Binding, Layer, Layers, Slot, top
from registry._errors import PatchError, ReplacementError, TargetError, describe_cause
from registry._model import Target, same
from registry._modules import ABSENT, StubModule, spec_in_use
from registry._plan.conflicts import conflict
from registry._plan.options import Options

# A binding with its source and options. An attempt is undone before its wrappers are called, so
# the records no longer have these by then.
Recipe = tuple[Binding, Any, Options]

# Given a binding, what its layer would bind, and the original, it returns what to bind instead.
Observer = Callable[[Binding, Any, Any], Any]

# A module that imported a stub under an earlier patch must find the next patch's names in it.
_stubs: "WeakValueDictionary[str, StubModule]" = WeakValueDictionary()


class Composer:
    """Composes slots for one change, and keeps what foreign code returned between its attempts."""

    def __init__(self, observer: Observer | None = None) -> None:
        self.current: Binding | None = None  # to blame if something raises
        self.warnings: list[str] = []
        self._observer = observer
        self._stacks: dict[Slot, Layers] = {}
        self._built: dict[Binding, list[Layer]] = {}

    def compose(self, slot: Slot, base: Any, recipes: list[Recipe], run: bool) -> Layers | None:
        """The layers from `base` upwards. None if that takes foreign code, and `run` is false."""
        winner = None
        wrappers, edits = [], []
        for binding, source, options in recipes:
            self.current = binding
            if binding.blocker:
                continue
            if source is ABSENT:
                if not (run and self.attempt(binding, _load, binding)):
                    return None
                source = binding.source
            recipe = binding, source, options
            if binding.target.action in ("wrap", "code"):
                wrappers.append(recipe)
            else:
                winner = _contest(winner, recipe, slot)
            if binding.target.action == "edit":
                edits.append(recipe)
        if base is ABSENT and not winner and not any(w[0].target.create for w in wrappers):
            return {}  # they wrap what another layer has yet to create
        layers: Layers = {}
        below = base
        lowest = [] if not winner else edits if winner[0].target.action == "edit" else [winner]
        for recipe in lowest + wrappers:
            self.current = binding = recipe[0]
            layer = self._recall(slot, recipe, below)
            if layer is None:
                may_run = run or self._is_inert(binding)
                if not (may_run and self.attempt(binding, self._build, slot, recipe, base, below)):
                    return None
                layer = self._built[binding][-1]
            layers[binding], below = layer, layer.result
        return layers

    def build(self, slot: Slot, base: Any, recipes: list[Recipe], above: Slot | None) -> None:
        """Run what composing takes. `above` is the member that it inherits, built just before."""
        if above is None or above in self._stacks:
            layers = self.compose(slot, top(self._stacks[above]) if above else base, recipes, True)
            if layers:
                self._stacks[slot] = layers

    def attempt(self, binding: Binding, work: Callable[..., object], *arguments: Any) -> bool:
        """Run foreign code. False if an unfinished import is in the way."""
        self.current = binding
        try:
            work(*arguments)
        except PatchError:
            raise
        except (Exception, SystemExit, sources.TooEarly) as error:
            binding.blocker = sources.find_blocker(error, binding.names)
            if binding.blocker:
                return False
            cause = describe_cause(error)
            source = ", ".join(binding.imports()) or getattr(binding.source, "__name__", "it")
            raise binding.error(ReplacementError, f"cannot bind {source}: {cause}") from error
        return True

    def _is_inert(self, binding: Binding) -> bool:
        """Whether its layer takes no foreign code to build, which saves an attempt."""
        return binding.target.action == "edit" and not (binding.target.signature or self._observer)

    def _recall(self, slot: Slot, recipe: Recipe, below: Any) -> Layer | None:
        binding, source, options = recipe
        for layer in (slot.layers.get(binding), *self._built.get(binding, ())):
            unchanged = layer and layer.source is source and same(layer.below, below)
            if layer and unchanged and options.agree(layer.arguments):
                return layer
        return None

    def _build(self, slot: Slot, recipe: Recipe, base: Any, below: Any) -> None:
        binding, source, options = recipe
        target, result = binding.target, source
        arguments: dict[str, Any] = {}
        if target.signature and base is not ABSENT:
            self._check_signature(binding, target.signature, unwrap(base))
        if target.action == "wrap":
            original = None if below is ABSENT else as_function(below)
            result, arguments = options.call(source, original)
            if result is None and original is not None:
                raise LookupError("it returned None. A wrapper returns what is to be bound.")
            if (
                slot.place.classes
                and is_other_descriptor(original)
                and type(result) is FunctionType
            ):
                kind = type(original).__name__
                raise LookupError(f"it returned a function for a {kind}. Return a {kind} too.")
        elif target.action == "edit":
            result = below
        elif target.action == "code":
            from registry._binding.editing import new_code

            result = new_code(binding, slot, base, below)
        elif target.action == "stub":
            result = _stubs.setdefault(target.path, StubModule(target.path))
        elif target.action == "value":
            from copy import deepcopy

            result = deepcopy(source)  # the program may change it, and a later apply starts afresh
        if self._observer and not binding.is_part_of_edit():
            result = self._observer(binding, result, unwrap(base))
        if target.action in ("replace", "wrap") and not binding.is_part_of_edit():
            if not target.pinned:  # as MindSpeed binds them
                result = pytorch.adapt(result, unwrap(base), slot.place, target.action == "wrap")
            result = keep_kind(result, below, slot.place)
        self._built.setdefault(binding, []).append(Layer(below, source, arguments, result))

    def _check_signature(self, binding: Binding, locked: str, original: Any) -> None:
        from registry._signatures import drift

        if difference := drift(locked, original):
            text = f"{difference.rstrip('.')}. Run `patch-registry check`."
            if binding.activation.strict:
                raise binding.error(TargetError, text)
            self.warnings.append(binding.say(text))


def _load(binding: Binding) -> None:
    for reference in binding.imports():
        with sources.importing_for(reference, binding.names):
            if binding.is_module:
                source, home = sources.load_module(reference), reference
            else:
                source, home = sources.load(reference)
    if binding.target.action == "edit":  # its parts bind what it uses, which can now be had
        binding.source = binding.target.source
    else:
        binding.source, binding.home = source, home
        binding.home_spec = None if binding.is_module else spec_in_use(home)


def _contest(earlier: Recipe | None, later: Recipe, slot: Slot) -> Recipe:
    """Which of two replacements takes effect. A stub or a variable's default yields to anything."""
    if earlier is None:
        return later
    old, new = earlier[0], later[0]
    if _yields(old.target) and new in slot.layers:
        return later  # of two defaults, the one in effect stays
    if _yields(new.target) or same(earlier[1], later[1]):
        return earlier
    if old.target.action == new.target.action == "edit":
        return earlier  # they stack
    if bool(old.whole) != bool(new.whole):
        return later if old.whole else earlier  # a plain path wins over a pattern's match
    if new.target.force or _yields(old.target):
        return later
    raise conflict((old.activation.patch, old.target), (new.activation.patch, new.target))


def _yields(target: Target) -> bool:
    return target.action == "stub" or (target.action == "env" and target.optional)
