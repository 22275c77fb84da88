"""All that source says about one name, across the branches that may define it."""

import ast
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from inspect import Signature

from registry._source.reader import tables
from registry._source.reader.reader import Reader
from registry._source.reader.signatures import signature_of
from registry._source.reader.things import (
    Absent,
    Builtin,
    Class,
    Function,
    Generated,
    Module,
    Thing,
    Unknown,
    Value,
)
from registry._source.syntax.fingerprint import fingerprint
from registry._source.syntax.flow import last_name

Known = Module | Class | Function | Value | Generated | Builtin
Piece = tuple[Module, ast.AST] | str

_PURE = frozenset(
    {"dict", "float", "frozenset", "int", "list", "OrderedDict", "object", "set", "str", "tuple"}
)


@dataclass(frozen=True)
class Definition:
    """`kind` is "absent", "unknown", "module", "class", "value", "builtin" or a function's kind."""

    kind: str
    known: tuple[Known, ...] = ()
    obstacle: Absent | Unknown | None = None  # why it is absent or unknown
    signatures: tuple[Signature, ...] = ()
    pieces: tuple[Piece, ...] = ()
    conditional: bool = False  # some branch leaves it undefined
    unread: tuple[str, ...] = ()  # packages that one branch imports it from, and are not installed

    @property
    def defined(self) -> str | None:
        return self.known[0].name if self.known else None

    @property
    def is_uninstalled(self) -> bool:
        return isinstance(self.obstacle, Unknown) and self.obstacle.uninstalled is not None

    @cached_property
    def fingerprint(self) -> str | None:
        return fingerprint(self._parts) if self.pieces else None

    @cached_property
    def unannotated(self) -> str | None:
        """The fingerprint, leaving out annotations."""
        return fingerprint(self._parts, annotations=False) if self.pieces else None

    @property
    def _parts(self) -> list[ast.AST | str]:
        return [piece if isinstance(piece, str) else piece[1] for piece in self.pieces]

    @property
    def text(self) -> str:
        """The source that the fingerprint stands for, as it is written."""
        return "".join(
            f"# {piece}\n" if isinstance(piece, str) else _written(*piece) for piece in self.pieces
        )


def define(reader: Reader, path: str, *, module: bool = False) -> Definition:
    try:
        return _summarize(reader, reader.resolve(path, module=module))
    except RecursionError:
        return Definition("unknown", obstacle=Unknown("its definition refers to itself"))


def _summarize(reader: Reader, things: list[Thing]) -> Definition:
    known = tuple(thing for thing in things if isinstance(thing, Known))
    unknown = [thing for thing in things if isinstance(thing, Unknown)]
    absent = [thing for thing in things if isinstance(thing, Absent)]
    if not known:
        return Definition("unknown" if unknown else "absent", obstacle=(unknown or absent)[0])
    # An import that fails here leaves the fallback in place, which can be read.
    unread = sorted({thing.uninstalled for thing in unknown if thing.uninstalled})
    obstacles = [thing for thing in unknown if not thing.uninstalled]
    seen: set[Thing] = set()
    pieces = [piece for thing in known for piece in _pieces(reader, thing, seen)]
    obstacles += filter(None, (_obstacle(thing, seen) for thing in known))
    if absent:
        pieces.append("defined only under a condition")
    signatures = [signature_of(reader, thing) for thing in known]
    main = next((thing for thing in known if not isinstance(thing, Value)), known[0])
    return Definition(
        "unknown" if obstacles else _kind(main),
        (main, *(thing for thing in known if thing is not main)),
        obstacles[0] if obstacles else None,
        tuple({str(one): one for one in signatures if one is not None}.values()),
        tuple(pieces),
        bool(absent),
        tuple(unread),
    )


def _kind(thing: Known) -> str:
    if isinstance(thing, Function):
        return thing.kind
    return "function" if isinstance(thing, Generated) else type(thing).__name__.lower()


def _obstacle(thing: Known, involved: set[Thing]) -> Unknown | None:
    """Why something that exists still cannot be vouched for."""
    if isinstance(thing, Module):
        return thing.unreadable
    if isinstance(thing, Builtin) and not thing.name.startswith("object."):
        return Unknown(f"it is Python's own {thing.name}, which has no source")
    if not isinstance(thing, Value):
        return None
    others = sorted((one for one in involved if isinstance(one, Value)), key=lambda one: one.name)
    for value in (thing, *others):
        for node in ast.walk(value.node):
            if isinstance(node, ast.Call) and last_name(node.func) not in _PURE:
                return Unknown(f"{thing.name} is computed by a call of {ast.unparse(node.func)}")
    if isinstance(thing.node, ast.Subscript | ast.BoolOp):
        return Unknown(f"{thing.name} is picked at run time by {ast.unparse(thing.node)}")
    return None


def _pieces(reader: Reader, thing: Known, seen: set[Thing]) -> Iterator[Piece]:
    if thing in seen:
        return
    seen.add(thing)
    if isinstance(thing, Builtin):
        yield f"Python's own {thing.name}"
    elif isinstance(thing, Module):
        yield thing, thing.node
    elif isinstance(thing, Generated):
        yield "written by dataclass from these fields"
        yield from ((owner.module, node) for owner, node in thing.fields)
    elif isinstance(thing, Class):
        changes = thing.scope.flow.changes(thing.node.name)
        yield from ((thing.module, node) for node in (thing.node, *changes))
    elif isinstance(thing, Function):
        yield from ((thing.scope.module, node) for node in (thing.node, *thing.extras))
        owner = thing.scope
        if isinstance(owner, Class) and (maker := reader.hierarchy.maker(owner)):
            yield f"{maker} works on its class"
    else:
        yield from ((thing.scope.module, node) for node in (thing.node, *tables.changes(thing)))
        for used in _used_by(reader, thing):
            yield from _pieces(reader, used, seen)


def _used_by(reader: Reader, value: Value) -> Iterator[Value | Function]:
    """What an expression uses from its own package: `LIMIT = 2 * BASE` changes with `BASE`."""
    for node in ast.walk(value.node):
        if isinstance(node, ast.Name | ast.Attribute):
            for thing in reader.evaluate(value.scope, node):
                if (
                    isinstance(thing, Value | Function)
                    and thing.scope.module.top == value.scope.module.top
                ):
                    yield thing


def _written(module: Module, node: ast.AST) -> str:
    if not isinstance(node, ast.stmt | ast.expr):
        return module.text
    first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
    lines = module.lines[first - 1 : node.end_lineno]
    return textwrap.dedent("\n".join(lines)) + "\n"
