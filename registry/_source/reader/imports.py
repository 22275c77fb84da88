"""The import statements of a module that are certain to fail, going by source alone."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from registry._modules import prefixes
from registry._source.reader.definition import define
from registry._source.reader.reader import Reader, absolute_module
from registry._source.reader.things import Absent, Module
from registry._source.syntax.flow import STAR


class Import(NamedTuple):
    """One name that a module imports as it runs."""

    path: str  # `a.b.c`, for `import a.b.c` and for `from a.b import c`
    line: int
    absence: Absent | None  # if it is certainly not there


class Imports:
    """Only statements at the top level count. One under `if` or `try` may be meant to fail."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._read: dict[Module, list[Import]] = {}

    def of(self, module: Module) -> list[Import]:
        if module not in self._read:
            self._read[module] = list(self._statements(module))
        return self._read[module]

    def modules_on(self, path: str) -> list[Module]:
        """Those that run when this name is imported: its packages, and itself if it is one."""
        modules = map(self._reader.module, prefixes(path.split(".")))
        return [module for module in modules if module]

    def _statements(self, module: Module) -> Iterator[Import]:
        for statement in module.node.body:
            if isinstance(statement, ast.Import):
                for alias in statement.names:
                    yield self._look_up(alias.name, statement, is_module=True)
            elif isinstance(statement, ast.ImportFrom):
                source = absolute_module(module, statement)
                for alias in statement.names:
                    if alias.name == STAR:
                        yield self._look_up(source, statement, is_module=True)
                    else:
                        yield self._look_up(f"{source}.{alias.name}", statement, is_module=False)

    def _look_up(self, path: str, statement: ast.stmt, *, is_module: bool) -> Import:
        obstacle = define(self._reader, path, module=is_module).obstacle
        return Import(path, statement.lineno, obstacle if isinstance(obstacle, Absent) else None)
