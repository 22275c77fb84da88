"""Edits of a function's text: what makes one valid, where it applies, and what to say if not."""

import ast
import io
import re
import textwrap
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal

from registry._source.edit.matching import (
    DOLLAR,
    Match,
    Source,
    expression_of,
    first_line,
    is_hole,
    search,
    snippet,
)
from registry._source.edit.splicing import replaced, unfolded
from registry._source.syntax.uses import Position, walk

Edit = tuple[str, str, int | Literal["all"]]  # find, with, count

# The expressions that people write as statements of their own.
_MAY_STAND_ALONE = (ast.Call, ast.Await, ast.Yield, ast.YieldFrom, ast.Constant)

# The nodes that can give a variable its name.
_BINDERS = (ast.Name, ast.arg, ast.alias, ast.stmt, ast.excepthandler, ast.pattern)


class EditError(Exception):
    """An edit cannot be made. The text says why and what to do, but not in which patch."""


def validate(find: str, with_: str) -> None:
    """Refuse an edit that could fit no function."""
    _parse_edit(find, with_)


def edit_text(module_text: str, line: int, edits: Sequence[Edit], using: Mapping[str, str]) -> str:
    """The module with edits made in the function whose first decorator, or `def`, is at `line`.

    `using` maps names in `find` and `with` to their mangled names in the result.
    """
    lines = io.StringIO(module_text, newline="").readlines()
    function = FunctionText(lines, line)
    return "".join([*lines[: line - 1], function.edited(edits, using), *lines[function.end :]])


class FunctionText:
    """The function at `lines[line - 1 : end]`, parsed without the rest of its module."""

    def __init__(self, lines: Sequence[str], line: int) -> None:
        self.line = line
        start = re.match(r"([ \t]*)(@|def\b|async\s+def\b)", "".join(lines[line - 1 : line]))
        if not start:
            raise EditError(f"No `def` starts at line {line}. Replace or wrap the function.")
        self._header = "if 1:\n" if start[1] else "\n"  # an indented `def` does not parse alone
        # A line that is indented no deeper than the `def` ends it, unless the line is in a string
        # or in brackets. Then the text before that line does not parse.
        outside = re.compile(rf"[ \t]{{0,{len(start[1])}}}[^\s#)]|\f\S")
        for end in range(line, len(lines) + 1):
            if end == len(lines) or outside.match(lines[end]):
                self.text, self.end = "".join(lines[line - 1 : end]), end
                try:
                    self._source = Source(self._header + self.text)
                except SyntaxError:
                    continue
                if isinstance(self._node(self._source), ast.FunctionDef | ast.AsyncFunctionDef):
                    return
                break
        raise EditError(f"Line {line} starts no function that this Python can parse. Replace it.")

    def edited(self, edits: Sequence[Edit], using: Mapping[str, str]) -> str:
        """The function's text after the edits, each made in the result of the one before.

        Call it once: it uses up the parsed function.
        """
        source = self._source
        for edit in edits:
            source = self._make(source, edit, using)
        return source.text.removeprefix(self._header)

    def _node(self, source: Source) -> Any:
        return source.body[0].body[0] if isinstance(source.body[0], ast.If) else source.body[0]

    def _make(self, source: Source, edit: Edit, using: Mapping[str, str]) -> Source:
        find, with_, count = edit
        old, new = _parse_edit(find, with_)
        _refuse_rebinding(new, using)
        expression = expression_of(old)
        pattern: list[Any] = [expression] if expression else old.body
        matches = search(self._node(source), pattern, using)
        if not matches:
            raise EditError(
                f"{_quoted(find)} is not in the body of {self._node(source).name}(). Make `find`"
                " fit the code. The nearest is:\n"
                + self._shown(source, _nearest(self._node(source), pattern))
            )
        if count not in ("all", len(matches)):
            raise EditError(
                f"{_quoted(find)} has {len(matches)} match{'es' * (len(matches) > 1)}, and `count`"
                f" is {count}. Change `count`, or `find`:\n{self._listed(source, matches)}"
            )
        taken = {node for match in matches for node in match.spelt_out[1:]}
        if any(match.nodes[0] in taken for match in matches):
            raise EditError(
                f"The matches of {_quoted(find)} overlap. Put more of the code around it into"
                f" `find`:\n{self._listed(source, matches)}"
            )
        _refuse_capture(old, new, matches)
        if not (expression and expression_of(new)):
            if expression:
                if parts := [match for match in matches if not isinstance(match.parent, ast.Expr)]:
                    raise EditError(f"{_not_an_expression(find)}\n{self._listed(source, parts)}")
                matches = search(self._node(source), old.body, using)
            if (spread := unfolded(source, matches, new)) is not source:
                source, matches = spread, search(self._node(spread), old.body, using)
        result = replaced(source, matches, new, using)
        if result is None:
            raise EditError(
                f"{_quoted(with_)} cannot stand where {_quoted(find)} does: Python would not read"
                " it there. Put the whole statement into `find` and `with`:\n"
                + self._listed(source, matches)
            )
        return result

    def _listed(self, source: Source, matches: list[Match]) -> str:
        in_order = sorted(matches, key=lambda match: match.nodes[0].lineno)
        return "\n".join(dict.fromkeys(self._shown(source, match.nodes) for match in in_order))

    def _shown(self, source: Source, nodes: list[Any]) -> str:
        """The first lines that these nodes are written on, with their numbers in the module."""
        first = first_line(nodes[0])
        lines = source.lines[first - 1 : nodes[-1].end_lineno][:8]
        text = textwrap.dedent("\n".join(line.decode().rstrip() for line in lines))
        numbered = enumerate(text.split("\n"), first + self.line - 2)
        return "\n".join(f"{number:>6} | {line}" for number, line in numbered)


