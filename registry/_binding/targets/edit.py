"""An edit of a function's code.

The binding of the target itself changes nothing. It keeps watch on the name, so that a reload is
followed and a replacement is a conflict. Its parts do the work: one on the function's code, and
one for each name that the edit is `using`.
"""

import traceback
from collections.abc import Callable, Mapping
from types import CodeType, FunctionType
from typing import Any

from registry._binding.core.binding import (
    Activation,
    Anchor,
    Binding,
    Built,
    Ground,
    Outcome,
    Part,
    Role,
)
from registry._binding.core.journal import Journal
from registry._binding.core.locate import Locator
from registry._binding.core.locations import Location
from registry._binding.core.places import Code, Place
from registry._binding.core.records import Bindings, Records
from registry._binding.core.slot import Slot
from registry._binding.imports import replacements
from registry._binding.targets.attribute import AttributeBinding
from registry._binding.targets.shared.outcomes import outcome_in_slot
from registry._errors import TargetError
from registry._model import Target
from registry._modules import ABSENT
from registry._plan.options import Options
from registry._source.edit.edits import EditError
from registry._source.edit.recompile import edited, mangled_name
from registry._source.edit.unwrapping import function_behind, objects_behind

# An edit refuses code that is not that of its file. A tool that compiles modules in its own way
# sets this, to give the code that Python would have made.
plain_code: Callable[[CodeType], CodeType] | None = None


class EditBinding(AttributeBinding):
    role = Role.EDITS

    def __init__(
        self, activation: Activation, target: Target, index: int, parent: Binding | None = None
    ) -> None:
        super().__init__(activation, target, index, parent)
        if target.using:
            self.replacement = ABSENT
        plain = target._replace(aliases="none", force=False, like=None, is_engines_own=True)
        self._using: dict[str, Binding] = {}  # by the name of the global
        names = {}
        for name, import_path in target.using.items():
            names[name] = mangled_name(name, f"{activation.patch.id} {target.path} {import_path}")
            as_global = plain._replace(action="replace", replacement=import_path, create=True)
            self._using[names[name]] = _UsingBinding(activation, as_global, index, self)
        self._code = _CodeBinding(activation, plain, index, self, names)

    def load(self) -> None:
        """The edit waits until all that it uses can be had, so that its parts bind together."""
        for import_path in self.target.using.values():
            with replacements.importing_for(import_path, self.names):
                replacements.load(import_path)
        self.replacement = self.target.replacement

    def build(self, ground: Ground, replacement: Any, options: Options) -> Built:
        return Built(ground.below)

    def fit(self, value: Any, ground: Ground) -> Any:
        return value

    def state(self, locator: Locator) -> Outcome:
        outcome = super().state(locator)
        if outcome.state == "applied":
            for part in self.own_parts():
                if (of_part := part.state(locator)).state != "applied":
                    return of_part
        return outcome

    def list_in(self, records: Records) -> Bindings:
        return records.edits

    def parts_on(self, slot: Slot, takes_effect: bool) -> Mapping[str, list[Part]]:
        if not takes_effect:
            return {"function": []}
        function = self._function_in(slot)
        parts = []
        for name, binding in self._using.items():
            parts.append(Part(binding, Anchor(Place(function.__globals__, name), slot.module)))
        behind = objects_behind(slot.base, self.names[-1])
        wrappers = tuple(one for one in behind if type(one) is FunctionType and one is not function)
        parts.append(Part(self._code, Anchor(Code(function, wrappers), slot.module)))
        return {"function": parts}

    def _function_in(self, slot: Slot) -> FunctionType:
        if slot.inherits:
            name = slot.place.name
            base = next(cls for cls in slot.place.classes[1:] if name in vars(cls))
            raise self.error(
                TargetError,
                f"it is inherited, so an edit would change all heirs of {base.__qualname__}. If "
                f"that is meant, edit {base.__module__}.{base.__qualname__}.{name}. If not, wrap "
                "it.",
            )
        try:
            return function_behind(slot.base, self.names[-1])
        except EditError as error:
            raise self.error(TargetError, str(error)) from None

    def homes(self, original: Any) -> set[str]:
        return set()


class _UsingBinding(AttributeBinding):
    """A global for the edited code. Its name is unique, so it can stay when the edit goes."""

    def fit(self, value: Any, ground: Ground) -> Any:
        return value

    def import_to_wait_for(self) -> None:
        return None

    def on_leave(self, journal: Journal) -> None:
        """A generator, a closure or another thread may still be running the edited code."""
        for slot in self.slots:
            claims = {key: c._replace(before=c.after) for key, c in slot.claims.items()}
            journal.set(slot, claims=claims)


class _CodeBinding(Binding):
    """The code of the function. Each edit is made in the result of those below it."""

    role = Role.WRAPS

    def __init__(
        self,
        activation: Activation,
        target: Target,
        index: int,
        parent: Binding,
        using: Mapping[str, str],
    ) -> None:
        super().__init__(activation, target, index, parent)
        self._using = using  # the global for each name

    def locate(self, locator: Locator) -> Location | None:
        return self.anchor.locate(self) if self.anchor else None

    def build(self, ground: Ground, replacement: Any, options: Options) -> Built:
        is_stacked = ground.below is not ground.base
        try:
            code = self._edited(ground.below, ground)
        except EditError as error:
            others = "\nAnother patch has edited this function before it." if is_stacked else ""
            raise self.error(TargetError, f"{error}{others}") from None
        try:
            if is_stacked:
                self._edited(ground.base, ground)
        except EditError as error:
            raise self.error(
                TargetError,
                "it fits only what another patch has made of the function, and that one could not "
                f"be reverted. Put both edits into one patch. Without the other: {error}",
            ) from None
        return Built(code)

    def _edited(self, code: CodeType, ground: Ground) -> CodeType:
        function = ground.slot.place.owner
        if plain_code:
            code = plain_code(code)
        return edited(code, function.__globals__, self.target.replacement, self._using)

    def state(self, locator: Locator) -> Outcome:
        return outcome_in_slot(self)


def print_traceback(*exception: Any) -> None:
    """For `sys.excepthook`. Up to Python 3.12 its own reads files, which lack the edited text."""
    traceback.print_exception(*exception)
