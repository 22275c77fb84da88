"""Whether a patch's own side is in order: the replacement exists and takes upstream's calls."""

import ast
from collections.abc import Collection, Iterator
from dataclasses import replace
from inspect import Parameter, Signature

from registry._model import Target
from registry._modules import package_of
from registry._signatures import without_receiver
from registry._source.reader.definition import Definition, define
from registry._source.reader.homes import Homes
from registry._source.reader.reader import Reader
from registry._source.reader.returns import results
from registry._source.reader.signatures import (
    declared,
    refused_call,
    signature_of,
    with_upstream_names,
)
from registry._source.reader.things import (
    Absent,
    Builtin,
    Class,
    Function,
    FunctionNode,
    Generated,
    Module,
    Unknown,
    Value,
)
from registry._source.syntax.flow import Flow, last_name
from registry._tools.upgrade.report import Assessment, Weight

# Decorators known to leave the parameters as they are.
_HARMLESS = frozenset(
    {"cache", "classmethod", "contextmanager", "lru_cache", "no_grad", "property", "staticmethod"}
) | {"wraps"}


def check_replacement(
    reader: Reader,
    target: Target,
    upstream: Definition,
    options: Collection[str],
    *,
    partly_installed: bool,
) -> list[Assessment]:
    """What is wrong or cannot be told. `partly_installed`: the patch needs an absent package."""
    name = target.import_path
    if name is None:
        return []
    found = define(reader, name, module=target.action == "module")
    if isinstance(found.obstacle, Absent):
        hint = Homes(reader).hint(name, found.obstacle)
        return [_missing(f"The replacement {name} is missing: {found.obstacle.cause}.{hint}")]
    if found.obstacle:
        if not partly_installed and reader.module(top := package_of(name)) is None:
            detail = (
                f"The replacement {name} is missing: there is no module {top!r} beside the "
                "manifest or installed. If only other machines have it, name it in 'when.packages'."
            )
            return [_missing(detail)]
        if found.known and not upstream.signatures and target.action != "wrap":
            return []  # it exists, and there are no calls to compare
        return [_unknown(name, found.obstacle)]
    if target.action == "module":
        is_module = found.kind == "module"
        return [] if is_module else [_missing(f"The replacement {name} is not a module.")]
    if target.action == "wrap":
        return list(filter(None, _wrapper_faults(name, found, upstream, options)))
    return _check_calls(reader, name, found, upstream)


def renamed_parameters(reader: Reader, target: Target, upstream: Definition) -> set[str]:
    """What locking accepts of a replacement, each as `upstream's name as its own`."""
    faults = check_replacement(reader, target, upstream, (), partly_installed=True)
    return {pair for fault in faults for pair in fault.renamed}


def unless_accepted(fault: Assessment, accepted: Collection[str]) -> Assessment:
    """A mere remark in the place of a fault, if the lock has accepted the names that make it."""
    if not fault.renamed:
        return fault
    if all(pair in accepted for pair in fault.renamed):
        return Assessment("ok", f"The replacement has {', '.join(fault.renamed)}, as locked.")
    names = " or ".join(repr(pair.partition(" ")[0]) for pair in fault.renamed)
    advice = f"If no caller passes {names} by name, 'patch-registry lock' accepts that."
    return replace(fault, detail=f"{fault.detail} {advice}")


def check_using(reader: Reader, target: Target, *, partly_installed: bool) -> Iterator[Assessment]:
    """The names that an edit is `using` are replacements with no calls to compare."""
    for name, source in target.using.items():
        alone = Target(target.path, "replace", source)
        no_calls = Definition("unknown")
        for fault in check_replacement(
            reader, alone, no_calls, (), partly_installed=partly_installed
        ):
            yield Assessment(fault.state, f"`using` {name}: {fault.detail}", fault.weight)


def undeclared_options(function: Definition, options: Collection[str]) -> str | None:
    """The end of a sentence, if a wrapper or a condition's function needs more than `options`."""
    needed = {
        one.name
        for signature in function.signatures
        for one in signature.parameters.values()
        if one.kind is one.KEYWORD_ONLY and one.default is one.empty and one.name not in options
    }
    if not needed:
        return None
    return (
        f"needs the option {' and '.join(map(repr, sorted(needed)))}, which neither the manifest "
        "nor a profile declares. Add it under 'options:', or give the parameter a default."
    )


def _check_calls(
    reader: Reader, name: str, found: Definition, upstream: Definition
) -> list[Assessment]:
    if not upstream.signatures:
        return []
    main = found.known[0]
    if isinstance(main, Module) or (
        isinstance(main, Value) and isinstance(main.node, ast.Constant)
    ):
        return [_unfit(f"The replacement {name} is a {found.kind}, which cannot be called.")]
    signatures = found.signatures
    if isinstance(main, Class) and not signatures:
        signatures = _inherited_constructor(reader, main)
    if not signatures:
        return [_unknown(name, Unknown("source does not show its parameters"))]
    if found.kind == "classmethod" and upstream.kind != "classmethod":
        signatures = tuple(map(without_receiver, signatures))
    decorators = main.decorators if isinstance(main, Function) else ()
    faults = list(_compare(f"The replacement {name}", signatures, decorators, upstream))
    if remark := _renamed_keywords(name, signatures[0], upstream.signatures[0]):
        faults.append(remark)
    return faults


