"""Which members a decorator, or another function that is handed a class, may give it."""

import ast
from copy import copy

from registry._source.reader.things import Absent, Builtin, Function, Resolver, Scope, Unknown
from registry._source.syntax.flow import last_name
from registry._source.syntax.uses import Def, same_scope

ANY = "*"  # among the names, where source does not show them all
WRITTEN_BY_DATACLASS = frozenset(
    f"__{name}__" for name in ("repr", "eq", "hash", "lt", "le", "gt", "ge", "setattr", "delattr")
)
_STANDARD = ("dataclasses.", "functools.wraps", "inspect.", "typing.", "typing_extensions.")


class Additions:
    """Reads a function for its assignments to attributes, and follows the class into others."""

    def __init__(self, reader: Resolver) -> None:
        self._reader = reader
        self._known: dict[tuple[Function, int | str], frozenset[str]] = {}

    def by_call(self, scope: Scope, callee: ast.expr, argument: int | str = 0) -> frozenset[str]:
        """`argument` is the class's position or keyword. A factory counts as its result."""
        imported = self._reader.imported_name(scope, callee) or ""
        if imported == "dataclasses.dataclass":
            return WRITTEN_BY_DATACLASS | {"__init__"}
        if imported.startswith(_STANDARD):
            return frozenset()
        things = [
            thing
            for thing in self._reader.evaluate(scope, getattr(callee, "func", callee))
            # An import that fails here leaves the fallback in place.
            if not isinstance(thing, Absent)
            and not (isinstance(thing, Unknown) and thing.uninstalled)
        ]
        names = set() if things else {ANY}
        for thing in things:
            if isinstance(thing, Function):
                names |= self.by_function(thing, argument)
                if isinstance(callee, ast.Call):
                    names |= self._by_result(thing)
            elif not isinstance(thing, Builtin):
                names.add(ANY)
        return frozenset(names)

    def _by_result(self, factory: Function) -> frozenset[str]:
        """What a decorator adds that its factory returns without defining it."""
        if (factory, "return") not in self._known:
            self._known[factory, "return"] = frozenset()
            inner = {node.name for node in ast.walk(factory.node) if isinstance(node, Def)}
            body = factory.node.body
            for node in same_scope(body if isinstance(body, list) else [ast.Return(body)]):
                result = node.value if isinstance(node, ast.Return) else None
                if result and not inner.intersection(map(last_name, ast.walk(result))):
                    added = self.by_call(factory.scope.module, _at_the_end(result))
                    self._known[factory, "return"] |= added
        return self._known[factory, "return"]

    def by_function(self, function: Function, argument: int | str = 0) -> frozenset[str]:
        if (function, argument) not in self._known:
            self._known[function, argument] = frozenset()  # it may call itself
            self._known[function, argument] = self._read(function, argument)
        return self._known[function, argument]

    def _read(self, function: Function, argument: int | str) -> frozenset[str]:
        nodes = list(ast.walk(function.node))
        holders = _holders(function, argument, nodes)
        inner = {node.name for node in nodes[1:] if isinstance(node, Def)}
        names: set[str] = set()

        def holds(node: ast.AST) -> bool:
            return isinstance(node, ast.Name) and node.id in holders

        for node in nodes:
            match node:
                case ast.Attribute(owner, name, ast.Store()) if holds(owner):
                    names.add(name)
                case ast.Call(ast.Name("setattr"), [owner, key, _]) if holds(owner):
                    names.add(str(key.value) if isinstance(key, ast.Constant) else ANY)
                case ast.ClassDef(bases=bases) if any(map(holds, bases)):
                    names.add(ANY)
                case ast.Call(ast.Name("type"), [_, _, _]):
                    names.add(ANY)
            if isinstance(node, ast.Call) and getattr(node.func, "id", None) not in inner:
                given = [*enumerate(node.args), *((one.arg, one.value) for one in node.keywords)]
                for place in (place for place, value in given if holds(value)):
                    callee = _at_the_end(node.func)
                    names |= self.by_call(function.scope.module, callee, place or 0)
        return frozenset(names)


def _holders(function: Function, argument: int | str, nodes: list[ast.AST]) -> set[str]:
    """The variables that may hold the class: its parameter, those of inner functions, aliases."""
    own = function.node.args
    positional = [one.arg for one in (*own.posonlyargs, *own.args)]
    holders = {argument} if isinstance(argument, str) else set(positional[argument : argument + 1])
    handed = set()  # the inner functions that may get it
    for node in nodes * 2:  # a function is written before the line that returns it
        match node:
            case ast.Assign([ast.Name(alias)], ast.Name(name)) if name in holders:
                holders.add(alias)
            case ast.Call(ast.Name(callee), [ast.Name(name), *_]) if name in holders:
                handed.add(callee)
            case ast.Return():
                handed.update(one.id for one in ast.walk(node) if isinstance(one, ast.Name))
        if isinstance(node, ast.Lambda) or (isinstance(node, Def) and node.name in handed):
            holders.update(one.arg for one in node.args.args[:1] if one.arg != "self")
    return holders


def _at_the_end(node: ast.expr) -> ast.expr:
    """The same name, as a function sees it that runs once its module is complete."""
    moved = copy(node)
    moved.lineno = 2**31
    if isinstance(moved, ast.Attribute):
        moved.value = _at_the_end(moved.value)
    if isinstance(moved, ast.Call):
        moved.func = _at_the_end(moved.func)
    return moved
