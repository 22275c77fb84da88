"""Whether a live object still has the parameters that the lock recorded from its source."""

import inspect
from types import FunctionType

from registry._model import ALTERNATIVE


class _AnyDefault:
    """Any default. Only its presence is part of a signature: its value is in the fingerprint."""

    def __repr__(self) -> str:
        return "..."


DEFAULT = _AnyDefault()


def drift(locked: str, live: object) -> str | None:
    """A sentence with both signatures if they differ; None if they agree or one is hidden."""
    layers = _constructor(live) if isinstance(live, type) else _layers(live)
    # Any layer may be the `def` that was locked: upstream's own can say `@wraps(another)`.
    if layers[-1] is None or not set(locked.split(ALTERNATIVE)).isdisjoint(map(str, layers)):
        return None
    return f"its signature was {locked} when it was locked, and is now {layers[-1]}"


def without_receiver(signature: inspect.Signature) -> inspect.Signature:
    """The signature that callers of a bound method see."""
    parameters = list(signature.parameters.values())
    if parameters and parameters[0].kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD:
        return signature.replace(parameters=parameters[1:])
    return signature


def _constructor(cls: type) -> list[inspect.Signature | None]:
    for name in ("__init__", "__new__"):
        method = inspect.getattr_static(cls, name)
        if method is not vars(object)[name]:
            return [layer and without_receiver(layer) for layer in _layers(method)]
    return [inspect.Signature()]


def _layers(live: object) -> list[inspect.Signature | None]:
    """The parameters of an object and of all that it wraps, outermost first."""
    layers: dict[int, object] = {}
    while id(live) not in layers:
        layers[id(live)] = live
        if isinstance(live, staticmethod | classmethod):
            live = live.__func__
        else:
            # A static lookup, because mocks and proxies answer to any name.
            live = inspect.getattr_static(live, "__wrapped__", live)
    *outer, innermost = layers.values()
    hidden = isinstance(innermost, FunctionType) and (
        "<locals>" in innermost.__qualname__ or innermost.__code__.co_name != innermost.__name__
    )  # a decorator's own function, with no way to the one behind it
    return [*map(_declared, outer), None if hidden else _declared(innermost)]


def _declared(live: object) -> inspect.Signature | None:
    if not isinstance(live, FunctionType):
        return None
    # A copy without `__wrapped__`, `__signature__` and annotations shows the `def` as it is.
    bare = FunctionType(live.__code__, {}, None, live.__defaults__, live.__closure__)
    bare.__kwdefaults__ = live.__kwdefaults__
    return inspect.Signature(
        [
            parameter.replace(default=DEFAULT)
            if parameter.default is not parameter.empty
            else parameter
            for parameter in inspect.signature(bare).parameters.values()
        ]
    )
