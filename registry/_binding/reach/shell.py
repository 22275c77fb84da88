"""The subclass that some instances have for as long as they are patched, and its places.

It has the name of its base, and only the patched members, as in `torch.nn.utils.parametrize`.
"""

import copyreg
from collections.abc import Iterator
from functools import cache, partial, wraps
from types import FunctionType, MethodType
from typing import Any

from registry._binding.core.descriptors import unwrap
from registry._binding.core.places import (
    Attribute,
    Cell,
    Inside,
    Key,
    OuterWrapper,
    Place,
    outer_wrapper,
)
from registry._binding.core.scope import Scope
from registry._binding.reach.inner_places import InMethod
from registry._binding.reach.wrapping import ways_to
from registry._modules import ABSENT, direct_subclasses, inherited, namespace

_MARK = "_patch_registry_shell"


class Shell:
    """The subclass for those objects of a scope that have one class."""

    def __init__(self, scope: Scope, cls: type) -> None:
        self.scope = scope
        self.is_worn = False
        # What the objects kept of a method before we rebound it, by the key of each place.
        self.functions_before: dict[Key, Any] = {}
        self._ids = {id(one) for one in scope.objects() if type(one) is cls}
        # A parametrized layer has a class to itself, which torch expects to find on top.
        self._own_heirs = [cls] if cls.__module__ == "torch.nn.utils.parametrize" else []
        self._heirs = self._own_heirs
        self.cls = _make_subclass(cls.__bases__[0] if self._own_heirs else cls, self)
        self.outer_wrappers = _take_generated_methods(self.cls)

    def objects(self) -> list[Any]:
        return [one for one in self.scope.objects() if id(one) in self._ids]

    def has_had_heirs(self) -> bool:
        """Whether some class was taken off it. To wear it again would put that class back on it."""
        return self._heirs != self._own_heirs

    def put_on(self) -> None:
        self.is_worn = True
        self._move(self.cls.__bases__[0], self.cls)

    def take_off(self) -> None:
        # FSDP2, for one, gives a layer a further subclass, which has to stay.
        self._heirs = direct_subclasses(self.cls)
        self._move(self.cls, self.cls.__bases__[0])
        self.is_worn = False

    def _move(self, old: type, new: type) -> None:
        for one in self.objects():
            if type(one) is old:
                object.__setattr__(one, "__class__", new)
        for heir in self._heirs:
            heir.__bases__ = tuple(new if base is old else base for base in heir.__bases__)


@cache
def _metaclass_for(metaclass: Any) -> Any:
    """Libraries take the class of one layer to find its like, as FSDP2's wrapping policy does."""

    def __instancecheck__(cls: type, instance: object) -> bool:
        if shell_of(cls):
            return isinstance(instance, cls.__bases__[0])
        return bool(metaclass.__instancecheck__(cls, instance))

    if _MARK in vars(metaclass):
        return metaclass
    return type(
        metaclass.__name__, (metaclass,), {"__instancecheck__": __instancecheck__, _MARK: None}
    )


def shell_of(cls: type) -> Shell | None:
    """None unless this very class is a shell's."""
    shell: Shell | None = vars(cls).get(_MARK)
    return shell


def _make_subclass(base: Any, shell: Shell) -> type:
    """Copies, saved models and new instances get the plain class, and so are not patched."""

    @wraps(base.__init__)
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        initialise = super(shell.cls, self).__init__  # type: ignore[arg-type]
        if type(self) is shell.cls:
            object.__setattr__(self, "__class__", shell.cls.__bases__[0])
        initialise(*args, **kwargs)

    def __reduce_ex__(self: Any, protocol: int) -> Any:
        reduced = super(shell.cls, self).__reduce_ex__(protocol)  # type: ignore[arg-type]
        return reduced if isinstance(reduced, str) else _without_shell(self, shell, *reduced)

    members = {
        "__module__": base.__module__,
        "__qualname__": base.__qualname__,
        "__doc__": base.__doc__,
        "__slots__": (),
        "__init__": __init__,
        "__reduce_ex__": __reduce_ex__,
        _MARK: shell,
    }
    metaclass: Any = type(base)
    subclass: type = _metaclass_for(metaclass)(base.__name__, (base,), members)
    return subclass


