"""Packages that put Transformers' `_LazyModule` in their own place, as Diffusers and TRL do too."""

import ast
import os
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from registry._source.reader.things import Module
from registry._source.syntax.flow import last_name

_REPLACED = re.compile(r"sys\.modules\[__name__\] = _LazyModule\(")
# `define_import_structure` reads text too, and takes these two as a file's exports.
_ALL = re.compile(rb"\n__all__[^=\n]*=([^\]]*)")
_REQUIRES = re.compile(rb"\n@requires\b(?s:.*?)\n(?:class|def) (\w+)")


def is_lazy(module: Module) -> bool:
    return bool(module.location.folders and _REPLACED.search(module.text))


class LazyPackage:
    """Which submodule the package takes each name from."""

    def __init__(self, module: Module) -> None:
        self.dummies: list[str] = []  # it has all of their names while some backend is absent
        self._module = module
        self._listed: dict[str, list[str]] = {}
        self._scanned_folder: str | None = None
        self._renamed: dict[str, str] = {}
        self._computed = False
        self._words: set[str] = set()
        for node in ast.walk(module.node):
            self._read(node)

    def may_have_unlisted(self, name: str) -> bool:
        """Whether its table is computed, or its other code spells the name out."""
        has_table = bool(self._listed) or self._scanned_folder is not None
        return self._computed or not has_table or name in self._words

    def names(self) -> set[str]:
        return {*self._listed, *self._scanned}

    def homes(self, name: str) -> list[str]:
        found = self._listed.get(name) or self._scanned.get(name, [])
        return [f"{self._module.name}.{home}" for home in found]

    def renamed(self, name: str) -> str | None:
        """Today's name of a submodule that Transformers 5 still serves under its old one."""
        top = self._module
        while top.parent:
            top = top.parent
        if "sys.meta_path" not in top.text:
            return None
        if name.startswith("image_processing_") and top is not self._module:
            return name.removesuffix("_fast")
        return self._renamed.get(name)

    def _read(self, node: ast.AST) -> None:
        match node:
            case ast.Constant(str() as word) | ast.alias(word, None) | ast.alias(_, str() as word):
                self._words.add(word.rpartition(".")[2])
            case ast.Call(
                ast.Name("define_import_structure"), [ast.BinOp(right=ast.Constant(sub))]
            ):
                self._scanned_folder = str(sub)
            case ast.Call(ast.Name("define_import_structure")):
                self._scanned_folder = ""
            case ast.Assign([table], ast.Dict() as entries) | ast.AnnAssign(
                table, _, ast.Dict() as entries
            ):
                for key, value in zip(entries.keys, entries.values, strict=True):
                    if _is_table(table):
                        self._enter(key, value)
                    elif isinstance(key, ast.Constant) and isinstance(value, ast.Constant):
                        self._renamed[str(key.value)] = str(value.value)
            case (
                ast.Assign([ast.Subscript(table, key)], value)
                | ast.AugAssign(ast.Subscript(table, key), _, value)
                | ast.Call(ast.Attribute(ast.Subscript(table, key), "extend" | "append"), [value])
            ) if _is_table(table):
                self._enter(key, value)
            case ast.Call(ast.Attribute(table, "update")) if _is_table(table):
                self._computed = True

    def _enter(self, key: ast.expr | None, value: ast.expr) -> None:
        if not isinstance(key, ast.Constant):
            self._computed = True
        elif "dummy_" in str(key.value):
            self.dummies.append(f"{self._module.name}.{key.value!s}")
        else:
            for item in getattr(value, "elts", [value]):
                if isinstance(item, ast.Constant):
                    self._listed.setdefault(str(item.value), []).append(str(key.value))
                else:
                    self._computed = True

    @cached_property
    def _scanned(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        if self._scanned_folder is not None:
            root = Path(self._module.location.folders[0])
            for file in sorted((root / self._scanned_folder).rglob("*.py")):
                home = ".".join(file.relative_to(root).with_suffix("").parts)
                for name in _exports(file):
                    found.setdefault(name.decode(), []).append(home)
        return found


def _is_table(node: ast.expr) -> bool:
    return last_name(node) == "_import_structure"


def _exports(file: Path) -> Iterator[bytes]:
    if not file.name.startswith(("__init__.", "convert_", "modular_")) and os.access(file, os.R_OK):
        text = b"\n" + file.read_bytes()
        listed = re.findall(rb"""["'](\w+)["']""", b"".join(_ALL.findall(text)))
        yield from dict.fromkeys([*listed, *_REQUIRES.findall(text)])