def _renamed_keywords(name: str, ours: Signature, theirs: Signature) -> Assessment | None:
    match [
        str(p) for one in (ours, theirs) for p in one.parameters.values() if p.kind is p.VAR_KEYWORD
    ]:
        case [new, old] if new != old:
            detail = f"{name} has {new} for upstream's {old}; a caller may look for that name."
            return Assessment("ok", detail)
    return None


def _inherited_constructor(reader: Reader, cls: Class) -> tuple[Signature, ...]:
    """A replacement often subclasses upstream's class, and keeps its `__init__`."""
    match reader.member(cls, "__init__"), reader.member(cls, "__new__"):
        case [Builtin("object.__init__")], [Builtin("object.__new__")]:
            return (Signature(),)
        case [Function() | Generated() as method], _:
            signature = signature_of(reader, method)
            return (without_receiver(signature),) if signature else ()
    return ()


def _wrapper_faults(
    name: str, found: Definition, upstream: Definition, options: Collection[str]
) -> Iterator[Assessment | None]:
    if not found.signatures and found.kind == "class":
        yield _unknown(name, Unknown("source does not show its parameters"))
    elif not found.signatures:
        yield _unfit(f"The wrapper {name} is a {found.kind}, which cannot be called.")
    for signature in found.signatures:
        parameters = signature.parameters.values()
        keywords = {one.name: None for one in parameters if one.kind is Parameter.KEYWORD_ONLY}
        try:
            signature.bind(*[None] * (2 if found.kind == "classmethod" else 1), **keywords)
        except TypeError as error:
            yield _unfit(
                f"The wrapper {name}{signature} must take the original and then only keyword-only "
                f"options: {error}."
            )
    if lack := undeclared_options(found, options):
        # Milder than a misfit: the program that applies the patch may pass the option.
        yield Assessment("signature", f"The wrapper {name} {lack}", Weight.CHANGED)
    for factory in (one for one in found.known if isinstance(one, Function)):
        if upstream.kind != "absent":  # with no original, None may be what is to be bound
            yield _returns_nothing(name, factory)
        for inner in _returned(factory.node):
            decorators = tuple(getattr(inner, "decorator_list", ()))
            signatures = tuple(filter(None, [declared(inner)]))
            yield from _compare(
                f"The function that {name} returns", signatures, decorators, upstream
            )


def _returns_nothing(name: str, factory: Function) -> Assessment | None:
    empty = [result is None for result in results(factory.node)]
    if not any(empty):
        return None
    advice = "It must return what is to be bound."
    if all(empty):
        return _unfit(f"The wrapper {name} returns nothing. {advice}", factory.decorators)
    return Assessment("unknown", f"The wrapper {name} may return nothing. {advice}", Weight.UNKNOWN)


def _returned(factory: FunctionNode) -> Iterator[FunctionNode]:
    """The functions that a factory defines and returns, as far as its source shows."""
    body = [] if isinstance(factory, ast.Lambda) else factory.body
    for result in results(factory):
        match result:
            case ast.Call(ast.Call(wraps), [inner]) if last_name(wraps) == "wraps":
                result = inner
            case ast.Call(update, [inner, _]) if last_name(update) == "update_wrapper":
                result = inner
        if isinstance(result, ast.Lambda):
            yield result
        elif isinstance(result, ast.Name):
            for assignment in Flow(body).reaching(result.id, result):
                if assignment and isinstance(assignment.statement, FunctionNode):
                    yield assignment.statement


def _compare(
    subject: str,
    signatures: tuple[Signature, ...],
    decorators: tuple[ast.expr, ...],
    upstream: Definition,
) -> Iterator[Assessment]:
    """A fault for each of upstream's branches whose calls none of `signatures` can take."""
    for theirs in upstream.signatures:
        original = upstream.known[0]
        receiver = (
            isinstance(original, Function | Generated)
            and isinstance(original.scope, Class)
            and upstream.kind != "staticmethod"
        )
        refusals = [refused_call(theirs, ours, receiver=receiver) for ours in signatures]
        if not refusals or not all(refusals):
            continue
        detail = (
            f"{subject} cannot take a call that upstream accepts: {refusals[0]}. "
            f"It takes {signatures[0]}, and upstream takes {theirs}."
        )
        fault = _unfit(detail, decorators)
        alike, renamed = with_upstream_names(theirs, signatures[0], receiver=receiver)
        if not refused_call(theirs, alike, receiver=receiver):
            fault = replace(fault, renamed=tuple(f"{old} as {new}" for old, new in renamed.items()))
        yield fault


def _missing(detail: str) -> Assessment:
    return Assessment("missing", detail, Weight.MISSING)


def _unfit(detail: str, decorators: tuple[ast.expr, ...] = ()) -> Assessment:
    for decorator in decorators:
        callee = decorator.func if isinstance(decorator, ast.Call) else decorator
        if last_name(callee) not in _HARMLESS:
            doubt = f"Its decorator {ast.unparse(callee)} may make up for that."
            return Assessment("unknown", f"{detail} {doubt}", Weight.CHANGED)
    return Assessment("signature", detail, Weight.MISSING)


def _unknown(name: str, obstacle: Unknown) -> Assessment:
    detail = f"The replacement {name} cannot be checked: {obstacle.cause}."
    return Assessment("unknown", detail, Weight.UNKNOWN)
