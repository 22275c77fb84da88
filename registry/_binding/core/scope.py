"""The objects that `on=` names, held weakly."""

import sys
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from registry._errors import TargetError
from registry._modules import IMMUTABLE, is_module, namespace

if TYPE_CHECKING:
    from registry._binding.reach.shell import Shell

# Flags of a class:
_CAN_BE_SUBCLASSED = 1 << 10
_IS_WRITTEN_IN_PYTHON = 1 << 9

_scopes: "weakref.WeakSet[Scope]" = weakref.WeakSet()


class Scope:
    """There is one for each set of objects, so that two `apply`s on one model meet each other."""

    def __init__(self, given: list[Any], objects: dict[int, Any]) -> None:
        self.name = " and ".join(f"a {type(one).__name__}" for one in given[:3])  # for a message
        self._given = {id(one): weakly(one) for one in given}
        self.shells: dict[type, Shell] = {}  # by the class that they are to stand for
        self._references = {key: weakly(one) for key, one in objects.items()}

    def objects(self) -> list[Any]:
        """Those that are still alive."""
        found = [reference() for reference in self._references.values()]
        return [one for one in found if one is not None]

    def has_objects(self) -> bool:
        return any(reference() is not None for reference in self._references.values())

    def by_class(self) -> dict[type, list[Any]]:
        groups: dict[type, list[Any]] = {}
        for one in self.objects():
            groups.setdefault(type(one), []).append(one)
        return groups

    def is_same_model(self, other: "Scope") -> bool:
        """Whether `on=` was the same, though the model may have gained or lost layers since."""
        return self.given_ids() == other.given_ids()

    def given_ids(self) -> set[int]:
        return {key for key, reference in self._given.items() if reference() is not None}

    def is_of(self, objects: dict[int, Any]) -> bool:
        # An id may be that of an earlier object, which is gone.
        return self._references.keys() == objects.keys() and len(self.objects()) == len(objects)


def scope_of(on: object) -> Scope:
    """An object or a list of them. A `torch.nn.Module` stands for all its submodules too."""
    given = list(on) if type(on) in (list, tuple) else [on]  # type: ignore[call-overload]
    if not given:
        raise TargetError("on= is empty. Give it a model, or leave it out to patch the process.")
    layer_class = namespace(sys.modules.get("torch.nn")).get("Module", ())
    objects = {}
    for one in given:
        _refuse_unfit(one)
        for inner in one.modules() if isinstance(one, layer_class) else [one]:
            objects[id(inner)] = inner
    for scope in list(_scopes):
        if scope.is_of(objects) and scope.given_ids() == set(map(id, given)):
            return scope
    scope = Scope(given, objects)
    _scopes.add(scope)
    return scope


def _refuse_unfit(one: object) -> None:
    if isinstance(one, type | str) or is_module(one):
        raise TargetError(
            f"on= takes live objects, such as a model, and not {one!r}. To patch a class or a "
            "module, leave on= out."
        )
    if not can_change_class(one):
        raise TargetError(
            f"on= gives an object a subclass, and the class of a {type(one).__name__} cannot be "
            "changed."
        )


def can_change_class(one: object) -> bool:
    flags = type(one).__flags__
    is_mutable = flags & _IS_WRITTEN_IN_PYTHON and not flags & IMMUTABLE
    return bool(is_mutable and flags & _CAN_BE_SUBCLASSED)


def weakly(one: Any) -> Callable[[], Any]:
    """A weak reference, or a strong one to an object that allows none."""
    try:
        return weakref.ref(one)
    except TypeError:
        return lambda: one
