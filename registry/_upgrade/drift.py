"""Whether a live object still has the parameters that the lock recorded from its source."""

import inspect
from types import FunctionType

from registry._upgrade.lockfile import ALTERNATIVE


class _Default:
    """Any default. Only its presence is part of a signature: its value is in the fingerprint."""

    def __repr__(self) -> str:
        return "..."


DEFAULT = _Default()


def drift(locked: str, live: object) -> str | None:
    """A sentence with both signatures if they differ; None if they agree or one is hidden."""
    signature = _constructor(live) if isinstance(live, type) else _declared(live)
    if signature is None or str(signature) in locked.split(ALTERNATIVE):
        return None
    return f"its signature was {locked} when it was locked, and is now {signature}"


def without_receiver(signature: inspect.Signature) -> inspect.Signature:
    """The signature that callers of a bound method see."""
    parameters = list(signature.parameters.values())
    if parameters and parameters[0].kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD:
        return signature.replace(parameters=parameters[1:])
    return signature


def _constructor(cls: type) -> inspect.Signature | None:
    for name in ("__init__", "__new__"):
        method = inspect.getattr_static(cls, name)
        if method is not vars(object)[name]:
            signature = _declared(method)
            return signature and without_receiver(signature)
    return inspect.Signature()


def _declared(live: object) -> inspect.Signature | None:
    """The parameters of the `def` behind an object, if its decorators leave a way to it."""
    seen = set()
    while id(live) not in seen:
        seen.add(id(live))
        if isinstance(live, staticmethod | classmethod):
            live = live.__func__
        else:
            # A static lookup, because mocks and proxies answer to any name.
            live = inspect.getattr_static(live, "__wrapped__", live)
    if not isinstance(live, FunctionType):
        return None
    if "<locals>" in live.__qualname__ or live.__code__.co_name != live.__name__:
        return None  # a decorator's own function
    # The copy lacks `__signature__` and annotations, which the source reader does not see either.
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
