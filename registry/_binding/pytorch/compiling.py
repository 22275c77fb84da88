"""Keeping compiled code in step with what is bound."""

from collections.abc import Callable
from functools import wraps
from pkgutil import resolve_name
from typing import Any

from registry._model import Patch, Target
from registry._modules import finished_namespace


def forget_compiled_code() -> None:
    """Dynamo and TorchScript do not guard on which function a name holds."""
    dynamo = finished_namespace("torch._dynamo")
    # The full `reset` also asks CUDA for its devices, after which a fork is not safe.
    if reset := dynamo.get("reset_code_caches") or dynamo.get("reset"):
        reset()
    for name in ("_jit_caching_layer", "_jit_function_overload_caching"):
        finished_namespace("torch.jit._state").get(name, {}).clear()
    if store := finished_namespace("torch.jit._recursive").get("concrete_type_store"):
        store.type_store.clear()
        store.methods_compiled.clear()


def _never() -> bool:
    return False


def _bypassing(original: Callable[..., None]) -> Callable[..., None]:
    def check_can_cache(*args: Any, **kwargs: Any) -> None:
        from torch._inductor.codecache import BypassFxGraphCache

        raise BypassFxGraphCache("Inductor is patched")

    return check_can_cache


def _only_if_its_name_leads_to_it(original: Callable[[Any], bool]) -> Callable[[Any], bool]:
    @wraps(original)
    def is_from_torch(function: Any) -> bool:
        from torch.fx.node import _get_qualified_name

        if not original(function):
            return False
        if not callable(function) or type(function).__module__.startswith("torch"):
            return True  # such as an operator, which only its name can stand for
        try:
            return resolve_name(_get_qualified_name(function)) is function
        except (AttributeError, ImportError, ValueError):
            return True

    return is_from_torch


def _own_patch(path: str, action: Any, function: Any) -> Patch:
    """A patch of the engine's own. A release of torch that lacks the name goes without it."""
    return Patch(path, (Target(path, action, function, optional=True, is_engines_own=True),))


_AUTOGRAD_CACHE = "torch._functorch._aot_autograd.autograd_cache"

# What is in effect for as long as any patch has a target under one of these names.
SAFEGUARDS = {
    "torch.": (
        # The code that fx writes calls torch's functions by name. The name of an original that
        # a wrapper has called leads to the wrapper, which would run a second time.
        _own_patch("torch.fx.graph._is_from_torch", "wrap", _only_if_its_name_leads_to_it),
        # This cache on disk knows a function by its name too, whatever that held in the job that
        # filled it. Inductor's cache of kernels comes after the tracing, and stays in use.
        _own_patch(f"{_AUTOGRAD_CACHE}.should_use_local_autograd_cache", "replace", _never),
        _own_patch(f"{_AUTOGRAD_CACHE}.should_use_remote_autograd_cache", "replace", _never),
    ),
    "torch._inductor.": (
        _own_patch("torch._inductor.codecache.FxGraphCache._check_can_cache", "wrap", _bypassing),
    ),
}
