"""Which statements can have bound a name, by the end of a block or by a point in it.

Besides plain names, a key can be `Owner.attribute`, `TABLE[key]`, or `name[]` for any other
change in place.
"""

import ast
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

STAR = "*"
COMPUTED = "globals()[]"  # the key of a write to a global whose name is not spelt out
MUTATORS = frozenset(
    {"add", "append", "clear", "extend", "insert", "pop", "remove", "setdefault", "update"}
)


class Assignment(NamedTuple):
    """One way that a name got its value: `=`, an import, a `def`, a `class` and the like."""

    statement: ast.stmt
    value: ast.expr | ast.alias | None = None  # None for a definition, or if it is not spelt out
    # A star import may not have the name. Then these still hold.
    earlier: tuple["Assignment | None", ...] = ()


# The alternatives at one point: None stands for "unbound", and none at all for "unreachable".
State = tuple[Assignment | None, ...]
UNBOUND: State = (None,)


class Flow:
    """The assignments of one module, class body or function body."""

    def __init__(self, body: Sequence[ast.stmt]) -> None:
        self._body = body
        self._keys: dict[ast.stmt, frozenset[str]] = {}

    def reaching(
        self, key: str, at: ast.AST | None = None, *, typing: bool = False, stars: bool = True
    ) -> State:
        """Those in force at `at`, or at the end. `typing` reads as a type checker does."""
        body = self.statements(key)
        if stars and STAR in self._index and key.isidentifier():
            body = sorted({*body, *self._index[STAR]}, key=lambda one: (one.lineno, one.col_offset))
        return self._block(body, key, UNBOUND, at, typing) or UNBOUND

    def statements(self, key: str) -> list[ast.stmt]:
        """Those of the block itself that bind a key, at whatever depth."""
        return self._index.get(key, [])

    def binds(self, key: str) -> bool:
        """Whether any statement spells the key out, which a star import does not."""
        return key in self._index

    def may_overwrite(self, name: str) -> bool:
        """Whether a write to a computed name comes after the last statement that binds this one."""
        own, computed = self._index.get(name), self._index.get(COMPUTED)
        return bool(own and computed and computed[-1].lineno > own[-1].lineno)

    def names(self) -> list[str]:
        found = filter(str.isidentifier, self._index)
        return sorted(found, key=lambda name: (self._index[name][0].lineno, name))

    @cached_property
    def _index(self) -> dict[str, list[ast.stmt]]:
        index: dict[str, list[ast.stmt]] = {}
        for statement in self._body:
            for key in self._keys_of(statement):
                index.setdefault(key, []).append(statement)
        return index

    def changes(self, name: str) -> list[ast.stmt]:
        """The statements that change the object called `name` in place."""
        prefixes = (f"{name}[", f"{name}.")
        return [
            statement
            for statement in self._body
            if any(key.startswith(prefixes) for key in self._keys_of(statement))
        ]

    def _keys_of(self, statement: ast.stmt) -> frozenset[str]:
        if statement not in self._keys:
            own = frozenset(key for key, _ in _bound_by(statement))
            nested = [self._keys_of(inner) for block in blocks(statement) for inner in block]
            self._keys[statement] = own.union(*nested)
        return self._keys[statement]

    def _block(
        self, block: Sequence[ast.stmt], key: str, state: State, at: ast.AST | None, typing: bool
    ) -> State:
        for statement in block:
            if at is not None and not _ends_before(statement, at):
                for inner in blocks(statement):
                    if inner and not _ends_before(inner[-1], at):
                        return self._block(inner, key, state, at, typing)
                break
            if isinstance(statement, ast.Raise):
                return ()
            keys = self._keys_of(statement)
            if key in keys or (STAR in keys and key.isidentifier()):
                state = self._statement(statement, key, state, typing)
        return state

    def _statement(self, statement: ast.stmt, key: str, state: State, typing: bool) -> State:
        def through(block: Sequence[ast.stmt], start: State) -> State:
            return self._block(block, key, start, None, typing)

        for bound, value in _bound_by(statement):
            if bound == key:
                deleted = isinstance(statement, ast.Delete)
                state = UNBOUND if deleted else (Assignment(statement, value),)
            elif bound == STAR:
                state = (Assignment(statement, value, state),)
        if isinstance(statement, ast.If):
            taken = _decided(statement.test, typing)
            return _either(
                through(statement.body, state) if taken is not False else (),
                through(statement.orelse, state) if taken is not True else (),
            )
        if isinstance(statement, ast.Try):
            passed = through(statement.orelse, through(statement.body, state))
            caught = [through(handler.body, state) for handler in statement.handlers]
            return through(statement.finalbody, _either(passed, *caught))
        if isinstance(statement, ast.With) and not any(map(_suppresses, statement.items)):
            return through(statement.body, state)
        return _either(*(through(block, state) for block in blocks(statement)), state)


