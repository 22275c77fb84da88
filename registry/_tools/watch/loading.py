"""Giving imports the rewritten code, from a cache that only `watch` reads."""

import marshal
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from importlib.util import source_hash
from pathlib import Path
from types import CodeType
from typing import Any

from registry._modules import finished_namespace, inherited, package_of
from registry._tools.cache import cache_folder
from registry._tools.watch import hook, rewriting

_COMPILE = inherited(SourceFileLoader.__mro__, "source_to_code")


def is_left_out(package: str) -> bool:
    """Whether it takes `--all` to see what this package does."""
    return package == "torch" or package in sys.stdlib_module_names


class GetCode:
    """Stands in for `SourceFileLoader.get_code`.

    It works as the method is looked up. A module that it cannot compile then gets the real method,
    and so no further frame in its traceback.
    """

    def __init__(self, everything: bool, on_import: Callable[[bool], None]) -> None:
        """`on_import` is told whether the module had to be compiled."""
        self._everything = everything
        self._on_import = on_import
        self._cache = cache_folder("watch").absolute()
        # `source_hash` differs between versions of Python, too.
        self._version = source_hash(Path(rewriting.__file__).read_bytes())

    def __get__(self, loader: Any, cls: type | None = None) -> Any:
        real = inherited(SourceFileLoader.__mro__[1:], "get_code").__get__(loader, cls)
        if type(loader) is not SourceFileLoader:  # a subclass may compile in a way of its own
            return real
        if loader.source_to_code != _COMPILE.__get__(loader):  # and so may the job
            return real
        if loader.name == "torch._dynamo":
            compiler = finished_namespace("torch.compiler")
            hook.is_compiling = compiler.get("is_dynamo_compiling", hook.is_compiling)
        code = self._code_of(loader) if self._is_watched(loader.name) else None
        return real if code is None else lambda fullname: code

    def _is_watched(self, name: str) -> bool:
        if package_of(name) == "registry":
            return False
        return self._everything or name in hook.HELPERS or not is_left_out(package_of(name))

    def _code_of(self, loader: SourceFileLoader) -> CodeType | None:
        try:
            source = loader.get_data(loader.path)
        except OSError:
            return None
        stamp = self._version + source_hash(source)
        file = self._cache / source_hash(os.fsencode(f"{loader.path} {sys.flags.optimize}")).hex()
        with suppress(OSError, EOFError, ValueError, TypeError):  # it is absent or damaged
            cached = loader.get_data(str(file))
            if cached.startswith(stamp):
                code: CodeType | None = marshal.loads(cached[len(stamp) :])
                self._on_import(False)
                return code
        code = rewriting.compile_watched(source, os.fsdecode(loader.path))
        with suppress(OSError):  # without a cache, each run is as slow as the first
            self._cache.mkdir(mode=0o700, parents=True, exist_ok=True)
        loader.set_data(str(file), stamp + marshal.dumps(code))  # at once, as ranks do it together
        self._on_import(True)
        return code
