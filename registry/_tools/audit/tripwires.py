"""Stopping a function that runs on copies before it reaches something that is the job's."""

from collections.abc import Callable
from typing import Any, NoReturn

from registry._modules import namespace
from registry._tools.audit.isolation import Incomparable


class TooFewCopiesError(Exception):
    """A function needed what was left uncopied to save memory. The next copies will include it."""


class Needs:
    """What the functions of one target have turned out to need a copy of, which most do not."""

    def __init__(self) -> None:
        self.weights = False  # whether they write to the large weights of layers
        self.classes: set[type] = set()  # of the remote objects that they use


class Alarm:
    """Stops a function that reaches for what is the job's. It remembers why, as the function may
    catch the error and take another way."""

    def __init__(self, needs: Needs) -> None:
        self.cause: tuple[type[Exception], str] | None = None
        self._needs = needs

    def refuse(self, reason: str) -> NoReturn:
        self._raise(Incomparable, reason)

    def need_class(self, kind: type) -> NoReturn:
        self._needs.classes.add(kind)
        self._raise(TooFewCopiesError)

    def need_weights(self) -> NoReturn:
        self._needs.weights = True
        self._raise(TooFewCopiesError)

    def _raise(self, kind: type[Exception], reason: str = "") -> NoReturn:
        self.cause = self.cause or (kind, reason)
        raise kind(reason)


class Tripwire:
    """In the place of a copy of `source`. Any use of it calls `on_use`, which raises."""

    def __init__(self, source: Any, on_use: Callable[[], NoReturn]) -> None:
        namespace(self).update(source=source, on_use=on_use)


def _trip(tripwire: Tripwire, *args: Any, **kwargs: Any) -> Any:
    return namespace(tripwire)["on_use"]()


# `isinstance` trips it too, by asking for `__class__`. Operators that are not here raise TypeError.
_USES = "getattribute setattr call bool len iter next getitem setitem repr eq enter exit"
for _name in (*_USES.split(), "torch_function"):
    setattr(Tripwire, f"__{_name}__", _trip)


def source_of(value: Any) -> Any:
    """What a tripwire stands for. Any other value stands for itself."""
    return namespace(value)["source"] if type(value) is Tripwire else value
