"""Making a patched function run once under `__torch_function__`, and show to TorchScript."""

from functools import partial, wraps
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType
from typing import Any

from registry._binding.core.places import Place
from registry._binding.reach.wrapping import ways_to
from registry._modules import finished_namespace


def adapt(new: Any, original: Any, place: Place, *, is_wrapper: bool) -> Any:
    """What to bind for a function that a patch puts over `original`."""
    if type(new) is not FunctionType or new is original:
        return new
    if "__wrapped__" in vars(new) and _innermost(new) is _innermost(original):
        _show_to_torchscript(new, place)
    if type(original) is BuiltinFunctionType and original.__module__ == "torch":
        # A default device knows `torch.zeros` and its like by a set that is made at first use.
        from torch.utils._device import _device_constructors

        _device_constructors()
    if _dispatches_by_name(original) and (is_wrapper or ways_to(original, new)):
        return _dispatching_first(new)
    return new


def _innermost(function: Any) -> Any:
    for _ in range(100):  # a function can be made to wrap itself
        if type(function) is not FunctionType or "__wrapped__" not in vars(function):
            break
        function = vars(function)["__wrapped__"]
    return function


def _show_to_torchscript(function: FunctionType, place: Place) -> None:
    """TorchScript follows `functools.wraps`, and would compile the original's source."""
    modifiers = finished_namespace("torch._jit_internal").get("FunctionModifiers")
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
    overrides = finished_namespace("torch.overrides")
    return by_name and bool(overrides) and original not in overrides["get_ignored_functions"]()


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

    # Dynamo must not trace into it and leave the original in the graph, for the same reason. If
    # Dynamo is imported later, it takes whatever the name holds then for one step of the graph.
    if allow_in_graph := finished_namespace("torch._dynamo").get("allow_in_graph"):
        allow_in_graph(dispatch)
    return dispatch
