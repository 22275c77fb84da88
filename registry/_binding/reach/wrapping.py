"""Where a callable keeps another one that it calls, going by the names in its code.

This tells a framework's wrapper around a patch from one that cuts the patch out, and finds the
global in which a replacement has saved the original. It runs none of their code.
"""

import sys
from collections.abc import Iterator
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

from registry._binding.core.authors import author
from registry._binding.core.descriptors import unwrap
from registry._binding.core.places import Attribute, Cell, Managed, Place, is_plain
from registry._binding.reach.inner_places import Default, InMethod, InPartial, Sealed
from registry._modules import ABSENT, inherited, is_module, namespace, package_of

MAX_OBJECTS = 300  # to look into, for one question


def ways_to(inner: Any, outer: Any, owner: Any = None) -> list[Place]:
    """The places through which `outer` gets at `inner`. `owner` is the class that has `outer`."""
    inner = unwrap(inner)
    if is_plain(inner) or is_plain(outer) or is_module(outer):
        return []
    package = package_of(author(outer))
    found: dict[object, Place] = {}
    objects = [outer.__func__ if type(outer) is MethodType else unwrap(outer)]
    seen = {id(objects[0])}
    mentioned = {"__wrapped__"}  # by the code that has been met
    for current in objects:  # which grows meanwhile
        mentioned.update(_words_of(current))
        for place, is_given in _places_in(current, owner, mentioned):
            held = place.read()
            if type(held) is MethodType and held is not inner:
                place = InMethod(place, held)
                held = place.read()
            held = unwrap(held)
            if held is inner:
                found[place.key] = place
            elif callable(held) and id(held) not in seen and len(objects) < MAX_OBJECTS:
                # Another package's function that it merely calls by name is no part of it.
                if is_given or package_of(author(held)) == package:
                    seen.add(id(held))
                    objects.append(held)
    return list(found.values())


def _places_in(value: Any, owner: Any, mentioned: set[str]) -> Iterator[tuple[Place, bool]]:
    """The places that a callable reads, each with whether that was given to it as it was made."""
    if type(value) is FunctionType:
        yield from _places_in_function(value, owner)
    elif issubclass(type(value), partial):
        for index in range(1 + len(value.args)):
            yield InPartial(value, index), True
        for name in value.keywords:
            yield Place(value.keywords, name), True
    elif issubclass(type(value), type):
        for name in namespace(value):
            yield Attribute(value, name), False
    elif hasattr(type(inherited(type(value).__mro__, "__wrapped__")), "__set__"):
        yield Managed(value, "__wrapped__"), True  # a proxy, such as wrapt's
    else:
        names = namespace(value)
        for name in mentioned.intersection(names):
            # `lru_cache` and its like only show what they wrap here, and keep it in C.
            yield (Sealed if name == "__wrapped__" else Place)(names, name), True


def _places_in_function(function: FunctionType, owner: Any) -> Iterator[tuple[Place, bool]]:
    """`__wrapped__` does not count: `functools.wraps` also adorns what never calls the original."""
    given: list[Place] = [Cell(cell) for cell in function.__closure__ or ()]
    given += [Default(function, index) for index in range(len(function.__defaults__ or ()))]
    given += [Place(function.__kwdefaults__, name) for name in function.__kwdefaults__ or ()]
    words = _words(function.__code__)
    module_globals = function.__globals__
    named = [Place(module_globals, word) for word in words if word in module_globals]
    yield from ((place, True) for place in given)
    yield from ((place, False) for place in named)

    containers = [place.read() for place in (*given, *named)]
    containers += [owner, *_modules_imported_inside(words, module_globals)]
    seen: set[int] = set()
    for container in containers:  # which grows meanwhile
        if id(container) not in seen and len(seen) < MAX_OBJECTS:
            seen.add(id(container))
            for place in _members(container, words):
                yield place, False
                containers.append(place.read())


def _members(container: Any, words: list[str]) -> Iterator[Place]:
    """The attributes or entries of an object that have one of these names."""
    for word in words:
        if type(container) is dict:
            if word in container:
                yield Place(container, word)
        elif issubclass(type(container), type):
            if inherited(container.__mro__, word) is not ABSENT:
                yield Attribute(next(c for c in container.__mro__ if word in vars(c)), word)
        elif word in namespace(container):
            yield Place(namespace(container), word)


def _modules_imported_inside(words: list[str], module_globals: dict[str, Any]) -> list[Any]:
    package = module_globals.get("__package__")
    names = [*words, *(f"{package}.{word}" for word in words)]
    return [sys.modules[name] for name in names if name in sys.modules]


def _words_of(value: Any) -> list[str]:
    """What a function mentions, or the methods of an object that run once it is made."""
    if type(value) is FunctionType:
        return _words(value.__code__)
    words = []
    for cls in type(value).__mro__:
        for name, member in vars(cls).items():
            if type(member) is FunctionType and name != "__init__":
                words += _words(member.__code__)
    return words


def _words(code: CodeType) -> list[str]:
    """The globals, attributes and texts that this code and the functions inside it mention."""
    words = list(code.co_names)
    for constant in code.co_consts:
        if type(constant) is str:
            words.append(constant)
        elif type(constant) is CodeType:
            words += _words(constant)
    return list(dict.fromkeys(words))
