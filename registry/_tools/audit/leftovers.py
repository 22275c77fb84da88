"""References to an original that no patch can follow."""

import sys
from collections.abc import Iterator
from functools import partial
from types import FunctionType
from typing import Any

from registry._binding.aliases import defining_module
from registry._binding.journal import is_plain
from registry._binding.kinds import unwrap
from registry._binding.records import Binding
from registry._modules import ABSENT, namespace, package_of

MAX_DEPTH = 3


def leftovers(bindings: list[Binding]) -> list[tuple[str, str, str]]:
    """Patch, target, and a reference that still holds the target's original."""
    originals: dict[int, list[Binding]] = {}
    seen: set[int] = set()  # ours hold the original on purpose
    homes = set()
    found = []
    for binding in bindings:
        for slot in binding.slots[-1:]:
            original = unwrap(slot.base)
            if slot.value is ABSENT or is_plain(original) or slot.inherits:
                continue
            originals.setdefault(id(original), []).append(binding)
            seen.update(id(unwrap(layer.result)) for layer in slot.layers.values())
            homes.add(binding.home)
            found += [(binding, f"subclass {name}") for name in slot.stranded_subclasses()]
    seen.update(originals)
    for name, module in sys.modules.copy().items() if originals else ():
        if name in homes or package_of(name) == "registry":
            continue
        for key, value in dict(namespace(module)).items():
            if not str(key).startswith("__"):
                for where, held in _inside(value, f"{name}.{key}", name, seen, MAX_DEPTH):
                    found += [(binding, where) for binding in originals.get(id(held), ())]
    return [(b.activation.patch.id, b.target.path, where) for b, where in found]


def _inside(
    value: Any, where: str, module: str, seen: set[int], depth: int
) -> Iterator[tuple[str, Any]]:
    """What an object holds, a few levels down."""
    if id(value) in seen or not depth or (depth == MAX_DEPTH and _is_imported(value, module)):
        return
    seen.add(id(value))
    for label, part in _parts(value, where):
        yield label, part
        yield from _inside(part, label, module, seen, depth - 1)


def _is_imported(value: Any, module: str) -> bool:
    """Such a function or class is looked into where it is defined, and named after that place."""
    is_definition = type(value) is FunctionType or issubclass(type(value), type)
    return is_definition and defining_module(value) not in (None, module)


def _parts(value: Any, where: str) -> list[tuple[str, Any]]:
    kind = type(value)
    if kind is FunctionType:
        defaults = (*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values())
        cells = (_contents(cell) for cell in value.__closure__ or ())
        return [
            *((f"a default argument of {where}", part) for part in defaults),
            *((f"the closure of {where}", part) for part in cells),
        ]
    if issubclass(kind, type):
        return [(f"{where}.{name}", unwrap(part)) for name, part in namespace(value).items()]
    if issubclass(kind, dict):
        entries = ((k, v) for k, v in list(dict.items(value)) if callable(v) or not is_plain(v))
        return [(f"{where}[{k if is_plain(k) else '...'!r}]", part) for k, part in entries]
    if kind in (list, tuple, set, frozenset):
        return [(f"{where}[{index}]", part) for index, part in enumerate(list(value))]
    if kind is partial:
        parts = (value.func, *value.args, *value.keywords.values())
        return [(f"the partial {where}", part) for part in parts]
    return []


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # not assigned yet
        return None
