"""Writing a `with` in the place of its matches, and leaving the rest of the text as it is.

The change is made twice: in the tree, where it is simple, and in the text, where it may need
parentheses or other quotes. The plainest text that parses to the changed tree is the result.
"""

import ast
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import product
from typing import Any, NamedTuple

from registry._source.edit.matching import DOLLAR, Match, Source, first_line, same

Splice = tuple[int, int, bytes]  # start, end, and what to write there

# What is written without parentheses in each attempt: everything, then atoms, then the least.
_NEVER_ENCLOSED = (ast.stmt, ast.Slice, ast.Starred)
_ATOMS = (ast.Name, ast.Attribute, ast.Call, ast.Subscript, ast.Constant, ast.List, ast.Dict)
_BARE = ((ast.AST,), (*_NEVER_ENCLOSED, *_ATOMS), _NEVER_ENCLOSED)


class _Style(NamedTuple):
    """One way to write the change.

    `from_tree` gives up the layout of what changes, for f-strings' sake: one may need other quotes,
    and before Python 3.12 positions inside it are unsure.
    """

    from_tree: bool
    bare: tuple[type, ...]
    bare_holes: tuple[type, ...]


_STYLES = [_Style(*choice) for choice in product((False, True), _BARE, _BARE)]  # plainest first


def unfolded(source: Source, matches: list[Match], with_: Source) -> Source:
    """Break up `if x: a` and `a; b` around matched statements, if `with` needs lines of its own."""
    if len(with_.body) == len(with_.lines) == 1:
        is_compound = {"body", "cases"} & set(with_.body[0]._fields)
        if not is_compound and "#" not in with_.text:
            return source
    splices = set()
    for match in matches:
        block = getattr(match.parent, match.attribute)
        indent = source.indent(block[0])
        for statement in block:
            start = source.span(statement)[0]
            gap = _gap_before(source.data, start)
            if not source.data[:gap].endswith((b"\n", b"\r")):
                if statement is block[0]:
                    header = getattr(match.parent, "pattern", match.parent)  # `case` has no line
                    indent = _deeper(source.indent(header))
                splices.add((gap, start, _newline(source) + indent))
    with suppress(SyntaxError):
        spread = Source(_spliced(source.data, splices).decode()) if splices else source
        if spread is source or same(source.body, spread.body):
            return spread
    return source  # no text will give the changed tree, and `replaced` says so


def replaced(
    source: Source, matches: list[Match], with_: Source, using: Mapping[str, str]
) -> Source | None:
    """The edited source, or None if no text gives the tree. This changes the tree of `source`."""
    change = _Rewrite(source, matches, with_, using)
    for style in _STYLES:
        with suppress(SyntaxError, ValueError):
            result = Source(change.text(style, 0, len(source.data), matches).decode())
            if same(source.body, result.body):
                return result
    return None


class _Rewrite:
    def __init__(
        self, source: Source, matches: list[Match], with_: Source, using: Mapping[str, str]
    ) -> None:
        self.source = source
        self.matches = matches
        self.with_ = with_
        self.using = using
        self.newline = _newline(source)
        self.spans = {m: (source.span(m.nodes[0])[0], source.span(m.nodes[-1])[1]) for m in matches}
        self.new: dict[ast.AST, list[Any]] = {}  # by the first node of each match
        for match in reversed(matches):  # inner ones first, as outer ones may hold them in a hole
            self._change_tree(match)

    def _change_tree(self, match: Match) -> None:
        names = {name: self._now(node) for name, node in match.holes.items()}
        names |= {name: ast.Name(mangled, ast.Load()) for name, mangled in self.using.items()}
        new = _filled(self.with_.body, names)
        if isinstance(match.nodes[0], ast.expr):
            new = [new[0].value]
        siblings = getattr(match.parent, match.attribute)
        if isinstance(siblings, list):
            if not new and len(siblings) == len(match.nodes) and not self._is_elif(match):
                new = [ast.Pass()]
            siblings[match.index : match.index + len(match.nodes)] = new
        else:
            setattr(match.parent, match.attribute, new[0])
        self.new[match.nodes[0]] = new

    def _now(self, node: ast.expr) -> Any:
        return self.new.get(node, [node])[0]

    def _is_elif(self, match: Match) -> bool:
        is_if = isinstance(match.nodes[0], ast.If)
        return is_if and self.source.data.startswith(b"elif", self.spans[match][0])

    def text(self, style: _Style, start: int, end: int, matches: list[Match]) -> bytes:
        """A part of the source, with those of these matches changed that lie in it."""
        inside = [m for m in matches if start <= self.spans[m][0] and self.spans[m][1] <= end]
        splices = [self._splice(style, match, inside[at + 1 :]) for at, match in enumerate(inside)]
        return _spliced(self.source.data[:end], splices)[start:]

    def _splice(self, style: _Style, match: Match, later: list[Match]) -> Splice:
        source = self.source
        if style.from_tree and match.fstring:
            return (*source.span(match.fstring), ast.unparse(match.fstring).encode())
        new = self.new[match.nodes[0]]
        start, end = self.spans[match]
        if not new:
            lines = first_line(match.nodes[0]) - 1, match.nodes[-1].end_lineno
            return source.starts[lines[0]], source.starts[lines[1]], b""
        with_, names = self.with_, {}
        if style.from_tree or not with_.body:
            with_ = Source("\n".join(map(ast.unparse, new)))
        else:
            names = {name: mangled.encode() for name, mangled in self.using.items()}
            for name, node in match.holes.items():
                held = self.text(style, *source.span(node), later)
                names[name] = _enclosed(held, self._now(node), style.bare_holes)
        lead, indent = b"", self.newline + source.indent(match.nodes[0])
        if self._is_elif(match):
            if len(new) == 1 and with_.text.startswith("if "):
                lead = b"el"
            else:
                indent = self.newline + _deeper(source.indent(match.nodes[0]))
                lead = b"else:" + indent
        written = _written(with_, names, indent, isinstance(new[0], ast.expr))
        return start, end, lead + _enclosed(written, new[0], style.bare)


