"""Calling a wrapper's factory, and making sure that what it returns can stand for the original."""

from functools import wraps
from types import FunctionType
from typing import TYPE_CHECKING, Any

from registry._binding.core.binding import Binding, Built, Ground
from registry._binding.core.descriptors import as_function, is_other_descriptor
from registry._modules import ABSENT, inherited, is_module
from registry._plan.options import Options

if TYPE_CHECKING:
    from inspect import Parameter

_CO_VARKEYWORDS = 0x08


def call_factory(factory: Any, original: Any, ground: Ground, options: Options) -> Built:
    wrapper, used_options = options.call(factory, original)
    if wrapper is None and original is not None:
        raise LookupError("it returned None. A wrapper returns what is to be bound.")
    if wrapper is original:
        return Built(ground.below, used_options, original, declined=True)
    if type(wrapper) is FunctionType:
        if ground.slot.place.classes and is_other_descriptor(original):
            kind = type(original).__name__
            raise LookupError(f"it returned a function for a {kind}. Return a {kind} too.")
        _show_passed_parameters(wrapper, original)
    return Built(wrapper, used_options, original)


def original_for(ground: Ground, binding: Binding) -> Any:
    """What a layer calls to get the behaviour below it. None if there is nothing below."""
    if ground.below is ABSENT:
        return None
    owner, name = ground.slot.place.owner, ground.slot.place.name
    is_instance = not (ground.slot.place.classes or is_module(owner))
    if is_instance and ground.below is ground.base and not ground.slot.is_own:
        member = inherited(type(owner).__mro__, name)
        if isinstance(member, FunctionType | classmethod | staticmethod):
            return _following_its_class(owner, name, ground.base)
    if binding.activation.scope and ground.below is ground.base:
        if type(ground.base) is FunctionType:
            return _following_the_base(owner, name, ground.base)
    return as_function(ground.below)


def _following_the_base(cls: type, name: str, method: Any) -> Any:
    """For `on=`: the inherited method as it is at each call, whoever has assigned to it since."""
    base = cls.__bases__[0]

    @wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        return getattr(base, name)(*args, **kwargs)

    return call


def _following_its_class(instance: Any, name: str, method: Any) -> Any:
    """One object's method, as its class has it at each call. The class's patches come and go."""

    @wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        member = inherited(type(instance).__mro__, name)
        if hasattr(type(member), "__get__"):
            member = member.__get__(instance, type(instance))
        return member(*args, **kwargs)

    return call


def name_after(original: Any, function: FunctionType) -> None:
    """Give a function that is bound in the original's place its names, by which pickle finds it."""
    for name in ("__module__", "__name__", "__qualname__"):
        if isinstance(value := getattr(original, name, None), str):
            setattr(function, name, value)


def _show_passed_parameters(wrapper: FunctionType, original: Any) -> None:
    """Have a wrapper with `**kwargs` show the parameters that it passes on.

    Callers go by the signature: Transformers' `generate` drops the arguments that `forward` does
    not name.
    """
    is_new = "<locals>" in wrapper.__qualname__  # any other would keep the change after a revert
    has_signature = "__wrapped__" in vars(wrapper) or "__signature__" in vars(wrapper)
    if not is_new or has_signature or not wrapper.__code__.co_flags & _CO_VARKEYWORDS:
        return
    import inspect

    try:
        own, theirs = inspect.signature(wrapper), inspect.signature(original)
        parameters = _merged(list(own.parameters.values()), list(theirs.parameters.values()))
        vars(wrapper)["__signature__"] = theirs.replace(parameters=parameters)
    except (TypeError, ValueError):  # the original has no signature, or the two do not combine
        return


def _merged(own: "list[Parameter]", theirs: "list[Parameter]") -> "list[Parameter]":
    """The wrapper's named parameters, and those of the original that `*args, **kwargs` reach."""
    from inspect import Parameter

    variadic = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
    merged = [parameter for parameter in own if parameter.kind not in variadic]
    names = {parameter.name for parameter in merged}
    positions_taken = sum(one.kind <= Parameter.POSITIONAL_OR_KEYWORD for one in merged)
    passes_positions = any(parameter.kind is Parameter.VAR_POSITIONAL for parameter in own)
    for position, parameter in enumerate(theirs):
        is_positional = parameter.kind <= Parameter.POSITIONAL_OR_KEYWORD
        if parameter.name in names or (is_positional and position < positions_taken):
            continue
        if passes_positions or parameter.kind >= Parameter.KEYWORD_ONLY:
            merged.append(parameter)
        elif parameter.kind is Parameter.POSITIONAL_OR_KEYWORD:
            merged.append(parameter.replace(kind=Parameter.KEYWORD_ONLY))
    return sorted(merged, key=lambda parameter: parameter.kind)
