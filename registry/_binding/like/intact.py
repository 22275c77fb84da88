"""Whether a live definition and its helpers are still what the text of their module defines."""

import sys
from types import FunctionType
from typing import Any, NamedTuple

from registry._binding.core.authors import author
from registry._binding.core.descriptors import unwrap
from registry._binding.core.places import Attribute, Code, Key, Place
from registry._binding.core.records import Records
from registry._binding.core.slot import Slot
from registry._model import same
from registry._modules import ABSENT, is_module, namespace, package_of
from registry._source.edit.edits import EditError
from registry._source.edit.unwrapping import function_behind
from registry._source.likeness.digest import Likeness
from registry._source.likeness.uses import Use


class Helper(NamedTuple):
    """A name that a definition looks up as it runs, and what upstream has there."""

    owner: Any
    name: str
    upstreams: Any
    is_on_self: bool
    reason: str  # to pass a call on, should the name hold something else


class Inspection:
    """One look at a definition. It reads only dicts, so it may run under the engine's lock."""

    def __init__(self, code: Likeness, module: Any, records: Records) -> None:
        self._code = code
        self._module = module
        self._records = records
        self.places: list[Key] = []  # that it has looked at
        self.helpers: list[Helper] = []

    def first_change(self, place: Place, definition: Any) -> str | None:
        """Who has changed what, if anybody has. Patches in the place itself are not its concern."""
        change = (
            self._patch_in_base_class(place)
            or self.foreign_definition(definition)
            or self._edit_of("it", definition)
        )
        for use in self._code.uses:
            change = change or self._changed_helper(use)
        return change

    def _patch_in_base_class(self, place: Place) -> str | None:
        for cls in place.classes:
            key = Attribute(cls, place.name).key
            if cls is not place.owner:
                self.places.append(key)
                if patch := self._patch_in(key, but_like=True):
                    return f"the member that it inherits is changed by patch {patch!r}"
            if self._records.defines(cls, place.name):
                break
        return None

    def foreign_definition(self, definition: Any) -> str | None:
        if self._is_upstreams(definition, self._code.itself):
            return None
        return f"it is replaced by {author(definition)}"

    def _changed_helper(self, use: Use) -> str | None:
        *outer, name = use.path
        owner = self._module
        for class_name in outer:
            place = Attribute(owner, class_name)
            owner = self._records.base_at(place, place.read())
        place, label = Attribute(owner, name), ".".join(use.path)
        value = place.read()
        if value is ABSENT or is_module(value):
            return None
        self.places.append(place.key)
        if patch := self._patch_in(place.key):
            return f"{label} is changed by patch {patch!r}"
        if not self._is_upstreams(value, use):
            return f"{label} is replaced by {author(value)}"
        if not isinstance(value, classmethod):  # which gives a new object at each read
            shown = value.__func__ if isinstance(value, staticmethod) else value
            reason = f"{label} is no longer upstream's"
            self.helpers.append(Helper(owner, name, shown, use.is_on_self, reason))
        return self._edit_of(label, value)

    def _edit_of(self, label: str, value: Any) -> str | None:
        function = _function_behind(value, getattr(unwrap(value), "__name__", ""))
        if function:
            self.places.append(Code(function).key)
            if patch := self._patch_in(Code(function).key):
                return f"{label} is edited by patch {patch!r}"
        return None

    def _patch_in(self, key: Key, *, but_like: bool = False) -> str | None:
        """The id of a patch that has changed this place."""
        slot: Slot | None = self._records.by_place.get(key)
        if slot is None or slot.value is slot.base:
            return None
        for binding in slot.layers:
            if not (but_like and binding.target.like):
                return binding.activation.patch.id
        return None

    def _is_upstreams(self, value: Any, use: Use) -> bool:
        """Whether a value is what the text says, as far as the text can tell."""
        if use.imported_from:
            module, _, name = use.imported_from.rpartition(".")
            return namespace(sys.modules.get(module)).get(name, value) is value
        if use.literal is not None:
            return same(value, use.literal)
        if use.class_name:
            home = namespace(self._module).get("__name__")
            return use.is_decorated or (isinstance(value, type) and author(value) == home)
        if not use.function_names:
            return True
        function = unwrap(value)
        if use.is_decorated:
            if type(function) is FunctionType and not self._may_decorate(author(function), use):
                return False
            function = _function_behind(value, use.function_names[0])
        return (
            type(function) is FunctionType
            and function.__globals__ is namespace(self._module)
            and function.__code__.co_name in use.function_names
        )

    def _may_decorate(self, module: str, use: Use) -> bool:
        """Whether a function of this module can be what the decorators in the text have made."""
        own = namespace(self._module).get("__name__", "")
        return package_of(module) in (package_of(own), *use.decorator_packages)


def _function_behind(value: Any, name: str) -> FunctionType | None:
    try:
        return function_behind(value, name) if callable(unwrap(value)) else None
    except EditError:
        return None
