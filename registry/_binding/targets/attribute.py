"""A global, a class's member, an attribute or a table's entry, to replace, wrap or set."""

from types import FunctionType
from typing import TYPE_CHECKING, Any

from registry._binding.core import wrappers
from registry._binding.core.authors import author, homes
from registry._binding.core.binding import Activation, Binding, Built, Ground, Outcome, Role
from registry._binding.core.blocker import Blocker
from registry._binding.core.descriptors import keep_kind, unwrap
from registry._binding.core.locate import Locator, missing_at
from registry._binding.core.locations import Found, Location, Skipped
from registry._binding.core.places import Attribute, Inside, outer_wrapper
from registry._binding.imports import replacements
from registry._binding.pytorch import backends, dispatch
from registry._binding.reach.provenance import Provenance
from registry._binding.targets.shared.hazards import hazards
from registry._binding.targets.shared.outcomes import outcome_in_slot
from registry._binding.targets.shared.paths import follow_path
from registry._log import warn
from registry._model import Target
from registry._modules import ABSENT, is_module, spec_in_use
from registry._plan.options import Options

if TYPE_CHECKING:
    from registry._binding.like.judge import Like


class AttributeBinding(Binding):
    def __init__(
        self, activation: Activation, target: Target, index: int, parent: Binding | None = None
    ) -> None:
        super().__init__(activation, target, index, parent)
        if target.action == "wrap":
            self.role = Role.WRAPS
        elif target.create == "if-missing":
            self.role = Role.YIELDS
        if target.import_path:
            self.replacement = ABSENT
        self.like: Like | None = None
        if target.like:
            from registry._binding.like import judge  # only `like` pays for the parser

            self.like = judge.Like(self)
        # Not journalled:
        self._home: str | None = None  # the module in which the replacement was found
        self._home_spec: object = None  # that module's spec, which a reload replaces

    def locate(self, locator: Locator) -> Location:
        location = self.find(locator)
        if isinstance(location, Found):
            location = self._checked(location, locator)
        return self.like.judge(location, locator) if self.like else location

    def find(self, locator: Locator) -> Location:
        return self.anchor.locate(self) if self.anchor else follow_path(self, locator)

    def _checked(self, found: Found, locator: Locator) -> Location:
        place = found.place
        if type(place) is Attribute and not self.target.binds_as_mindspeed:
            if place.classes and (outer := outer_wrapper(place.read(), place.name)):
                found = found._replace(place=Inside(place.owner, place.name, outer))
                found = found._replace(value=found.place.read())
        if not self.target.is_temporary:  # which nests with mocks, as they do with each other
            found = locator.covers.seen_through(found)
        if found.value is ABSENT and not self._may_create(found, locator):
            return missing_at(self.target.path, found)
        if self.target.create == "if-missing":
            if Provenance(locator.records).unpatched(found.place, found.value) is not ABSENT:
                return Skipped(found, "upstream has it")
        return found

    def _may_create(self, found: Found, locator: Locator) -> bool:
        """Whether it may bind in an empty place: it creates that, or another binding does."""
        if self.target.create == "global":
            return is_module(found.place.owner)
        if self.target.create:
            return True
        others = (binding.target for binding in locator.records.bindings())
        return any(other.create and other.path == self.target.path for other in others)

    def load(self) -> None:
        declared = self.target.replacement
        if self.like and self.like.variant:
            declared = self.like.variant
        with replacements.importing_for(declared, self.names):
            self.replacement, self._home = replacements.load(declared)
        self._home_spec = spec_in_use(self._home)

    def build(self, ground: Ground, replacement: Any, options: Options) -> Built:
        self._check_signature(ground.base)
        if self.target.action == "value":
            from copy import deepcopy

            # The program may change it, and a later apply starts afresh.
            return Built(deepcopy(replacement))
        if self.role is Role.WRAPS:
            original = wrappers.original_for(ground, self)
            built = wrappers.call_factory(replacement, original, ground, options)
        elif self.target.aliases == "deep" or self.activation.scope:
            built = Built(_own_copy(replacement, unwrap(ground.base)))
        else:
            built = Built(replacement)
        return self.like.guarded(built, ground) if self.like else built

    def _check_signature(self, original: Any) -> None:
        if not self.target.signature or original is ABSENT:
            return
        from registry._signatures import drift

        if difference := drift(self.target.signature, unwrap(original)):
            text = f"{difference.rstrip('.')}. Run `patch-registry check`."
            is_news = text != self.drift
            self.note_drift(text)
            if is_news:
                warn(self.say(text))

    def fit(self, value: Any, ground: Ground) -> Any:
        if self.target.action == "value":
            return value
        place = ground.slot.place
        if not self.target.binds_as_mindspeed:
            is_wrapper = self.role is Role.WRAPS
            value = dispatch.adapt(value, unwrap(ground.base), place, is_wrapper=is_wrapper)
        return keep_kind(value, ground.below, place)

    def state(self, locator: Locator) -> Outcome:
        outcome = outcome_in_slot(self)
        may_have_moved = self.route and not self.target.binds_as_mindspeed
        if outcome.state != "applied" or not (self.like or may_have_moved):
            return outcome
        # Nobody tells us of an assignment to a class's name, or to a helper that `like` counts.
        now = self.locate(locator)
        if isinstance(now, Skipped):
            return Outcome(
                "skipped", now.reason, loss=now.reason if now.is_changed_by_others else ""
            )
        if isinstance(now, Found) and now.place.key != self.slots[-1].places[self].key:
            who = author(now.place.owner)
            detail = f"{who} replaced the owner of {self.target.path}: apply again"
            return Outcome("displaced", detail, loss=f"its owner was replaced by one of {who}")
        return outcome

    def import_to_wait_for(self) -> Blocker | None:
        # A device backend may yet rebind a function of torch's. Constants and shims bind early.
        is_function = self.target.action in ("replace", "wrap") and not self.target.create
        if self.names[0] == "torch" and is_function and not self.target.binds_as_mindspeed:
            if module := backends.unfinished_import():
                return Blocker(module)
        return super().import_to_wait_for()

    def forget_reloaded_replacement(self) -> None:
        if self._home_spec and self._home_spec is not spec_in_use(self._home):
            self.replacement, self._home_spec = ABSENT, None

    def homes(self, original: Any) -> set[str]:
        found = {self._home} if self._home else set()
        if self.target.action != "value" and callable(self.replacement):
            found |= homes(self.replacement, original)
        return found

    def warnings_for(self, found: Found) -> list[str]:
        if self.target.binds_as_mindspeed or not self.is_reported:
            return []
        return hazards(self, found)


def _own_copy(replacement: Any, original: Any) -> Any:
    """For `aliases: deep` and `on=`: a function that the program can only get through the target.

    At revert, the heap could not tell who took the replacement itself from the target, and who
    by its own name.
    """
    if type(replacement) is not FunctionType:
        return replacement
    code, closure = replacement.__code__, replacement.__closure__
    copy = FunctionType(code, replacement.__globals__, None, replacement.__defaults__, closure)
    copy.__kwdefaults__ = replacement.__kwdefaults__
    copy.__annotations__ = replacement.__annotations__
    copy.__doc__ = replacement.__doc__
    copy.__dict__ = vars(replacement)
    wrappers.name_after(original, copy)
    return copy