def blocks(statement: ast.stmt) -> list[list[ast.stmt]]:
    """The blocks of a compound statement that run in the same scope, in the order written."""
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return []
    clauses = [*getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
    found = [
        getattr(statement, "body", []),
        *(clause.body for clause in clauses),
        getattr(statement, "orelse", []),
        getattr(statement, "finalbody", []),
    ]
    return [block for block in found if block]


def last_name(node: ast.AST) -> str | None:
    """`c`, for `c` and for `a.b.c`."""
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else None


def _bound_by(statement: ast.stmt) -> Iterator[tuple[str, ast.expr | ast.alias | None]]:
    match statement:
        case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
            yield name, None
        case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
            for alias in aliases:
                yield alias.asname or alias.name.partition(".")[0], alias
        case ast.Assign(targets=targets, value=value):
            for target in targets:
                yield from _assigned(target, value)
        case ast.AnnAssign(target=target, value=ast.expr() as value):
            yield from _assigned(target, value)
        case ast.AugAssign(target=target, op=op, value=value):
            yield from _assigned(target, ast.copy_location(ast.BinOp(target, op, value), statement))
        case ast.Delete(targets=targets):
            for target in targets:
                yield from _assigned(target, None)
                if isinstance(target, ast.Subscript | ast.Attribute):
                    yield f"{last_name(target.value)}[]", None
        case ast.For(target=target):
            yield from _assigned(target, None)
        case ast.With(items=items):
            for item in items:
                if item.optional_vars:
                    yield from _assigned(item.optional_vars, None)
        case ast.Expr(ast.Call(ast.Name("setattr"), [ast.Name(owner), attribute, value])):
            if isinstance(attribute, ast.Constant):
                yield f"{owner}.{attribute.value!s}", value
            else:
                yield f"{owner}[]", None
        case ast.Expr(
            ast.Call(ast.Name("setattr"), [ast.Subscript(_, ast.Name("__name__")), *rest])
        ):
            yield _global(*rest)
        case ast.Expr(ast.Call(ast.Attribute(ast.Call(ast.Name("globals")), "update"))):
            yield COMPUTED, None
        case ast.Expr(ast.Call(ast.Attribute(ast.Name(owner), method))) if method in MUTATORS:
            yield f"{owner}[]", None


def _assigned(target: ast.expr, value: ast.expr | None) -> Iterator[tuple[str, ast.expr | None]]:
    match target:
        case ast.Name(name):
            yield name, value
        case ast.Attribute(ast.Name(owner), attribute):
            yield f"{owner}.{attribute}", value
        case ast.Subscript(ast.Call(ast.Name("globals")), key):
            yield _global(key, value)
        case ast.Subscript(ast.Name(table), ast.Constant(key)):
            yield f"{table}[{key!s}]", value
        case ast.Subscript(ast.Name(table)):
            yield f"{table}[]", None
        case ast.Starred(inner):
            yield from _assigned(inner, None)
        case ast.Tuple(parts) | ast.List(parts):
            values = value.elts if isinstance(value, ast.Tuple | ast.List) else []
            paired = len(values) == len(parts) and not any(
                isinstance(node, ast.Starred) for node in (*parts, *values)
            )
            for index, part in enumerate(parts):
                yield from _assigned(part, values[index] if paired else None)


def _global(key: ast.expr, value: ast.expr | None = None) -> tuple[str, ast.expr | None]:
    return (str(key.value), value) if isinstance(key, ast.Constant) else (COMPUTED, None)


def _decided(test: ast.expr, typing: bool) -> bool | None:
    """The outcome of a test that is the same on every machine and every Python."""
    match test:
        case ast.Constant(value):
            return bool(value)
        case ast.UnaryOp(ast.Not(), operand):
            outcome = _decided(operand, typing)
            return None if outcome is None else not outcome
        case ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")]):
            return False
    return typing if last_name(test) == "TYPE_CHECKING" else None


def _suppresses(item: ast.withitem) -> bool:
    manager = item.context_expr
    return isinstance(manager, ast.Call) and last_name(manager.func) == "suppress"


def _either(*states: State) -> State:
    # By identity: hashing an assignment would walk its whole chain of earlier star imports.
    return tuple({id(assignment): assignment for state in states for assignment in state}.values())


def _ends_before(statement: ast.stmt, node: ast.AST) -> bool:
    start = vars(node)["lineno"], vars(node)["col_offset"]
    return (statement.end_lineno or 0, statement.end_col_offset or 0) <= start
