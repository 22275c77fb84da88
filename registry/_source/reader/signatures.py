"""The parameters of functions and classes, and whether one can take the calls of another."""

import ast
from collections.abc import Iterator
from inspect import Parameter, Signature

from registry._signatures import DEFAULT, without_receiver
from registry._source.reader.classes import OBJECT
from registry._source.reader.reader import Reader
from registry._source.reader.things import Builtin, Class, Function, FunctionNode, Generated, Thing


def signature_of(reader: Reader, thing: Thing) -> Signature | None:
    if isinstance(thing, Generated):
        return thing.signature
    if isinstance(thing, Function):
        owner = thing.scope.node.name if isinstance(thing.scope, Class) else None
        return declared(thing.node, owner)
    return _constructor(reader, thing) if isinstance(thing, Class) else None


def _constructor(reader: Reader, cls: Class) -> Signature | None:
    """Only from the class's own package, so that it is the same whatever else is installed."""
    for name in ("__init__", "__new__"):
        match reader.member(cls, name):
            case [Function() | Generated() as method] if _stays_inside(reader, cls, method):
                signature = signature_of(reader, method)
                return signature and without_receiver(signature)
            case [Builtin(value=value)] if value is vars(object)[name]:
                continue
        return None
    return Signature() if not cls.node.bases else None


def _stays_inside(reader: Reader, cls: Class, method: Function | Generated) -> bool:
    for base in reader.hierarchy.order(cls):
        if base != OBJECT and (not isinstance(base, Class) or base.module.top != cls.module.top):
            return False
        if base is method.scope and isinstance(method, Function):
            break
    return True


def declared(node: FunctionNode, owner: str | None = None) -> Signature | None:
    """The parameters of a `def`. In the class `owner`, private names are mangled."""
    arguments = node.args
    positional = [*arguments.posonlyargs, *arguments.args]
    required = len(positional) - len(arguments.defaults)

    def parameter(argument: ast.arg, kind: int, optional: bool = False) -> Parameter:
        name = argument.arg
        if owner and name.startswith("__") and not name.endswith("__"):
            name = f"_{owner.lstrip('_')}{name}"
        return Parameter(name, kind, default=DEFAULT if optional else Parameter.empty)  # type: ignore[arg-type]

    parameters = [
        parameter(
            argument,
            Parameter.POSITIONAL_ONLY
            if index < len(arguments.posonlyargs)
            else Parameter.POSITIONAL_OR_KEYWORD,
            index >= required,
        )
        for index, argument in enumerate(positional)
    ]
    if arguments.vararg:
        parameters.append(parameter(arguments.vararg, Parameter.VAR_POSITIONAL))
    for argument, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True):
        parameters.append(parameter(argument, Parameter.KEYWORD_ONLY, default is not None))
    if arguments.kwarg:
        parameters.append(parameter(arguments.kwarg, Parameter.VAR_KEYWORD))
    try:
        return Signature(parameters)
    except ValueError:  # a repeated name, which parses but does not compile
        return None


def refused_call(upstream: Signature, replacement: Signature, *, receiver: bool) -> str | None:
    """Why `replacement` cannot take some call that `upstream` accepts; None if it takes them all.

    With `receiver`, the first argument is `self` or `cls`, which nobody passes by name.
    """
    kinds = [parameter.kind for parameter in replacement.parameters.values()]
    if kinds == [Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD] or upstream == replacement:
        return None
    for count, keywords in _calls(upstream, receiver):
        try:
            replacement.bind(*[None] * count, **dict.fromkeys(keywords))
        except TypeError as error:
            return str(error)
    return None


def with_upstream_names(
    upstream: Signature, replacement: Signature, *, receiver: bool
) -> tuple[Signature, dict[str, str]]:
    """The replacement with upstream's names for its positional parameters, and what was renamed.

    A name that both have, in different places, is no renaming: the arguments would change places.
    """
    theirs = list(upstream.parameters.values())
    ours = list(replacement.parameters.values())
    renamed = {}
    for index in range(int(receiver), min(len(theirs), len(ours))):
        old, new = theirs[index], ours[index]
        if not old.kind == new.kind == Parameter.POSITIONAL_OR_KEYWORD:
            continue
        if old.name not in replacement.parameters and new.name not in upstream.parameters:
            renamed[old.name] = new.name
            ours[index] = new.replace(name=old.name)
    return replacement.replace(parameters=ours), renamed


def _calls(signature: Signature, receiver: bool) -> Iterator[tuple[int, list[str]]]:
    """For each count of positional arguments, the calls with the most and the fewest keywords."""
    parameters = list(signature.parameters.values())
    kinds = {parameter.kind for parameter in parameters}
    positional = [one for one in parameters if one.kind <= Parameter.POSITIONAL_OR_KEYWORD]
    keyword_only = [one for one in parameters if one.kind is Parameter.KEYWORD_ONLY]
    for count in range(int(receiver), len(positional) + 1):
        rest = [*positional[count:], *keyword_only]
        if any(one.kind is one.POSITIONAL_ONLY and one.default is one.empty for one in rest):
            continue
        yield count, [one.name for one in rest if one.kind is not one.POSITIONAL_ONLY]
        yield count, [one.name for one in rest if one.default is one.empty]
    required = [one.name for one in keyword_only if one.default is one.empty]
    if Parameter.VAR_POSITIONAL in kinds:
        yield len(positional) + 256, required
    if Parameter.VAR_KEYWORD in kinds:
        yield len(positional), [*required, "any_other_keyword"]
