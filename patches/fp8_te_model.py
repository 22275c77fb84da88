"""Mend how Accelerate converts a model for Transformer Engine, and how it then runs it."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any

from ._fp8_experts import find_experts, find_routers
from ._fp8_layers import ADAPTERS, matches
from .fp8_check import FP8Error

_is_converting = ContextVar("is_converting", default=False)


def leave_adapters(original: Callable[..., None]) -> Callable[..., None]:
    """Wrap the recursive `convert_model`: adapters stay as they are, and frozen layers frozen."""

    @wraps(original)
    def convert_model(model: Any, *args: Any, **kwargs: Any) -> None:
        children = dict(model.named_children())
        adapters = {child for name, child in children.items() if matches(ADAPTERS, name)}
        frozen = [
            f"{name}.{own_name}"
            for name, child in children.items()
            for own_name, parameter in child.named_parameters(recurse=False)
            if not parameter.requires_grad
        ]
        with _hidden(adapters, parents=[model]):
            original(model, *args, **kwargs)
        for name in frozen:
            model.get_parameter(name).requires_grad_(False)

    return convert_model


def leave_routers_and_experts(original: Callable[..., None]) -> Callable[..., None]:
    """Wrap the recursive `convert_model`.

    An expert gets any number of tokens, and Transformer Engine takes only multiples of 16.
    """

    @wraps(original)
    def convert_model(model: Any, *args: Any, **kwargs: Any) -> None:
        if _is_converting.get():  # a part of the model, in which they are hidden already
            original(model, *args, **kwargs)
            return
        token = _is_converting.set(True)
        try:
            with _hidden(find_routers(model) | find_experts(model), parents=model.modules()):
                original(model, *args, **kwargs)
        finally:
            _is_converting.reset(token)

    return convert_model


@contextmanager
def _hidden(modules: set[Any], parents: Iterable[Any]) -> Iterator[None]:
    """Keep these modules from Accelerate, which walks `named_children()` and so skips a None."""
    places = []
    for parent in parents:
        for name, child in parent._modules.items():
            if child in modules:
                places.append((parent, name, child))
    try:
        for parent, name, _ in places:
            parent._modules[name] = None
        yield
    finally:
        for parent, name, child in places:
            parent._modules[name] = child


def explain_token_count(original: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `contextual_fp8_autocast`, to say what to do about a batch that FP8 cannot take."""

    @wraps(original)
    def contextual_fp8_autocast(*args: Any, **kwargs: Any) -> Any:
        autocast_forward = original(*args, **kwargs)

        @wraps(autocast_forward)
        def forward(*args: Any, **kwargs: Any) -> Any:
            try:
                return autocast_forward(*args, **kwargs)
            except (AssertionError, RuntimeError, ValueError) as error:  # differs by release
                if not (
                    refusal := re.search("FP8 execution requires|(MXFP8) requires", str(error))
                ):
                    raise
                # The forward pass takes a multiple of 8, but the weight gradient needs 16.
                multiple = 32 if refusal[1] else 16
                raise FP8Error(
                    "FP8: Transformer Engine refused a shape. The token count of each batch (rows "
                    f"times length) must be a multiple of {multiple}: give the data collator "
                    f"pad_to_multiple_of={multiple}, or use fp8-torchao, which pads by itself.\n"
                    f"Transformer Engine said: {error}"
                ) from error

        return forward

    return contextual_fp8_autocast
