"""Holding one binding's target against the reference."""

import sys
from collections.abc import Callable
from functools import wraps
from types import FunctionType
from typing import Any, NamedTuple

from registry._binding.core import wrappers
from registry._binding.core.authors import author, defining_module
from registry._binding.core.binding import Binding, Built, Ground, Role
from registry._binding.core.descriptors import unwrap
from registry._binding.core.locate import Locator
from registry._binding.core.locations import Found, Location, Need, Skipped
from registry._binding.core.passing import passed_on
from registry._binding.core.records import Records
from registry._binding.imports.texts import text_of
from registry._binding.like.intact import Helper, Inspection
from registry._binding.like.reference import Reference
from registry._binding.reach.provenance import Provenance
from registry._modules import ABSENT, namespace
from registry._source.likeness.digest import Likeness


class _Verdict(NamedTuple):
    """How the text of one definition compares with the reference."""

    definition: Any  # the live object that it was made for
    module: Any  # in which that is written
    code: Likeness | None  # None if it is unlike
    difference: str = ""


class Like:
    """The `like` of one binding. Nothing here is journalled."""

    def __init__(self, binding: Binding) -> None:
        self._binding = binding
        self.reference = Reference(binding)
        self.variant: str | None = None  # the replacement, if it is one of the target's variants
        self._verdict: _Verdict | None = None
        self._helpers: list[Helper] = []

    def judge(self, location: Location, locator: Locator) -> Location:
        """Turn a place that was found into `Skipped`, unless it is like the reference."""
        if isinstance(location, Skipped):
            return location
        if not isinstance(location, Found) or location.value is ABSENT:
            checked = locator.answer(self.reference, self.reference.read_if_installed)
            return checked if isinstance(checked, Need) else location
        found = location
        definition = _below_patches(found, locator.records)
        if not self._verdict or self._verdict.definition is not definition:
            if self._verdict and self._binding.activation.scope:  # whose class no reload replaces
                return Skipped(found, f"it is replaced by {author(definition)}", True)
            module, qualname = self._where_written(found, definition, locator.records)
            return Need(lambda: self._compare(definition, module, qualname))
        if not self._verdict.code:
            return Skipped(found, self._verdict.difference)

        inspection = Inspection(self._verdict.code, self._verdict.module, locator.records)
        if self._binding.role is Role.EDITS:  # which cuts out no helper, and no other edit
            change = inspection.foreign_definition(definition)
        else:
            change = inspection.first_change(found.place, definition)
        found = found._replace(depends_on=tuple(inspection.places))
        if change:
            return Skipped(found, change, is_changed_by_others=True)
        self._helpers = inspection.helpers
        return found

    def _where_written(self, found: Found, definition: Any, records: Records) -> tuple[Any, str]:
        """A plain path may lead to what another module or a base class defines."""
        anchor, name = self._binding.anchor, found.place.name
        if anchor and anchor.written_in:
            return anchor.written_in
        if found.place.classes:
            definers = (cls for cls in found.place.classes if records.defines(cls, name))
            cls = next(definers, found.place.owner)
            return sys.modules.get(cls.__module__), f"{cls.__qualname__}.{name}"
        if maker := defining_module(unwrap(definition)):
            return sys.modules.get(maker), getattr(unwrap(definition), "__qualname__", name)
        return sys.modules.get(found.module), name

    def _compare(self, definition: Any, module: Any, qualname: str) -> None:
        reference = self.reference.read()
        text = text_of(namespace(module).get("__spec__"))
        own = text.likeness(qualname) if text else None
        variants = self._binding.target.variants
        variant = own.variant(variants) if own else None
        if variant != self.variant:
            self.variant, self._binding.replacement = variant, ABSENT  # to be imported anew
        if variant:
            difference = ""
        elif self.reference.refusal:
            difference = self.reference.refusal
        elif own is None:
            difference = "it has no source to compare with the reference"
        elif where := own.difference(reference):
            difference = f"it is unlike the reference: {where}"
            if variants:
                difference += f", and its digest {own.digest} selects no variant"
        else:
            difference = ""
        self._verdict = _Verdict(definition, module, None if difference else own, difference)

    def guarded(self, built: Built, ground: Ground) -> Built:
        """Nobody tells us of a later assignment to a helper or a class, so each call looks."""
        kernel = built.value
        helpers, place = list(self._helpers), ground.slot.place
        if self._binding.activation.scope and type(ground.base) is FunctionType:
            reason = f"{place.name} has been replaced on the class"
            helpers.append(Helper(place.classes[1], place.name, ground.base, False, reason))
        if not helpers or built.declined or type(kernel) is not FunctionType:
            return built
        original = built.original or wrappers.original_for(ground, self._binding)
        is_method = bool(ground.slot.place.classes) and type(ground.base) is FunctionType
        guard = _checking_helpers(kernel, original, tuple(helpers), is_method)
        wrappers.name_after(original, guard)
        return built._replace(value=guard, original=original)


def _below_patches(found: Found, records: Records) -> Any:
    """What would run without our patches: upstream's code, or whatever has overwritten them."""
    slot = records.by_place.get(found.place.key)
    if slot and found.value is not slot.value and found.place.read() is not ABSENT:
        return found.value
    return Provenance(records).unpatched(found.place, found.value)


def _checking_helpers(
    kernel: FunctionType, original: Callable[..., Any], helpers: tuple[Helper, ...], is_method: bool
) -> Any:
    @wraps(kernel)
    def call(*args: Any, **kwargs: Any) -> Any:
        for owner, name, upstreams, is_on_self, reason in helpers:
            has_own = False
            if is_on_self and is_method and args:
                owner = type(args[0])  # which may be a subclass with a method of its own
                has_own = name in getattr(args[0], "__dict__", ())
            if has_own or getattr(owner, name, None) is not upstreams:
                return passed_on(original, reason)(*args, **kwargs)
        return kernel(*args, **kwargs)

    vars(call)["__prepare_scriptable__"] = lambda: kernel  # TorchScript could not compile `call`
    return call
