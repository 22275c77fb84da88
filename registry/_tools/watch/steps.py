"""For `migrate --record --by`: the patches that were seen, as the targets of a manifest."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from registry._binding.core.authors import author
from registry._binding.core.descriptors import unwrap
from registry._binding.core.places import is_plain
from registry._binding.imports.bytecode import origins
from registry._binding.reach.aliases import Aliases
from registry._model import is_dotted
from registry._modules import ABSENT, namespace, package_of
from registry._plan.registration import name_of
from registry._tools.migrate import naming
from registry._tools.migrate.recorder import Save, Step, file_in
from registry._tools.watch.history import History, Layer
from registry._tools.watch.places import Places


def saver(folder: str, packages: list[str]) -> Callable[[Places], None]:
    return partial(_save, file_in(folder), packages)


def _save(save: Save, packages: list[str], places: Places) -> None:
    chosen = []
    for history in places.all():
        for layer in history.patches():
            if layer.by in packages and layer.state != "restored":
                chosen.append((history, layer))
    values = [_value(history, layer) for history, layer in chosen]
    holders = naming.holders_of([*values, *map(unwrap, values)])
    patched = {target for history, _ in chosen for target in history.targets}

    steps = []
    importing: set[str] = set()
    for history, layer in chosen:
        importing.update(layer.running[1:])
        for path in history.targets:
            try:
                if not (is_dotted(path) and history.place.name.isidentifier()):
                    raise naming.NoNameError("a manifest cannot spell this name")
                target = _target(history, layer, holders, patched)
                steps.append(Step(path, layer.where, {path: target}))
            except naming.NoNameError as error:
                steps.append(Step(path, layer.where, {}, str(error)))
    save(steps, sorted(importing))


def _value(history: History, layer: Layer) -> Any:
    """A layer keeps no table, but the place may still have it."""
    shown = history.place.shows()
    return shown if layer.holds(shown) else layer.value


def _target(history: History, layer: Layer, holders: Aliases, patched: set[str]) -> dict[str, Any]:
    value, original = _value(history, layer), history.layers[0].value
    if value is ABSENT:
        raise naming.NoNameError("it is deleted, which a manifest cannot say")
    target: dict[str, Any]
    if value is None or type(value) is bool:  # any other constant could be a secret
        target = {"value": value}
    elif type(value) is not tuple and is_plain(value):  # an unrelated global may be the same `1`
        raise naming.unnamed(value)
    else:
        target = {"replace": _name(history, layer, holders, patched)}
    if original is ABSENT:
        target["create"] = True
    if layer.overwrote:
        target["force"] = True
    if history.place.can_have_aliases:
        target["aliases"] = "none"  # as with an assignment
    return target


def _name(history: History, layer: Layer, holders: Aliases, patched: set[str]) -> str:
    """A name that leads to the replacement in a process without the old layer."""
    replacement = _value(history, layer)
    candidates = [replacement]
    if naming.is_kind_kept(replacement, history.layers[0].value, history.place):
        candidates.append(unwrap(replacement))
    for value in candidates:
        if (name := name_of(value)) and name not in patched:
            return name
        for name in naming.names_holding(value, holders, ()):
            # Another module, or an import, may have taken it from a name that was patched.
            module, _, last = name.rpartition(".")
            is_at_home = package_of(name) in (layer.by, package_of(author(value)))
            if is_at_home and name not in patched:
                if last not in origins(namespace(sys.modules.get(module))):
                    return name
    raise naming.unnamed(replacement)