@lru_cache(maxsize=256)  # an edit is validated, then made
def _parse_edit(find: str, with_: str) -> tuple[Source, Source]:
    old, new = _parse("find", find), _parse("with", with_)
    expression = expression_of(old)
    if not old.body or is_hole(expression):
        raise EditError(f"`find` is {find!r}, which names no code. Write the code to change.")
    if unknown := sorted(_holes(new) - _holes(old)):
        raise EditError(f"`with` uses {', '.join(unknown)}, which `find` lacks. Name it in `find`.")
    if expression and not expression_of(new) and not isinstance(expression, _MAY_STAND_ALONE):
        raise EditError(_not_an_expression(find))
    return old, new


def _parse(key: str, text: str) -> Source:
    try:
        source = snippet(text)
    except (SyntaxError, ValueError) as error:
        raise EditError(
            f"`{key}` does not parse ({getattr(error, 'msg', error)}): {_quoted(text)}."
            " Write an expression, or whole statements."
        ) from None
    for node in source.nodes:
        for name in _identifiers(node):
            if DOLLAR in name and not (
                is_hole(node) and name.count(DOLLAR) == 1 and name != DOLLAR
            ):
                raise EditError(
                    f"`{key}` cannot have {name.replace(DOLLAR, '$')} there: {_quoted(text)}."
                    " `$X` stands for one whole expression. Write anything else out."
                )
    return source


def _identifiers(node: ast.AST) -> list[str]:
    """The names that a node holds itself: of a variable, an attribute, a parameter and so on."""
    values = [] if isinstance(node, ast.Constant) else [value for _, value in ast.iter_fields(node)]
    items = (item for value in values for item in (value if isinstance(value, list) else [value]))
    return [item for item in items if isinstance(item, str)]


def _holes(source: Source) -> set[str]:
    names = (node.id for node in source.nodes if isinstance(node, ast.Name))
    return {name.replace(DOLLAR, "$") for name in names if name.startswith(DOLLAR)}


def _refuse_rebinding(new: Source, using: Mapping[str, str]) -> None:
    for node in new.nodes:
        is_read = isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)
        if not is_read and isinstance(node, _BINDERS) and not isinstance(node, ast.ImportFrom):
            for name in using.keys() & _identifiers(node):
                raise EditError(f"`with` binds {name!r}, which `using` gives. Rename one of them.")


def _refuse_capture(old: Source, new: Source, matches: list[Match]) -> None:
    """A comprehension or a function in `with` must not take over a variable of what `$X` holds."""
    shadowed_before = _variables_around_holes(old)
    for hole, variables in _variables_around_holes(new).items():
        brought_in = variables - shadowed_before[hole]
        for match in matches:
            for node, local, _ in walk(Position(match.holes[hole])):
                if isinstance(node, ast.Name) and node.id in brought_in - local:
                    raise EditError(
                        f"`with` has a variable {node.id!r} of its own around "
                        f"{hole.replace(DOLLAR, '$')}, which stands for code that uses the "
                        f"function's {node.id!r}. Give the one in `with` another name."
                    )


def _variables_around_holes(source: Source) -> dict[str, frozenset[str]]:
    """For each hole, the variables of the comprehensions and functions that it stands in."""
    around: dict[ast.Name, frozenset[str]] = {}
    for statement in source.body:
        for node, local, _ in walk(Position(statement)):
            if isinstance(node, ast.Name) and is_hole(node):
                # A comprehension's first iterable is met twice, and is outside its variables.
                around[node] = around.get(node, local) & local
    found: dict[str, frozenset[str]] = {}
    for node, variables in around.items():
        found[node.id] = found.get(node.id, variables) | variables
    return found


def _nearest(function: Any, pattern: list[Any]) -> list[Any]:
    """The expression, or the run of statements, that reads most like the pattern."""
    from difflib import get_close_matches

    runs = [function.body[:1]]
    for node in ast.walk(ast.Module(function.body, [])):
        if isinstance(pattern[0], ast.expr):
            runs += [[node]] if isinstance(node, ast.expr) else []
            continue
        for _, block in ast.iter_fields(node):
            if isinstance(block, list) and block and isinstance(block[0], ast.stmt):
                runs += [block[at : at + len(pattern)] for at in range(len(block))]
    by_text = {_plain(run): run for run in reversed(runs)}
    return list(by_text[get_close_matches(_plain(pattern), by_text, n=1, cutoff=0)[0]])


def _plain(nodes: list[Any]) -> str:
    """Code without its layout, cut short to keep comparisons quick."""
    try:
        return "\n".join(map(ast.unparse, nodes)).replace(DOLLAR, "$")[:199]
    except ValueError:  # before Python 3.12, some f-strings cannot be written back
        return ""


def _not_an_expression(find: str) -> str:
    return (
        f"`with` is not one expression, so it cannot stand where {_quoted(find)} is part of a"
        " statement. Put the whole statement into `find`, or an expression into `with`."
    )


def _quoted(code: str) -> str:
    return repr(code.strip())
