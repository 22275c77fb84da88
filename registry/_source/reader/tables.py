"""The contents of dicts and lists that are written out in the source."""

import ast

from registry._source.reader.computed import changed_anywhere
from registry._source.reader.things import (
    Absent,
    Function,
    Module,
    Resolver,
    Scope,
    Thing,
    Unknown,
    Value,
)
from registry._source.syntax.flow import last_name


def item(reader: Resolver, table: Thing, key: str) -> list[Thing]:
    """What `table[key]` gives, with the key as a target path spells it."""
    if isinstance(table, Absent | Unknown):
        return [table]
    unknown = Unknown(f"the items of {table.name} are computed at run time")
    if not isinstance(table, Value):
        return [unknown]
    key = key[1:-1] if key[:1] in ("'", '"') and key[-1] == key[0] else key
    scope, name = table.scope, _own_name(table)
    if scope.flow.binds(f"{name}[]"):
        return [unknown]
    assigned = reader.lookup(scope, f"{name}[{key}]")
    found: list[Thing] = [thing for thing in assigned if not isinstance(thing, Absent)]
    if found == assigned:
        return found
    entries = _entries(table.node)
    for written, value in reversed(entries):
        if written == key:
            return found + reader.evaluate(scope, value, f"{name}[{key}]")
        if written is None:
            return [unknown]
    if not found and (not entries or changed_anywhere(scope.module, name)):
        return [unknown]  # a registry, which fills as other code runs
    return [*found, Absent(None, key, f"{table.name} has no key {key!r}")]


def _entries(node: ast.expr) -> list[tuple[str | None, ast.expr]]:
    """Keys and values in order. A key of None may be anything."""
    match node:
        case ast.Dict(keys, values):
            return [(_key(key), value) for key, value in zip(keys, values, strict=True)]
        case ast.List(values) if not any(isinstance(value, ast.Starred) for value in values):
            return [(str(index), value) for index, value in enumerate(values)]
        case ast.Call(maker, arguments, keywords) if last_name(maker) in ("dict", "OrderedDict"):
            entries = [entry for argument in arguments for entry in _pairs(argument)]
            return entries + [(keyword.arg, keyword.value) for keyword in keywords]
    return [(None, node)]


def _pairs(node: ast.expr) -> list[tuple[str | None, ast.expr]]:
    if not isinstance(node, ast.List | ast.Tuple):
        return _entries(node)
    return [
        (_key(pair.elts[0]), pair.elts[1])
        if isinstance(pair, ast.Tuple) and len(pair.elts) == 2
        else (None, pair)
        for pair in node.elts
    ]


def _key(node: ast.expr | None) -> str | None:
    return str(node.value) if isinstance(node, ast.Constant) else None


def strings(reader: Resolver, things: list[Thing]) -> set[str | None]:
    """The strings that a list such as `__all__` is sure to hold, and None if there may be more."""
    unknown: set[str | None] = {None}
    sets = [_strings(reader, thing) if isinstance(thing, Value) else unknown for thing in things]
    common = sets[0].intersection(*sets)
    return common if all(one == common for one in sets) else common | {None}


def _strings(reader: Resolver, table: Value) -> set[str | None]:
    found = _spelt(reader, table.scope, table.node)
    for statement in changes(table):
        match statement:
            case ast.Expr(ast.Call(ast.Attribute(attr="extend" | "append"), [more])):
                found |= _spelt(reader, table.scope, more)
            case _ if any(map(_removes, ast.walk(statement))):
                return {None}
            case _:
                found.add(None)
    return found


def _removes(node: ast.AST) -> bool:
    return isinstance(node, ast.Delete) or last_name(node) in ("remove", "pop", "clear")


def _spelt(reader: Resolver, scope: Scope, node: ast.expr) -> set[str | None]:
    match node:
        case ast.Constant(str() as text):
            return {text}
        case ast.List(parts) | ast.Tuple(parts) | ast.Set(parts):
            return {text for part in parts for text in _spelt(reader, scope, part)}
        case ast.BinOp(left, ast.Add(), right):
            return _spelt(reader, scope, left) | _spelt(reader, scope, right)
        case ast.Dict(keys):
            return set(map(_key, keys))
        case ast.Starred(inner) | ast.Call(ast.Name("frozenset" | "set"), [inner]):
            return _spelt(reader, scope, inner)
        case ast.Name() | ast.Attribute():
            return strings(reader, reader.evaluate(scope, node))
    return {None}


def served(reader: Resolver, module: Module) -> set[str | None]:
    """The names that a module's `__getattr__` answers to, and None if there may be more."""
    match reader.lookup(module, "__getattr__"):
        case [Absent()]:
            return set()
        case [Function(node=ast.FunctionDef(body=[*steps, ast.Raise()], args=arguments))]:
            asked = [one.arg for one in (*arguments.posonlyargs, *arguments.args)]
            return {name for step in steps for name in _answered(reader, module, step, asked)}
    return {None}


def _answered(
    reader: Resolver, module: Module, step: ast.stmt, asked: list[str]
) -> set[str | None]:
    match step:
        case ast.Expr(ast.Constant()):
            return set()
        case ast.If(ast.Compare(ast.Name(name), [operator], [names]), _, []) if name in asked:
            if isinstance(operator, ast.Eq):
                return {_key(names)}
            table = last_name(names)
            if isinstance(operator, ast.In) and not (table and changed_anywhere(module, table)):
                if isinstance(names, ast.Name):
                    return strings(reader, reader.lookup(module, names.id))
                return {None} if _key(names) else _spelt(reader, module, names)
    return {None}


def changes(value: Value) -> list[ast.stmt]:
    """The statements beside a value that change it in place."""
    return value.scope.flow.changes(_own_name(value))


def _own_name(value: Value) -> str:
    return value.name.removeprefix(f"{value.scope.name}.")
