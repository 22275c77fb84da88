"""An edit as bindings: one on the function's code, and one for each name that it is `using`.

The binding of the target itself changes nothing. It keeps watch on the name, so that a reload is
followed and a replacement is a conflict.
"""

import traceback
from types import CodeType
from typing import Any

from registry._binding.journal import Managed, Place
from registry._binding.records import Binding, Part, Slot
from registry._errors import TargetError
from registry._source.edits import EditError
from registry._source.recompile import edited, function_behind, spelling


def parts(edit: Binding, slot: Slot) -> list[Part]:
    if slot.inherits:
        name = slot.place.name
        base = next(cls for cls in slot.place.classes[1:] if name in vars(cls))
        raise edit.error(
            TargetError,
            f"it is inherited, so an edit would change all heirs of {base.__qualname__}. If that "
            f"is meant, edit {base.__module__}.{base.__qualname__}.{name}. If not, wrap it.",
        )
    try:
        function = function_behind(slot.base, edit.names[-1])
    except EditError as error:
        raise edit.error(TargetError, str(error)) from None
    plain = edit.target._replace(aliases="none", force=False, like=None)
    found = []
    for name, spelt in _spellings(edit).items():
        target = plain._replace(action="replace", source=plain.using[name], create=True)
        found.append(Part(name, target, Place(function.__globals__, spelt), slot.module))
    return [
        *found,
        Part("", plain._replace(action="code"), Managed(function, "__code__"), slot.module),
    ]


def new_code(binding: Binding, slot: Slot, original: CodeType, below: CodeType) -> CodeType:
    arguments = slot.place.owner.__globals__, binding.source, _spellings(binding)
    try:
        code = edited(below, *arguments)
    except EditError as error:
        others = "" if below is original else "\nAnother patch has edited this function before it."
        raise binding.error(TargetError, f"{error}{others}") from None
    try:
        if below is not original:
            edited(original, *arguments)
    except EditError as error:
        text = "it fits only what another patch has made of the function, and that one could not"
        advice = "be reverted. Put both edits into one patch. Without the other:"
        raise binding.error(TargetError, f"{text} {advice} {error}") from None
    return code


def print_traceback(*exception: Any) -> None:
    """For `sys.excepthook`. Up to Python 3.12 its own reads files, which lack the edited text."""
    traceback.print_exception(*exception)


def _spellings(binding: Binding) -> dict[str, str]:
    owner = f"{binding.activation.patch.id} {binding.target.path}"
    return {name: spelling(name, owner) for name in binding.target.using}
