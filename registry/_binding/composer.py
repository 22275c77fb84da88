"""Building the layers of a slot. This is where replacements are imported and factories called."""

from collections.abc import Callable
from typing import Any, NamedTuple

from registry._binding.core.binding import Binding, Ground, Outcome
from registry._binding.core.slot import Layer, Layers, Slot, top
from registry._binding.imports.replacements import TooEarly, find_blocker
from registry._binding.stacking import Recipe, Stack
from registry._errors import PatchError, ReplacementError, describe_cause
from registry._model import same
from registry._modules import ABSENT

# For the audit. Given a binding, what it would bind, and on what: what to bind instead.
Observer = Callable[[Binding, Any, Ground], Any]


class Composition(NamedTuple):
    layers: Layers
    left_out: dict[Binding, Outcome]


class Composer:
    """Composes slots for one change, and keeps what foreign code returned between its attempts."""

    def __init__(self, observer: Observer | None = None) -> None:
        self.current: Binding | None = None  # to blame if something raises
        self._observer = observer
        self._built: dict[Binding, list[Layer]] = {}
        self._values: dict[Slot, Any] = {}  # what `build` has made of each slot

    def recall(self, slot: Slot, base: Any, recipes: list[Recipe]) -> Composition | None:
        """The layers from `base` upwards, if all are built already. This runs no foreign code."""
        return self._compose(slot, base, recipes, may_run=False)

    def build(self, slot: Slot, base: Any, recipes: list[Recipe], above: Slot | None) -> None:
        """Do what `recall` lacks. `above` is the member that it inherits, built just before."""
        if above:
            if above not in self._values:
                return
            base = self._values[above]
        composition = self._compose(slot, base, recipes, may_run=True)
        if composition and composition.layers:
            self._values[slot] = top(composition.layers)

    def attempt(self, binding: Binding, work: Callable[..., object], *arguments: Any) -> bool:
        """Run foreign code for a binding. False if an unfinished import is in the way."""
        self.current = binding
        try:
            work(*arguments)
        except PatchError:
            raise
        except (Exception, SystemExit, TooEarly) as error:
            binding.blocker = find_blocker(error, binding.names)
            if binding.blocker:
                return False
            text = f"cannot bind {_name_of_replacement(binding)}: {describe_cause(error)}"
            raise binding.error(ReplacementError, text) from error
        return True

    def _compose(
        self, slot: Slot, base: Any, recipes: list[Recipe], *, may_run: bool
    ) -> Composition | None:
        stack = Stack(slot)
        for recipe in recipes:
            self.current = binding = recipe.binding
            if binding.blocker:
                continue
            if recipe.replacement is ABSENT:
                if not (may_run and self.attempt(binding, binding.load)):
                    return None
                recipe = recipe._replace(replacement=binding.replacement)
            stack.add(recipe)

        chosen, left_out = stack.result(base)
        layers: Layers = {}
        below = base
        for recipe in chosen:
            self.current = binding = recipe.binding
            layer = self._earlier_layer(slot, recipe, below)
            if layer is None:
                ground = Ground(slot, base, below)
                if not (may_run and self.attempt(binding, self._build_layer, recipe, ground)):
                    return None
                layer = self._built[binding][-1]
            layers[binding] = layer
            below = layer.value
        return Composition(layers, left_out)

    def _earlier_layer(self, slot: Slot, recipe: Recipe, below: Any) -> Layer | None:
        """A layer that was built from the same things, before this change or during it."""
        for layer in (slot.layers.get(recipe.binding), *self._built.get(recipe.binding, ())):
            if layer and layer.replacement is recipe.replacement and same(layer.below, below):
                if recipe.options.agree(layer.built.options):
                    return layer
        return None

    def _build_layer(self, recipe: Recipe, ground: Ground) -> None:
        binding = recipe.binding
        built = binding.build(ground, recipe.replacement, recipe.options)
        if not built.declined:
            value = built.value
            if self._observer:
                value = self._observer(binding, value, ground)
            built = built._replace(value=binding.fit(value, ground))
        layer = Layer(ground.below, recipe.replacement, built, passed_on={})
        self._built.setdefault(binding, []).append(layer)


def _name_of_replacement(binding: Binding) -> str:
    target = binding.target
    named = target.import_path or ", ".join(target.using.values())
    return named or getattr(target.replacement, "__name__", "it")
