"""What names mean inside one module, going by its text alone."""

import ast
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from registry._source.syntax.flow import Flow, blocks, last_name
from registry._source.syntax.mro import merge
from registry._source.syntax.uses import Def


class Code(NamedTuple):
    """A statement or an expression of the module, and where its names are looked up."""

    space: "Namespace"
    node: ast.stmt | ast.expr


# All that has a say in a name's value. A string is the dotted name of something imported.
Meaning = list[Code | str]
_INCONSISTENT: "Namespace | str" = "bases in no consistent order"


class Namespace:
    """The body of a module, or of one of its classes."""

    def __init__(
        self, body: list[ast.stmt], package: str | None, written: Code | None = None
    ) -> None:
        self.written = written  # the `class` statement
        self.module: Namespace = written.space.module if written else self
        self.name: str = vars(written.node)["name"] if written else ""
        self._package = package
        self.body = body
        self._flow = Flow(self.body)
        self._inner: dict[ast.AST, Namespace] = {}
        self._order: list[Namespace | str] | None = None

    def inside(self, node: ast.ClassDef) -> "Namespace":
        if node not in self._inner:
            self._inner[node] = Namespace(node.body, self._package, Code(self, node))
        return self._inner[node]

    def definitions(self) -> Iterator[str]:
        for name in self._flow.names():
            for one in filter(None, self._flow.reaching(name, stars=False)):
                if not isinstance(one.value, ast.alias):
                    yield name
                if isinstance(one.statement, ast.ClassDef):
                    members = self.inside(one.statement).definitions()
                    yield from (f"{name}.{member}" for member in members)

    def names(self) -> list[str]:
        """Those that its own statements may bind, by an import too."""
        return self._flow.names()

    def defines(self, name: str) -> bool:
        bindings = filter(None, self._flow.reaching(name, stars=False))
        return any(not isinstance(one.value, ast.alias) for one in bindings)

    def declares(self, name: str) -> bool:
        """Whether a `def` or a `class` here has this name."""
        statements = _flattened(self._flow.statements(name))
        return any(getattr(statement, "name", None) == name for statement in statements)

    def lookup(self, name: str, at: ast.AST | None = None) -> Meaning:
        """What a bare name means by `at`, or by the end. It is empty for a builtin."""
        found, certain = self.own(name, at)
        return found if certain or self is self.module else found + self.module.lookup(name, at)

    def own(self, key: str, at: ast.AST | None = None) -> tuple[Meaning, bool]:
        """What this block binds to a key, and whether it always binds it."""
        found: Meaning = []
        state = list(self._flow.reaching(key, at))
        seen = set()
        for one in state:
            if one is None or id(one) in seen:
                continue
            seen.add(id(one))
            state += one.earlier
            if isinstance(one.value, ast.alias):
                found.append(self._imported(one.statement, one.value))
                continue
            augmented = isinstance(one.statement, ast.AugAssign)  # its value is not in the tree
            found.append(Code(self, one.value if one.value and not augmented else one.statement))
            if {"setter", "deleter"} & decorators(one.statement):
                state += self._flow.reaching(key, one.statement)
        found = list(dict.fromkeys(found))
        if len(found) > 1:  # the conditions that choose among them count too
            found += [Code(self, one) for one in self._flow.statements(key) if blocks(one)]
        if any(isinstance(one, Code) for one in found):
            found += [Code(self, one) for one in self._flow.changes(key)]
        if self is self.module:
            found += self._functions_by_global.get(key, [])
        return found, all(state)

    def _imported(self, statement: ast.stmt, alias: ast.alias) -> str:
        if isinstance(statement, ast.ImportFrom):
            return f"{self.absolute(statement)}.{alias.name}"
        return alias.name if alias.asname else alias.name.partition(".")[0]

    def absolute(self, statement: ast.ImportFrom) -> str:
        """The module that an import names. With no package known, it stays relative."""
        start = ["." * (statement.level - 1)] if statement.level else []
        if statement.level and self._package:
            start = self._package.rsplit(".", statement.level - 1)[:1]
        return ".".join([*start, *filter(None, [statement.module])])

    @cached_property
    def _functions_by_global(self) -> dict[str, Meaning]:
        """For each name, the functions that declare it `global`."""
        found: dict[str, Meaning] = {}
        for function in self._functions():
            for name in _declared_global(vars(function.node)["body"]):
                found.setdefault(name, []).append(function)
        return found

    @cached_property
    def functions_by_attribute(self) -> dict[str, Meaning]:
        """For each name, the functions that assign an attribute of it."""
        found: dict[str, Meaning] = {}
        for function in self._functions():
            attributes = [n for n in ast.walk(function.node) if isinstance(n, ast.Attribute)]
            for name in {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}:
                found.setdefault(name, []).append(function)
        return found

    def _functions(self) -> Iterator[Code]:
        """Those of this block, and of every class in it."""
        for space in self.nested:
            for statement in _flattened(space.body):
                if isinstance(statement, Def):
                    yield Code(space, statement)

    def path(self) -> tuple[str, ...]:
        """The names that lead from the module to this class."""
        return (*self.written.space.path(), self.name) if self.written else ()

    @cached_property
    def nested(self) -> list["Namespace"]:
        """This one, and every class in it."""
        classes = (one for one in _flattened(self.body) if isinstance(one, ast.ClassDef))
        return [self, *(space for one in classes for space in self.inside(one).nested)]

    def member(self, name: str, after: "Namespace | None" = None) -> Meaning:
        """What a class has or inherits, with the imported bases that may come first."""
        found: Meaning = []
        order = self.order()
        for base in order[order.index(after) + 1 if after in order else 0 :]:
            if isinstance(base, str):
                found.append(f"{base}.{name}")
                continue
            assert base.written
            for space, key in ((base.written.space, f"{base.name}.{name}"), (base, name)):
                own, certain = space.own(key)
                found += own
                if certain:
                    return found
        return found

    def overrides(self, name: str) -> Meaning:
        """What the subclasses in this module put in the place of a member."""
        heirs = [space for space in self.module.nested[1:] if self in space.order()[1:]]
        own = self.member(name)
        return [one for heir in heirs for one in heir.member(name) if one not in own]

    def setters(self, name: str) -> Meaning:
        """The methods of a class and of its bases that assign an attribute of this name."""
        bases = [base for base in self.order() if isinstance(base, Namespace)]
        return [one for base in bases for one in base.functions_by_attribute.get(name, [])]

    def order(self) -> list["Namespace | str"]:
        """A class's method resolution order. An imported base stands for its own bases too."""
        if self._order is None:
            assert self.written
            self._order = [self]
            outer = self.written.space
            bases = [base for node in vars(self.written.node)["bases"] for base in outer.base(node)]
            lines: list[list[Namespace | str]] = [
                [base] if isinstance(base, str) else base.order() for base in bases
            ]
            self._order = [self, *merge([*lines, bases], _INCONSISTENT)]
        return self._order

    def base(self, node: ast.expr) -> list["Namespace | str"]:
        """The classes that an expression may stand for."""
        if isinstance(node, ast.Subscript):
            return self.base(node.value)
        if isinstance(node, ast.Attribute):
            return [
                found
                for owner in self.base(node.value)
                for found in (
                    [f"{owner}.{node.attr}"]
                    if isinstance(owner, str)
                    else _classes(owner.member(node.attr))
                )
            ]
        if isinstance(node, ast.Name) and (meaning := self.lookup(node.id, node)):
            return _classes(meaning)
        return [] if last_name(node) == "object" else [ast.unparse(node)]


def decorators(node: ast.AST) -> set[str | None]:
    return set(map(last_name, getattr(node, "decorator_list", ())))


def _classes(meaning: Meaning) -> list[Namespace | str]:
    found: list[Namespace | str] = []
    for one in meaning:
        if isinstance(one, str):
            found.append(one)
        elif isinstance(one.node, ast.ClassDef):
            found.append(one.space.inside(one.node))
        elif isinstance(one.node, ast.expr):
            found += one.space.base(one.node)
    return found


def _flattened(block: list[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in block:
        yield statement
        for inner in blocks(statement):
            yield from _flattened(inner)


def _declared_global(block: list[ast.stmt]) -> set[str]:
    names: set[str] = set()
    for statement in _flattened(block):
        if isinstance(statement, ast.Global):
            names.update(statement.names)
        elif isinstance(statement, Def | ast.ClassDef):
            names |= _declared_global(statement.body)
    return names
