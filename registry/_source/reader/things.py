"""What a name can turn out to be. A lookup gives a list of these: one for each branch."""

import ast
import inspect
import re
from dataclasses import dataclass
from functools import cached_property
from importlib.util import decode_source
from pathlib import Path
from typing import Protocol

from registry._errors import describe
from registry._modules import package_of
from registry._source.reader.finder import Location
from registry._source.syntax.flow import Flow, blocks
from registry._source.syntax.parsing import parse

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


@dataclass(frozen=True)
class Absent:
    """Certainly not there."""

    owner: "Module | Class | None"
    name: str
    cause: str


@dataclass(frozen=True)
class Unknown:
    """Source cannot tell."""

    cause: str
    uninstalled: str | None = None  # the package whose absence is the cause
    searched: "Class | None" = None  # none of the readable classes behind this one has the name


class Scope:
    """A block with names of its own."""

    name: str
    module: "Module"
    flow: Flow


class Module(Scope):
    """A module, parsed when it is first looked into."""

    def __init__(self, name: str, location: Location, parent: "Module | None") -> None:
        self.name = name
        self.module = self
        self.location = location
        self.parent = parent

    @property
    def top(self) -> str:
        return package_of(self.name)

    @cached_property
    def _read(self) -> tuple[str, Unknown | None]:
        if self.location.is_namespace:
            return "", None
        if self.location.file is None or not self.location.is_source:
            return "", Unknown(f"{self.name} is a compiled extension, with no source")
        try:
            return decode_source(Path(self.location.file).read_bytes()), None
        except (OSError, SyntaxError, ValueError) as error:
            return "", Unknown(f"{self.name} cannot be read: {describe(error)}")

    @cached_property
    def _parsed(self) -> tuple[ast.Module, Unknown | None]:
        try:
            return parse(self.text, self.location.file or ""), self._read[1]
        except SyntaxError as error:
            cause = f"this Python cannot parse {self.name}: {describe(error)}"
            return ast.Module([], []), Unknown(cause)

    @property
    def text(self) -> str:
        return self._read[0]

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    @property
    def node(self) -> ast.Module:
        return self._parsed[0]

    @property
    def unreadable(self) -> Unknown | None:
        return self._parsed[1]

    @cached_property
    def flow(self) -> Flow:  # type: ignore[override]
        return Flow(self.node.body)

    def rebinds(self, name: str) -> bool:
        """Whether one of its functions declares the name global and assigns to it."""
        return name in self._words_after_global and name in self._rebound

    @cached_property
    def _words_after_global(self) -> frozenset[str]:
        """A cheap test on the text, which spares most modules a walk."""
        statements = re.findall(r"global\s((?:.*\\\n)*.*)", self.text)
        return frozenset(re.findall(r"\w+", " ".join(statements)))

    @cached_property
    def _rebound(self) -> frozenset[str]:
        names: set[str] = set()
        pending = list(self.node.body)
        while pending:
            statement = pending.pop()
            if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef):
                declared = _declared_global(statement.body)
                names |= declared and declared.intersection(Flow(statement.body).names())
            for block in blocks(statement) or [getattr(statement, "body", [])]:
                pending += block
        return frozenset(names)


def _declared_global(block: list[ast.stmt]) -> set[str]:
    own = {name for node in block if isinstance(node, ast.Global) for name in node.names}
    return own.union(*(_declared_global(inner) for node in block for inner in blocks(node)))


class Class(Scope):
    def __init__(self, scope: Scope, node: ast.ClassDef) -> None:
        self.name = f"{scope.name}.{node.name}"
        self.module = scope.module
        self.flow = Flow(node.body)
        self.scope = scope
        self.node = node


@dataclass(frozen=True)
class Function:
    name: str
    scope: Scope
    node: FunctionNode
    decorators: tuple[ast.expr, ...]  # also those applied by hand, as in `f = cache(f)`
    kind: str = "function"  # or staticmethod, classmethod, property
    extras: tuple[ast.AST, ...] = ()  # the rest of its definition, such as a property's setter


@dataclass(frozen=True)
class Value:
    """The result of an expression that is neither a function nor another name."""

    name: str
    scope: Scope
    node: ast.expr


@dataclass(frozen=True)
class Generated:
    """The `__init__` that `dataclass` writes."""

    name: str
    scope: Class
    signature: inspect.Signature
    fields: tuple[tuple[Class, ast.AnnAssign], ...]


@dataclass(frozen=True)
class Builtin:
    """Part of Python itself."""

    name: str
    value: object


Thing = Module | Class | Function | Value | Generated | Builtin | Absent | Unknown


class Resolver(Protocol):
    """What the parts of the reader ask of the whole. `Reader` describes each method."""

    def lookup(self, scope: Scope, key: str) -> list[Thing]: ...

    def evaluate(self, scope: Scope, node: ast.expr, key: str = ...) -> list[Thing]: ...

    def imported_name(self, scope: Scope, node: ast.expr) -> str | None: ...


def is_none(thing: Thing) -> bool:
    """Whether this is the `None` that stands in for something optional."""
    match thing:
        case Value(node=ast.Constant(None)):
            return True
    return False
