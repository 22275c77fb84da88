"""Composing the layers of a slot: one replacement, and the wrappers on top of it."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from registry._binding import sources
from registry._binding.journal import ABSENT, same
from registry._binding.kinds import keep_kind, unwrap
from registry._binding.records import Binding, Slot, Step, result_of
from registry._errors import (
    ConflictError,
    PatchError,
    ReplacementError,
    TargetError,
    describe_cause,
)
from registry._modules import StubModule
from registry._plan.options import Options

# A module that imported a stub under an earlier patch must find the next patch's names in it.
_stubs: "WeakValueDictionary[str, StubModule]" = WeakValueDictionary()


class Layer(NamedTuple):
    """A binding as one attempt sees it. The records are back as they were by the time it runs."""

    binding: Binding
    source: Any
    options: Options


class Composer:
    """Composes slots for one change, and remembers what foreign code returned along the way."""

    # Set by an audit: given each layer's result and the original, it returns what to bind.
    observer: Callable[[Binding, Any, Any], Any] | None = None

    def __init__(self) -> None:
        self._steps: dict[Binding, list[Step]] = {}
        self._built: dict[Slot, Any] = {}
        self.current: Binding | None = None  # to blame if something raises
        self.warnings: list[str] = []

    def compose(
        self, slot: Slot, base: Any, layers: list[Layer], *, run: bool
    ) -> dict[Binding, Step] | None:
        """The steps from `base` upwards. None if that takes foreign code, and `run` is false."""
        winner = None
        wrappers = []
        for layer in layers:
            self.current = binding = layer.binding
            if binding.blocker:
                continue
            if layer.source is ABSENT:
                if not (run and self.attempt(binding, _load, binding)):
                    return None
                layer = layer._replace(source=binding.source)
            if binding.target.action == "wrap":
                wrappers.append(layer)
            else:
                winner = _contest(winner, layer)
        if base is ABSENT and not winner and not any(w.binding.target.create for w in wrappers):
            return {}  # they wrap what another layer has yet to create
        steps: dict[Binding, Step] = {}
        below = base
        for layer in [winner, *wrappers] if winner else wrappers:
            self.current = binding = layer.binding
            step = self._recall(slot, layer, below)
            if step is None:
                if not (run and self.attempt(binding, self._build, slot, layer, base, below)):
                    return None
                step = self._steps[binding][-1]
            steps[binding], below = step, step.result
        return steps

    def build(self, slot: Slot, base: Any, layers: list[Layer], above: Slot | None) -> None:
        """Run what composing takes. `above` is a base class's member, built just before."""
        if above is None or above in self._built:
            steps = self.compose(slot, self._built[above] if above else base, layers, run=True)
            if steps:
                self._built[slot] = result_of(steps)

    def attempt(self, binding: Binding, work: Callable[..., object], *arguments: Any) -> bool:
        """Run foreign code. False if an unfinished import is in the way."""
        self.current = binding
        try:
            work(*arguments)
        except PatchError:
            self.current = binding
            raise
        except (Exception, SystemExit, sources.Blocked) as error:
            binding.blocker = sources.find_blocker(error, binding.names)
            if binding.blocker:
                return False
            cause = describe_cause(error)
            source = binding.target.reference or getattr(binding.source, "__name__", "it")
            raise binding.error(ReplacementError, f"cannot bind {source}: {cause}") from error
        return True

    def _recall(self, slot: Slot, layer: Layer, below: Any) -> Step | None:
        for step in (
            slot.steps.get(layer.binding),
            *self._steps.get(layer.binding, ()),
        ):
            unchanged = step and same(step.below, below) and step.source is layer.source
            if step and unchanged and layer.options.agree(step.arguments):
                return step
        return None

    def _build(self, slot: Slot, layer: Layer, base: Any, below: Any) -> None:
        binding, source, options = layer
        target = binding.target
        if target.signature and base is not ABSENT:
            self._check_signature(binding, target.signature, unwrap(base))
        arguments = {}
        if target.action == "wrap":
            arguments = options.for_parameters(source)
            original = None if below is ABSENT else unwrap(below)
            result = options.call(source, arguments, original)
            if result is None and original is not None:
                raise LookupError("it returned None. A wrapper returns what is to be bound.")
        elif target.action == "stub":
            result = _stubs.setdefault(target.path, StubModule(target.path))
        else:
            result = deepcopy(source) if target.action == "value" else source
        if Composer.observer:
            result = Composer.observer(binding, result, unwrap(base))
        if target.action in ("replace", "wrap"):
            result = keep_kind(result, below, slot.place)
        step = Step(below, source, arguments, result)
        self._steps.setdefault(binding, []).append(step)

    def _check_signature(self, layer: Binding, locked: str, original: Any) -> None:
        from registry._binding.drift import drift

        if difference := drift(locked, original):
            error = layer.error(
                TargetError, f"{difference.rstrip('.')}. Run `patch-registry check`."
            )
            if layer.activation.strict:
                raise error
            self.warnings.append(str(error))


def _load(binding: Binding) -> None:
    reference = binding.target.source
    with sources.importing_for(reference, binding.names):
        if binding.is_module:
            binding.source, binding.home = sources.load_module(reference), reference
        else:
            binding.source, binding.home = sources.load(reference)


def _contest(earlier: Layer | None, later: Layer) -> Layer:
    """Which of two replacements takes effect. A stub yields to anything."""
    if earlier is None:
        return later
    if later.binding.target.action == "stub" or same(earlier.source, later.source):
        return earlier
    if later.binding.target.force or earlier.binding.target.action == "stub":
        return later
    raise conflict(earlier.binding, later.binding)


def conflict(earlier: Binding, later: Binding) -> ConflictError:
    def name(binding: Binding) -> str:
        source = binding.target.reference or getattr(binding.source, "__qualname__", None)
        return source or repr(binding.source)

    advice = "" if later.target.action == "env" else ", or give the later one `force: true`"
    return later.error(
        ConflictError,
        f"{name(later)} conflicts with {name(earlier)}, which {earlier.label} binds to the same "
        f"object as {earlier.target.path}. Drop one{advice}.",
    )
