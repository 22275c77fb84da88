"""Finding a piece of code, in which `$X` stands for any expression, in a function's syntax tree."""

import ast
import textwrap
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Any

# Written in place of `$`, so that Python reads `$X` as a name. Such a name is called a hole.
DOLLAR = "_DOLLAR_"

# Fields that do not count in a comparison. With `ctx` among them, `x = 1` holds the expression `x`.
_IGNORED = frozenset({"ctx", "kind", "simple", "type_comment"})
_FIELDS = {
    kind: [name for name in kind._fields if name not in _IGNORED]
    for kind in vars(ast).values()
    if isinstance(kind, type) and issubclass(kind, ast.AST)
}


class Source:
    """A text and its statements. Positions in it count bytes, as those of `ast` do."""

    def __init__(self, text: str) -> None:
        self.text = text
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # an odd escape in upstream's text is not news
            self.body = ast.parse(text).body
        self.data = text.encode()
        self.lines = self.data.splitlines(keepends=True)
        self.starts = [0, *accumulate(map(len, self.lines))]

    @cached_property
    def nodes(self) -> list[ast.AST]:
        return [node for statement in self.body for node in ast.walk(statement)]

    def span(self, node: Any) -> tuple[int, int]:
        start = self.starts[first_line(node) - 1] + node.col_offset
        return start, self.starts[node.end_lineno - 1] + node.end_col_offset

    def indent(self, node: Any) -> bytes:
        """The indentation of the line on which a node starts."""
        line = self.lines[first_line(node) - 1]
        return line[: len(line) - len(line.lstrip())]


@dataclass(eq=False)
class Match:
    """One expression, or a run of statements, that stands at `parent.attribute[index]`."""

    nodes: list[Any]
    parent: ast.AST
    attribute: str
    index: int
    fstring: ast.JoinedStr | None  # the outermost one around it
    using: Mapping[str, str]  # a name in the pattern also fits its mangled name
    holes: dict[str, ast.expr] = field(default_factory=dict)
    spelt_out: list[ast.AST] = field(default_factory=list)  # the nodes that no hole stands for


def first_line(node: Any) -> int:
    """The line on which a node starts, with its decorators."""
    line: int = (getattr(node, "decorator_list", None) or [node])[0].lineno
    return line


def snippet(text: str) -> Source:
    """Parse a `find` or a `with`. In the tree, a `$` inside a string is a `$` again."""
    if text.lstrip("\r\n").startswith((" ", "\t")):
        text = textwrap.dedent(text)
    source = Source(text.replace("\r\n", "\n").strip().replace("$", DOLLAR))
    for node in source.nodes:
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            node.value = node.value.replace(DOLLAR, "$")
        elif isinstance(node, ast.Constant) and isinstance(node.value, bytes):
            node.value = node.value.replace(DOLLAR.encode(), b"$")
    return source


def expression_of(source: Source) -> ast.expr | None:
    """The expression that is all of a source, if there is one."""
    if len(source.body) == 1 and isinstance(source.body[0], ast.Expr):
        return source.body[0].value
    return None


def is_hole(node: object) -> bool:
    return isinstance(node, ast.Name) and node.id.startswith(DOLLAR)


def search(function: ast.AST, pattern: list[Any], using: Mapping[str, str]) -> list[Match]:
    """Every match in the function's body. A match comes before those that lie inside it."""
    matches = []
    kind = type(pattern[0])
    barren = ast.Name if issubclass(kind, ast.expr) else ast.expr  # nothing inside can match
    pending: list[tuple[ast.AST, ast.JoinedStr | None]] = [(function, None)]
    while pending:
        parent, fstring = pending.pop()
        if fstring is None and isinstance(parent, ast.JoinedStr):
            fstring = parent
        fields = ["body"] if parent is function else _FIELDS[type(parent)]
        for name in fields:
            value = getattr(parent, name)
            children = value if type(value) is list else (value,)
            for index, child in enumerate(children):
                if type(child) not in _FIELDS:
                    continue
                if not isinstance(child, barren):
                    pending.append((child, fstring))
                if type(child) is kind and not _is_fstring_text(parent, name):
                    nodes = list(children[index : index + len(pattern)])
                    match = Match(nodes, parent, name, index, fstring, using)
                    if same(pattern, nodes, match):
                        matches.append(match)
    return matches


def same(pattern: Any, code: Any, match: Match | None = None) -> bool:
    """Whether two trees are the same syntax. Given a match, holes fit and are recorded there."""
    pending: list[tuple[Any, Any]] = [(pattern, code)]
    for ours, theirs in pending:
        kind = type(ours)
        if match and is_hole(ours):
            is_expression = isinstance(theirs, ast.expr) and not isinstance(theirs, ast.Starred)
            if not (is_expression and same(match.holes.setdefault(ours.id, theirs), theirs)):
                return False
        elif kind is not type(theirs):  # also tells 1 from 1.0 and True
            return False
        elif kind is list:
            if len(ours) != len(theirs):
                return False
            pending += zip(ours, theirs, strict=True)
        elif kind in _FIELDS:
            if match:
                match.spelt_out.append(theirs)
            if kind is ast.Name:
                if ours.id != theirs.id and not (match and match.using.get(ours.id) == theirs.id):
                    return False
            elif kind is ast.JoinedStr:
                pending.append((_parts(ours), _parts(theirs)))
            else:
                for name in _FIELDS[kind]:
                    pending.append((getattr(ours, name), getattr(theirs, name)))
        elif ours != theirs:
            return False
    return True


def _is_fstring_text(parent: ast.AST, attribute: str) -> bool:
    """The literal parts of an f-string look like expressions in the tree, but are none."""
    return isinstance(parent, ast.JoinedStr) or attribute == "format_spec"


def _parts(fstring: Any) -> list[ast.expr]:
    """Python 3.12 leaves empty pieces in an f-string, depending on how it is written."""
    return [part for part in fstring.values if getattr(part, "value", None) != ""]
