"""Which writes are patches, and who made them."""

from collections.abc import Iterator
from types import FrameType, MethodType
from typing import Any

from registry._binding.core.places import Attribute
from registry._modules import ABSENT, found_under, inherited, is_module, package_of
from registry._tools.watch.history import Layer, is_code
from registry._tools.watch.hook import HELPERS, belongs_to, module_of_owner, package_running

_HELPERS = tuple(f"{name}." for name in (*HELPERS, "contextlib"))


class _Method(Attribute):
    """A method of one object, which shows its class's function until it has one of its own."""

    def shows(self) -> Any:
        own = self.read()
        if type(own) is MethodType and own.__self__ is self.owner:
            return own.__func__
        return inherited(type(self.owner).__mro__, self.name) if own is ABSENT else own


def place_in(owner: Any, name: str) -> Attribute:
    is_instance = not (is_module(owner) or issubclass(type(owner), type))
    return _Method(owner, name) if is_instance else Attribute(owner, name)


def is_patch(place: Attribute, old: Any, new: Any, frame: FrameType) -> bool:
    """Whether a write changes a function, class or class member of another package's."""
    package = package_running(_writer(frame))
    if package_of(module_of_owner(place.owner)) in ("", "registry"):
        return False
    if belongs_to(place.owner, package):
        return False
    if place.classes and _is_being_made(place.owner, frame):
        return False
    if is_code(old) or is_code(new):
        return True
    if place.classes:
        # A base class may keep its own data in its heirs.
        is_from_base = any(belongs_to(base, package) for base in place.classes)
        return not (is_from_base or place.name.startswith("__"))
    if old is ABSENT:
        return new is None  # which stands in for a function or class, so that an import succeeds
    return is_module(new)


def _is_being_made(cls: type, frame: FrameType) -> bool:
    """Whether this is the work of a class's decorator, metaclass or base.

    These run while the class's own package waits for them, and before its name leads to it.
    """
    if found_under(module_of_owner(cls), cls.__qualname__) is cls:
        return False
    # `abc` and `types` give their own name to a class that they make for someone else.
    if module_of_owner(cls) in ("abc", "types"):
        return True
    return any(belongs_to(cls, package_running(caller)) for caller in _callers(frame))


def layer_for(value: Any, frame: FrameType) -> Layer:
    frame = _writer(frame)
    layer = Layer(value, package_running(frame), _line(frame))
    if frame.f_code.co_name != "<module>" and frame.f_back:
        layer.called_from = _line(frame.f_back)
    importing = [caller for caller in _callers(frame) if caller.f_code.co_name == "<module>"]
    layer.running = tuple(str(one.f_globals.get("__name__")) for one in (frame, *importing))
    return layer


def _writer(frame: FrameType) -> FrameType:
    """The frame that wrote, or that asked a library such as `unittest.mock` to."""
    for caller in _callers(frame):
        if not f"{caller.f_globals.get('__name__')}.".startswith(_HELPERS):
            return caller
    return frame


def _callers(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _line(frame: FrameType) -> str:
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"
