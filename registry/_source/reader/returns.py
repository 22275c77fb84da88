"""What a function can return."""

import ast
from collections.abc import Iterator

from registry._source.reader.things import FunctionNode
from registry._source.syntax.flow import blocks


def results(function: FunctionNode) -> Iterator[ast.expr | None]:
    """The expression of each `return`, and None for each way to end without a value."""
    body: list[ast.stmt] = (
        [ast.Return(function.body)] if isinstance(function, ast.Lambda) else function.body
    )
    yield from _returned(body)
    if not _leaves(body):
        yield None


def _returned(block: list[ast.stmt]) -> Iterator[ast.expr | None]:
    for statement in block:
        match statement:
            case ast.Return(ast.Constant(None)):
                yield None
            case ast.Return(value):
                yield value
        for inner in blocks(statement):
            yield from _returned(inner)


def _leaves(block: list[ast.stmt]) -> bool:
    """Whether every way through a block ends in a `return` or a `raise`."""
    return any(map(_ends, block))


def _ends(statement: ast.stmt) -> bool:
    match statement:
        case ast.If(_, body, orelse):
            return _leaves(body) and _leaves(orelse)
        case ast.Try(body, handlers, orelse):
            return _leaves(body + orelse) and all(_leaves(handler.body) for handler in handlers)
        case ast.With() | ast.Match():
            return all(map(_leaves, blocks(statement)))
    return isinstance(statement, ast.Return | ast.Raise)
