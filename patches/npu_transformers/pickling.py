"""Keep a model picklable though its attention blocks hold the unpatched rotary function.

Transformers 5 stores that function in each block, for the `kernels` package. pickle saves a
function by its name, and refuses if the name leads to another one, such as our wrapper.
"""

import inspect
import sys
from collections.abc import Callable
from functools import wraps
from types import FunctionType
from typing import Any


def save_held_functions(original: Callable[..., Any]) -> Callable[..., Any]:
    """For `torch.nn.Module.__getstate__`, which returns a copy of the layer's attributes."""

    @wraps(original)
    def __getstate__(self: Any) -> Any:
        state = original(self)
        if "rotary_fn" in state:  # early releases of Transformers 5
            state["rotary_fn"] = _picklable(state["rotary_fn"])
        if "_hidden_kernels" in state:  # later ones
            held = state["_hidden_kernels"]
            state["_hidden_kernels"] = {name: _picklable(held[name]) for name in held}
        return state

    return __getstate__


def _picklable(value: Any) -> Any:
    if not isinstance(value, FunctionType):
        return value
    named = _found_by_name(value)
    if named is not value and inspect.unwrap(named) is value:
        return _Unwrapped(value)
    return value


def _found_by_name(function: FunctionType) -> Any:
    return getattr(sys.modules.get(function.__module__), function.__qualname__, None)


class _Unwrapped:
    """Loads and deep-copies as the function itself, also where this package is not installed."""

    def __init__(self, function: FunctionType) -> None:
        self.function = function

    def __reduce__(self) -> Any:
        return inspect.unwrap, (_found_by_name(self.function),)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """A shallow copy of the layer keeps this object in the function's place."""
        return self.function(*args, **kwargs)