def _filled(node: Any, names: Mapping[str, ast.expr]) -> Any:
    """A copy of a tree, with expressions in the place of some names."""
    if isinstance(node, list):
        return [_filled(item, names) for item in node]
    if isinstance(node, ast.Name) and node.id in names:
        return names[node.id]
    if not isinstance(node, ast.AST):
        return node
    fields = {name: _filled(value, names) for name, value in ast.iter_fields(node)}
    return ast.copy_location(type(node)(**fields), node)


def _written(with_: Source, names: Mapping[str, bytes], indent: bytes, as_expr: bool) -> bytes:
    """The text of `with`, with other text in the place of some names, and `indent` for newlines."""
    splices = []
    in_string: set[int] = set()
    for node in with_.nodes:
        if isinstance(node, ast.Name) and node.id in names:
            splices.append((*with_.span(node), names[node.id]))
        elif isinstance(node, ast.Constant | ast.JoinedStr):
            start, end = with_.span(node)
            if re.search(rb"'''|\"\"\"|\\\n", with_.data[start:end]):
                in_string.update(range(start, end))
    for newline in re.finditer(rb"\n", with_.data):
        is_kept = newline.start() in in_string or with_.data.startswith(b"\n", newline.end())
        splices.append((*newline.span(), indent.rstrip(b" \t") if is_kept else indent))
    # A comment after an expression would swallow the rest of the line that it is put in.
    start, end = with_.span(with_.body[0]) if as_expr else (0, len(with_.data))
    inside = (splice for splice in splices if start <= splice[0] < end)
    return _spliced(with_.data[:end], inside)[start:].replace(DOLLAR.encode(), b"$")


def _spliced(data: bytes, splices: Iterable[Splice]) -> bytes:
    """Make the splices, except those that lie inside another."""
    pieces: list[bytes] = []
    done = 0
    for start, end, new in sorted(splices, key=lambda splice: (splice[0], -splice[1])):
        if start >= done:
            pieces += data[done:start], new
            done = end
    return b"".join([*pieces, data[done:]])


def _enclosed(text: bytes, node: ast.AST, bare: tuple[type, ...]) -> bytes:
    is_index = isinstance(node, ast.Tuple) and any(isinstance(e, ast.Slice) for e in node.elts)
    return text if is_index or isinstance(node, bare) else b"(" + text + b")"


def _gap_before(data: bytes, start: int) -> int:
    """Where the blanks, semicolon and continued lines before a statement begin."""
    before = data[:start].rstrip(b" \t\f;")
    # A backslash at the end of a comment continues nothing.
    continued = re.search(rb"[\r\n][^\r\n#]*(\\)\r?\n\Z", before) if b"\\" in before[-3:] else None
    return _gap_before(data, continued.start(1)) if continued else len(before)


def _deeper(indent: bytes) -> bytes:
    return indent + (b"\t" if b"\t" in indent else b"    ")


def _newline(source: Source) -> bytes:
    return b"\r\n" if b"\r\n" in source.data else b"\n"
