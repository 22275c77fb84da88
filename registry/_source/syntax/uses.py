"""The names that a piece of code takes from outside itself."""

import ast
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from registry._source.syntax.fingerprint import ANNOTATIONS

Def = ast.FunctionDef | ast.AsyncFunctionDef
_Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


class Position(NamedTuple):
    """A node, with what the functions around it mean for its names."""

    node: ast.AST
    local: frozenset[str] = frozenset()
    deferred: bool = False  # it runs when a function is called, not where it is written


def walk(start: Position) -> Iterator[Position]:
    """Every node but those of annotations, in an order that is the same on every Python."""
    pending = [start]
    while pending:
        node, local, deferred = place = pending.pop()
        yield place
        inner: list[ast.AST] = []
        inside = local, deferred
        if isinstance(node, Def | ast.Lambda):
            inner = [*node.body] if isinstance(node, Def) else [node.body]
            inside = locals_of(node, local), True
        elif isinstance(node, _Comprehension):
            inner = _children(node)
            inside = local | _bound(loop.target for loop in node.generators), deferred
            pending.append(Position(node.generators[0].iter, local, deferred))
        for child in reversed(_children(node)):
            pending.append(Position(child, *(inside if child in inner else (local, deferred))))


def parameters(function: Def | ast.Lambda) -> list[tuple[str, ast.arg, ast.expr | None]]:
    """The kind, the declaration and the default of each."""
    given = function.args
    positional = [("/", one) for one in given.posonlyargs] + [("", one) for one in given.args]
    defaults = [None] * (len(positional) - len(given.defaults)) + given.defaults
    return [
        *((kind, one, default) for (kind, one), default in zip(positional, defaults, strict=True)),
        *([("*", given.vararg, None)] if given.vararg else []),
        *(("=", *pair) for pair in zip(given.kwonlyargs, given.kw_defaults, strict=True)),
        *([("**", given.kwarg, None)] if given.kwarg else []),
    ]


def locals_of(function: Def | ast.Lambda, outer: frozenset[str] = frozenset()) -> frozenset[str]:
    """The names that are not global in a function's body."""
    body = function.body if isinstance(function, Def) else [function.body]
    declared = {
        name for node in same_scope(body) if isinstance(node, ast.Global) for name in node.names
    }
    return (outer | {one.arg for _, one, _ in parameters(function)} | _bound(body)) - declared


def _bound(nodes: Iterable[ast.AST]) -> frozenset[str]:
    names = set()
    for node in same_scope(nodes):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, Def | ast.ClassDef | ast.ExceptHandler | ast.MatchAs) and node.name:
            names.add(node.name)
    return frozenset(names)


def same_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    pending = list(nodes)
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, Def | ast.Lambda | ast.ClassDef | ast.comprehension):
            pending += _children(node)


def _children(node: ast.AST) -> list[ast.AST]:
    children: list[object] = []
    for name in node._fields:
        if name != "ctx" and name not in ANNOTATIONS:
            value = getattr(node, name, None)
            children += value if isinstance(value, list) else [value]
    return [child for child in children if isinstance(child, ast.AST)]
