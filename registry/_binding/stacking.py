"""Which of the bindings on one object take effect, and in which order."""

from typing import Any, NamedTuple

from registry._binding.core.binding import Binding, Outcome, Role
from registry._binding.core.slot import Slot
from registry._model import same
from registry._modules import ABSENT
from registry._plan.conflicts import conflict, forced
from registry._plan.options import Options

# How the warning about bindings with `like` begins.
NOT_BOUND = "it is left out where others have changed the code, as it could cut their change out"


class Recipe(NamedTuple):
    """A binding, with what it is to be built from.

    An attempt is undone before its wrappers are called, so the records no longer have this by then.
    """

    binding: Binding
    replacement: Any
    options: Options


class Stack:
    """At most one replacement, or any number of edits; and the wrappers on top of that."""

    def __init__(self, slot: Slot) -> None:
        self._slot = slot
        self._lowest: list[Recipe] = []
        self._losers: list[Recipe] = []
        self._wrappers: list[Recipe] = []

    def add(self, recipe: Recipe) -> None:
        """In the order of their patches. Raises ConflictError if neither of two gives way."""
        if recipe.binding.role is Role.WRAPS:
            self._wrappers.append(recipe)
        elif not self._lowest or recipe.binding.role is self._lowest[0].binding.role is Role.EDITS:
            self._lowest.append(recipe)
        elif _winner(self._lowest[0], recipe, self._slot) is recipe:
            self._losers += self._lowest
            self._lowest = [recipe]
        else:
            self._losers.append(recipe)

    def result(self, base: Any) -> tuple[list[Recipe], dict[Binding, Outcome]]:
        """What takes effect on this original, lowest first; and why the rest does not."""
        wrappers, left_out = _once_for_each_pattern(self._wrappers)
        winner = self._lowest[0] if self._lowest else None
        creates = winner or any(recipe.binding.target.create for recipe in self._wrappers)
        if base is ABSENT and not creates:
            for binding, _, _ in self._wrappers:
                left_out[binding] = Outcome(
                    "pending", f"waits for {binding.target.path} to be created"
                )
            return [], left_out
        # A wrapper with `like` may never call what is below it. So it goes below the other
        # wrappers, and is left out where it would lie on a replacement or an edit.
        alike = [recipe for recipe in wrappers if recipe.binding.target.like]
        others = [recipe for recipe in wrappers if not recipe.binding.target.like]
        if winner is None:
            return [*alike, *others], left_out
        for loser in (*self._losers, *alike):
            if not same(loser.replacement, winner.replacement):
                left_out[loser.binding] = _lost_to(loser.binding, winner.binding)
        return [*self._lowest, *others], left_out


def _once_for_each_pattern(wrappers: list[Recipe]) -> tuple[list[Recipe], dict[Binding, Outcome]]:
    """Matches are one object where someone has put the same thing in the place of several."""
    kept: dict[Binding, Recipe] = {}
    left_out = {}
    for recipe in wrappers:
        pattern = recipe.binding.parent or recipe.binding
        if pattern in kept:
            left_out[recipe.binding] = Outcome("applied")
        else:
            kept[pattern] = recipe
    return list(kept.values()), left_out


def _winner(earlier: Recipe, later: Recipe, slot: Slot) -> Recipe:
    """Which of two replacements takes effect."""
    old, new = earlier.binding, later.binding
    if old.role is Role.YIELDS and new in slot.layers:
        return later  # of two defaults, the one in effect stays
    if new.role is Role.YIELDS or same(earlier.replacement, later.replacement):
        return earlier
    if old.role is Role.YIELDS:
        return later
    if _gives_way(old) != _gives_way(new):
        return later if _gives_way(old) else earlier
    if bool(old.anchor) != bool(new.anchor):
        return later if old.anchor else earlier  # a plain path wins over a pattern's match
    sides = old.side(), new.side()
    if side := forced(*sides):
        return earlier if side is sides[0] else later
    raise conflict(*sides)


def _gives_way(binding: Binding) -> bool:
    """A replacement with `like` is meant for upstream's code alone, unless it is forced."""
    return binding.role is Role.REPLACES and bool(binding.target.like) and not binding.target.force


def _lost_to(loser: Binding, winner: Binding) -> Outcome:
    if winner.role is Role.EDITS:
        how = "edited"
    else:
        how = "forced" if winner.target.force else "replaced"
    patch = winner.activation.patch.id
    return Outcome("skipped", f"{loser.target.path} is {how} by patch {patch!r}")


def without_inherited(
    recipes: list[Recipe], base: Any, members_above: list[Slot]
) -> tuple[list[Recipe], dict[Binding, Outcome]]:
    """Leave out the wrappers that an inherited member has already, or they would run twice."""
    inherited = []
    for member in members_above:
        if not member.layers:
            continue
        # The class's dict may have upstream's outer wrapper, with the patches inside it.
        if member.value is not base and vars(member.place.owner).get(member.place.name) is not base:
            break
        base = member.base
        inherited += [layer for b, layer in member.layers.items() if b.role is Role.WRAPS]
    kept, left_out = [], {}
    for recipe in recipes:
        binding, replacement, options = recipe
        if any(replacement is i.replacement and options.agree(i.built.options) for i in inherited):
            left_out[binding] = Outcome("applied", f"{binding.target.path} inherits this wrapper")
        else:
            kept.append(recipe)
    return kept, left_out
