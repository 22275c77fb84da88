"""A module's tree without the bodies of its functions, which are most of the cost of parsing."""

import ast
import re
from functools import cached_property
from typing import TypeVar

from registry._source.parsing import parse

_Statement = TypeVar("_Statement", bound=ast.stmt)

_STRING_OR_COMMENT = "|".join(
    [
        *(rf"{q * 3}[^{q}\\]*(?:(?:\\.|{q}(?!{q * 2}))[^{q}\\]*)*{q * 3}" for q in "\"'"),
        *(rf"{q}[^{q}\\\n]*(?:\\.[^{q}\\\n]*)*{q}" for q in "\"'"),
        r"#[^\n]*",
    ]
)
_PLAIN = r"""[^\n"'#\\]*"""
_REST_OF_LINE = rf"{_PLAIN}(?:(?:{_STRING_OR_COMMENT}|\\\n){_PLAIN})*"
# A function goes on while lines are indented further, close a bracket, or hold no code.
_FUNCTION = re.compile(
    rf"{_STRING_OR_COMMENT}|\n(?P<head>(?P<indent>[ \t]*)(?:async +)?def +\w+)(?=[ (\[])"
    rf"{_REST_OF_LINE}(?:\n(?=(?P=indent)[ \t)\]}}]|[ \t]*[#\n]){_REST_OF_LINE})*",
    re.DOTALL,
)


class Outline:
    """`body` has a stub for each function, on the same lines. `whole` fills the stubs in."""

    def __init__(self, text: str) -> None:
        self.text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        self._whole: dict[ast.stmt, ast.stmt] = {}
        self._has_stubs = True
        try:
            self.body = parse(_FUNCTION.sub(_stub, f"\n{self.text}")[1:]).body
        except SyntaxError:
            # A function with a continuation line left of its `def` is cut short, inside brackets.
            # The closing bracket then stays behind, so a wrong cut never parses.
            self.body, self._has_stubs = parse(self.text).body, False

    def whole(self, statement: _Statement) -> _Statement:
        if not self._has_stubs or not hasattr(statement, "body"):
            return statement
        if statement not in self._whole:
            opening = "if 1:\n" if statement.col_offset else ""
            above = "\n" * (statement.lineno - 1 - bool(opening))
            parsed = parse(f"{above}{opening}{self.source(statement)}\n").body[0]
            self._whole[statement] = vars(parsed)["body"][0] if opening else parsed
        return self._whole[statement]  # type: ignore[return-value]

    def source(self, statement: ast.stmt) -> str:
        """The lines of a statement, without its own decorators."""
        return "\n".join(self._lines[statement.lineno - 1 : statement.end_lineno])

    @cached_property
    def _lines(self) -> list[str]:
        return self.text.split("\n")


def _stub(found: re.Match[str]) -> str:
    if not found["head"]:
        return found[0]
    line_ends = "\n" * (found[0].count("\n") - 1)
    return f"\n{found['head']}():({line_ends})"
