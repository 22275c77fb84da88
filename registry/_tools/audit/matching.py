"""Walking through what two runs returned and wrote, to pair their numbers up."""

from collections.abc import Iterator
from types import BuiltinMethodType, FunctionType
from typing import Any, NamedTuple

from registry._modules import ABSENT, inherited
from registry._tools.audit.isolation import Incomparable
from registry._tools.audit.objects import Call, is_array, is_tensor, parts
from registry._tools.audit.tripwires import Tripwire, source_of

RESULT = "the result"  # where the paths into a result start; the others start at an argument


class Outcome(NamedTuple):
    result: Any
    call: Call  # the arguments, as the function left them


class Pair(NamedTuple):
    """Two numbers, or two arrays of one shape and dtype."""

    path: str
    found: Any
    expected: Any


class Matching:
    """`differences` are of structure, such as a length or a text. `pairs` are yet to be judged.

    A replacement may keep things of its own on an argument, such as a cached table. `private`
    collects the paths of such attributes, as later calls find them there and may change them.
    """

    def __init__(self, found: Outcome, expected: Outcome, private: set[str]) -> None:
        self.differences: list[str] = []
        self.pairs: list[Pair] = []
        self._private = private
        self._seen: dict[tuple[int, int], object] = {}  # each keeps its two objects alive

        self._match(found.result, expected.result, RESULT)
        arguments = found.call.by_name()
        for name, value in expected.call.by_name().items():
            self._match(arguments[name], value, name)

    def tensors(self) -> list[Pair]:
        return [pair for pair in self.pairs if is_tensor(pair.expected)]

    def _match(self, found: Any, expected: Any, path: str) -> None:
        kind = type(expected)
        if Tripwire in (type(found), kind):
            if source_of(found) is not source_of(expected):
                self.differences.append(f"{path} is another object than the original's")
            return
        if type(found) is kind and kind in (bool, int, float, complex):
            self.pairs.append(Pair(path, found, expected))
            return
        if found is expected or (id(found), id(expected)) in self._seen:
            return
        self._seen[id(found), id(expected)] = found, expected

        if is_tensor(found) and is_tensor(expected):  # a Parameter is as good as a Tensor
            self._arrays(found, expected, path)
            if not path.startswith(RESULT) and not hasattr(expected, "to_local"):
                self._parts(found, expected, path)  # such as a weight's `grad`
        elif type(found) is not kind:
            self._differ(path, "type", type(found).__name__, kind.__name__)
        elif is_array(expected):
            self._arrays(found, expected, path)
        elif _can_look_into(found, expected):
            self._parts(found, expected, path)
        elif _has_equality(expected):
            if not _are_equal(found, expected):
                self._differ(path, "value", repr(found), repr(expected))
        elif path.startswith(RESULT):
            raise Incomparable(f"{path} is a {kind.__name__}")

    def _arrays(self, found: Any, expected: Any, path: str) -> None:
        for name in ("shape", "dtype", "device", "placements"):
            ours = getattr(found, name, None)
            theirs = getattr(expected, name, None)
            if ours != theirs:
                self._differ(path, name, ours, theirs)
                return
        self.pairs.append(Pair(path, found, expected))

    def _parts(self, found: Any, expected: Any, path: str) -> None:
        ours = parts(found) or {}
        theirs = parts(expected) or {}
        is_argument = not path.startswith(RESULT)
        count = len(self.differences)
        for piece in theirs | ours:
            if is_argument and path + piece in self._private:
                continue
            if piece not in ours:
                self.differences.append(f"{path}{piece} is missing, which the original leaves")
            elif piece in theirs:
                self._match(ours[piece], theirs[piece], path + piece)
            elif is_argument and piece[0] == "." and not hasattr(type(found), piece[1:]):
                self._private.add(path + piece)
            else:
                self.differences.append(f"{path}{piece} is there, and the original leaves none")
        # An object knows best what makes it equal. A `Path` has attributes that are only caches.
        if len(self.differences) > count and _has_own_equality(expected):
            if _are_equal(found, expected):
                del self.differences[count:]
        elif not theirs and _has_own_equality(expected) and not _are_equal(found, expected):
            self._differ(path, "value", repr(found), repr(expected))  # as a class of pybind11

    def _differ(self, path: str, what: str, found: object, expected: object) -> None:
        self.differences.append(
            f"{path} has the {what} {found!s:.80}, and the original's {expected!s:.80}"
        )


def _can_look_into(found: Any, expected: Any) -> bool:
    if type(expected) is FunctionType:
        return found.__code__ is expected.__code__
    return parts(expected) is not None and not issubclass(type(expected), Iterator)


def _has_equality(value: Any) -> bool:
    if type(value) is BuiltinMethodType:  # equal only if bound to the very same object
        return False
    return inherited(type(value).__mro__[:-1], "__eq__") is not ABSENT


def _has_own_equality(value: Any) -> bool:
    """Unlike that of a list or a tensor, which says no more than a walk through it."""
    if type(value).__module__ in ("builtins", "collections") or is_tensor(value):
        return False
    return _has_equality(value) and not issubclass(type(value), dict | list | tuple)


def _are_equal(found: Any, expected: Any) -> bool:
    try:
        return (found == expected) is True
    except Exception:  # a dataclass of tensors cannot say
        return False