def _take_generated_methods(cls: type) -> dict[str, OuterWrapper]:
    """Remove what the base's `__init_subclass__` has given a new class. Returns outer wrappers."""
    wrappers = {}
    for name, function in list(vars(cls).items()):
        if type(function) is FunctionType and name not in ("__init__", "__reduce_ex__"):
            delattr(cls, name)
            if outer := outer_wrapper(function, name):
                wrappers[name] = outer
    return wrappers


def _without_shell(
    instance: Any, shell: Shell, make: Any, arguments: Any, state: Any = None, *rest: Any
) -> tuple[Any, ...]:
    """What `pickle` and `copy` are told of an object, as it would be without the patch."""
    plain = type(instance)
    while shell_of(plain):
        plain = plain.__bases__[0]
    arguments = tuple(plain if one is type(instance) else one for one in arguments)
    if make is type(instance):
        make = plain
    elif make in (copyreg.__newobj__, copyreg.__newobj_ex__):  # type: ignore[attr-defined]
        make = partial(make)  # under its own name, pickle would insist on the object's class
    if type(state) is dict:
        state = dict(state)
        for name in vars(shell.cls):
            for attribute, _ in held_methods(instance, vars(shell.cls)[name]):
                if attribute in state:
                    state[attribute] = MethodType(getattr(plain, name), instance)
    return make, arguments, state, *rest


def held_methods(instance: Any, member: Any) -> Iterator[tuple[str, MethodType]]:
    """The attributes in which an object keeps this method of its own, as Accelerate's hooks do."""
    for attribute, held in list(namespace(instance).items()):
        if type(held) is MethodType and held.__self__ is instance and held.__func__ is member:
            yield attribute, held


class ShellPlace(Place):
    """Holds a shell's class while its objects have that class."""

    def __init__(self, shell: Shell) -> None:
        super().__init__(shell, "__class__")

    @property
    def depth(self) -> int:
        return len(self.owner.cls.__mro__) + 1  # after its members, whose heirs are still its own

    def read(self) -> Any:
        return self.owner.cls if self.owner.is_worn else ABSENT

    def write(self, value: Any) -> None:
        if value is ABSENT:
            self.owner.take_off()
        else:
            self.owner.put_on()


class ShellMember(Attribute):
    """A member of a shell. What its objects keep of that method follows each write.

    `original` is the member without any patch, which an object may have kept long ago.
    """

    def __init__(self, shell: Shell, name: str, original: Any) -> None:
        super().__init__(shell.cls, name)
        self.shell = shell
        self.original = original
        outer = shell.outer_wrappers.get(name)
        self._place = Inside(shell.cls, name, outer) if outer else Attribute(shell.cls, name)

    def read(self) -> Any:
        return self._place.read()

    def shows(self) -> Any:
        return self._place.shows()

    def write(self, value: Any) -> None:
        is_first = self.read() is ABSENT
        old = [inherited(self.classes, self.name)]
        if is_first and self.original is not old[0]:
            old.append(self.original)
        self._place.write(value)
        new = inherited(self.classes, self.name)
        if value is ABSENT and isinstance(self._place, Inside):
            self._place.wrapper.inner.write(new)  # a further subclass may have wrapped that wrapper
        if not callable(new) or unwrap(new) is not new:
            return  # only a plain method is kept by its object
        before = self.shell.functions_before
        for instance in self.shell.objects():
            for function in old:
                for place in _places_keeping(instance, self.name, function):
                    if is_first:
                        before[place.key] = function
                    place.write(before.pop(place.key, new) if value is ABSENT else new)


def _places_keeping(instance: Any, name: str, function: Any) -> list[Place]:
    """Where an object keeps a method of its class: bound, or in a wrapper that only it has."""
    names = namespace(instance)
    places: list[Place] = [
        InMethod(Place(names, attribute), method)
        for attribute, method in held_methods(instance, function)
    ]
    own = names.get(name)
    # Accelerate wraps a model's `forward` for autocast so, and keeps the bound method beside that.
    if places and type(own) is MethodType and own.__func__ is not function:
        ways = ways_to(function, own)
        places += [way for way in ways if isinstance(way, Cell)]
    return places
