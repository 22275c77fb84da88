"""Whether a target's edits fit upstream's source, and what they make of it."""

import difflib

from registry._model import Target, split_path
from registry._source.edit.edits import EditError
from registry._source.edit.matching import first_line
from registry._source.edit.recompile import rehearsed
from registry._source.reader.definition import Definition
from registry._source.reader.reader import Reader
from registry._source.reader.things import (
    Builtin,
    Class,
    Function,
    Generated,
    Module,
    Value,
    is_none,
)
from registry._source.syntax.uses import Def
from registry._tools.upgrade.report import Assessment, Weight


def check_edits(reader: Reader, target: Target, found: Definition) -> Assessment | None:
    """None if they fit, and also if there is no such target."""
    outcomes = _outcomes(reader, target, found)
    misfits = [str(outcome) for outcome in outcomes if isinstance(outcome, EditError)]
    if not misfits:
        if outcomes or not found.known:
            return None
        detail = "The edit cannot be checked: source does not show which function this is."
        return Assessment("unknown", detail, Weight.UNKNOWN)
    if len(misfits) < len(outcomes):
        detail = f"The edit fits only some of its {len(outcomes)} definitions. {misfits[0]}"
        return Assessment("unknown", detail, Weight.CHANGED)
    return Assessment("missing", misfits[0], Weight.MISSING)


def edit_diff(reader: Reader, target: Target, found: Definition) -> str | None:
    """For the first definition that the edits fit."""
    return next((one for one in _outcomes(reader, target, found) if isinstance(one, str)), None)


def _outcomes(reader: Reader, target: Target, found: Definition) -> list[str | EditError]:
    """A diff or a refusal, for each branch that defines the target."""
    outcomes: list[str | EditError] = []
    for thing in found.known:
        if not isinstance(thing, Value) or (found.kind == "value" and not is_none(thing)):
            try:
                _refuse_inherited(reader, target.path, thing.name)
                outcomes.append(_diff(target, thing))
            except EditError as error:
                outcomes.append(error)
    return outcomes


def _refuse_inherited(reader: Reader, path: str, defined: str) -> None:
    (*outer, name), key = split_path(path)
    is_member = outer and key is None
    owners = reader.resolve(".".join(outer)) if is_member else []
    for owner in owners:
        if isinstance(owner, Class) and not (
            owner.flow.binds(name)
            or owner.scope.flow.binds(f"{owner.node.name}.{name}")
            or defined == f"{owner.name}.{name}"
        ):
            raise EditError(
                "It is inherited, so an edit would change all heirs of its base. If that is "
                f"meant, edit {defined}. If not, wrap it."
            )


def _diff(target: Target, thing: Module | Class | Function | Value | Generated | Builtin) -> str:
    if isinstance(thing, Class):
        raise EditError("It is a class, and only a function can be edited. Name a method of it.")
    if not (isinstance(thing, Function) and isinstance(thing.node, Def)):
        raise EditError("It is not written as a `def`, so it cannot be edited. Replace or wrap it.")
    old, using = thing.scope.module.text, {name: name for name in target.using}
    new = rehearsed(old, first_line(thing.node), thing.node.name, target.replacement, using)
    lines = difflib.unified_diff(old.split("\n"), new.split("\n"), thing.name, "edited", n=2)
    return "\n".join(line.rstrip() for line in lines).rstrip()
