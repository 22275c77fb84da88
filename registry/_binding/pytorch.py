"""What PyTorch needs, so that it runs what is bound, once, and not what was there before."""

import sys
from functools import cache, partial, wraps
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType
from typing import Any

from registry._binding.journal import Place
from registry._modules import is_loading, namespace

# The packages that rebind torch's functions as they are imported. See `find_backends`.
backends: set[str] = set()


@cache
def find_backends() -> None:
    from importlib.metadata import entry_points

    declared = (entry.module.partition(".")[0] for entry in entry_points(group="torch.backends"))
    backends.update(declared, ["torch_npu"])  # its older releases declare nothing


def unfinished_import() -> str | None:
    """Torch or a device backend, while its import may yet rebind torch's functions."""
    return next(filter(is_loading, ("torch", *backends)), None)


def forget_compiled_code() -> None:
    """Dynamo and TorchScript do not guard on which function a name holds."""
    dynamo = _names("torch._dynamo")
    # The full `reset` also asks CUDA for its devices, after which a fork is not safe.
    if reset := dynamo.get("reset_code_caches") or dynamo.get("reset"):
        reset()
    for name in ("_jit_caching_layer", "_jit_function_overload_caching"):
        _names("torch.jit._state").get(name, {}).clear()
    if store := _names("torch.jit._recursive").get("concrete_type_store"):
        store.type_store.clear()
        store.methods_compiled.clear()


def adapt(new: Any, original: Any, place: Place, is_wrapper: bool) -> Any:
    """What to bind for a function that a patch puts over `original`."""
    if type(new) is not FunctionType or new is original:
        return new
    if "__wrapped__" in vars(new) and _innermost(new) is _innermost(original):
        _show_to_torchscript(new, place)
    if type(original) is BuiltinFunctionType and original.__module__ == "torch":
        # A default device knows `torch.zeros` and its like by a set that is made at first use.
        from torch.utils._device import _device_constructors

        _device_constructors()
    if _dispatches_by_name(original) and (is_wrapper or _refers_to(new, original)):
        return _dispatching_first(new)
    return new


def _names(module: str) -> Any:
    return {} if is_loading(module) else namespace(sys.modules.get(module))


def _innermost(function: Any) -> Any:
    for _ in range(100):  # a function can be made to wrap itself
        if type(function) is not FunctionType or "__wrapped__" not in vars(function):
            break
        function = vars(function)["__wrapped__"]
    return function


def _show_to_torchscript(function: FunctionType, place: Place) -> None:
    """TorchScript follows `functools.wraps`, and would compile the original's source."""
    modifiers = _names("torch._jit_internal").get("FunctionModifiers")
    if place.classes and modifiers:
        vars(function)["_torchscript_modifier"] = modifiers.IGNORE  # it stays a call to Python
    elif not place.classes:
        vars(function)["__prepare_scriptable__"] = partial(_bare_copy, function)


def _bare_copy(function: FunctionType) -> FunctionType:
    code, closure = function.__code__, function.__closure__
    return FunctionType(code, function.__globals__, None, function.__defaults__, closure)


def _dispatches_by_name(original: Any) -> bool:
    """Whether it hands `__torch_function__` whatever its name holds now, rather than itself."""
    if type(original) is FunctionType:
        by_name = {"handle_torch_function", original.__name__} <= {*original.__code__.co_names}
    elif type(original) is MethodDescriptorType:
        by_name = original.__objclass__.__name__ in ("TensorBase", "_TensorBase")
    else:
        is_builtin = type(original) is BuiltinFunctionType
        by_name = is_builtin and str(original.__module__).startswith("torch._C._")
    overrides = _names("torch.overrides") if by_name else None
    return bool(overrides and original not in overrides["get_ignored_functions"]())


def _refers_to(function: FunctionType, original: Any) -> bool:
    """Whether a replacement has kept the original, as a global, a default or in its closure."""
    from inspect import getclosurevars

    found = getclosurevars(function)
    held = (*found.globals.values(), *found.nonlocals.values(), *(function.__defaults__ or ()))
    return any(value is original for value in held)


def _dispatching_first(function: FunctionType) -> Any:
    """Let tensor subclasses, modes and fx have the call before the patch does.

    Otherwise the patch would call the original, which would pass the patch on to them, and they
    would call it a second time.
    """
    from torch.overrides import handle_torch_function, has_torch_function

    @wraps(function)
    def dispatch(*args: Any, **kwargs: Any) -> Any:
        arguments = (*args, *kwargs.values())
        if has_torch_function(arguments):
            return handle_torch_function(dispatch, arguments, *args, **kwargs)
        return function(*args, **kwargs)

    return dispatch
