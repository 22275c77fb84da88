"""Which files hold a module, by the rules of the import system but without running any."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import NamedTuple

from registry._bundle import CHECKOUT, PACKAGE
from registry._modules import package_of

# Not this interpreter's own suffixes: a wheel may be for another Python or platform.
COMPILED = (".so", ".pyd", ".pyc")


class Location(NamedTuple):
    """Where a module is."""

    file: str | None  # None for a namespace package or a module built into Python
    folders: tuple[str, ...] = ()  # its `__path__`

    @property
    def is_namespace(self) -> bool:
        return self.file is None and bool(self.folders)

    @property
    def is_source(self) -> bool:
        return self.file is not None and self.file.endswith(".py")


class Finder:
    """Finds modules in `first`, among the installed packages, and then in `last`.

    A name in `only_in` is looked for in the given folders alone, so that an installed release
    never fills the gaps of the one under examination.
    """

    def __init__(
        self,
        only_in: Mapping[str, Sequence[str]] | None = None,
        first: Sequence[str] = (),
        last: Sequence[str] = (),
    ) -> None:
        self._only_in = only_in or {}
        self._path = [*first, *map(os.path.abspath, sys.path), *last]
        self._listings: dict[str, frozenset[str]] = {}

    def find(self, name: str, parent: Location | None) -> Location | None:
        leaf = name.rpartition(".")[2]
        if package_of(name) in self._only_in:
            return self._scan(leaf, parent.folders if parent else self._only_in[name])
        if name in sys.builtin_module_names:
            return Location(None)
        if name == "registry.patches":
            folders = tuple(os.path.join(root, "patches") for root in (PACKAGE, CHECKOUT) if root)
            return Location(os.path.join(folders[0], "__init__.py"), folders)
        if parent and not parent.is_namespace:
            return self._scan(leaf, parent.folders)
        found = self._scan(leaf, parent.folders if parent else self._path)
        if found and not found.is_namespace:
            return found
        return _from_hooks(name, parent, found)

    def _scan(self, leaf: str, folders: Iterable[str]) -> Location | None:
        folders = list(folders)
        portions = [
            path
            for folder in folders
            if leaf in self._listing(folder) and os.path.isdir(path := os.path.join(folder, leaf))
        ]
        for folder in folders:
            package = os.path.join(folder, leaf)
            if package in portions and (file := self._file(package, "__init__")):
                shared = file.endswith(".py") and _extends_path(file)
                return Location(file, tuple(portions) if shared else (package,))
            if file := self._file(folder, leaf):
                return Location(file)
        return Location(None, tuple(portions)) if portions else None

    def _file(self, folder: str, stem: str) -> str | None:
        names = [name for name in self._listing(folder) if name.startswith(f"{stem}.")]
        extensions = sorted(name for name in names if name.endswith((".so", ".pyd")))
        for name in (*extensions, f"{stem}.py", f"{stem}.pyc"):
            if name in names:
                return os.path.join(folder, name)
        return None

    def _listing(self, folder: str) -> frozenset[str]:
        if folder not in self._listings:
            try:
                self._listings[folder] = frozenset(os.listdir(folder))
            except OSError:  # sys.path may name anything
                self._listings[folder] = frozenset()
        return self._listings[folder]


def _extends_path(file: str) -> bool:
    """Whether this is the `__init__` of a namespace package in the style of pkgutil."""
    return os.access(file, os.R_OK) and b"extend_path(" in Path(file).read_bytes()


def _from_hooks(name: str, parent: Location | None, found: Location | None) -> Location | None:
    """Editable installs are on no path: only their import hooks know where they are."""
    folders = list(found.folders) if found else []
    for hook in sys.meta_path:
        # Below the top level, PathFinder needs the parent imported; `_scan` has done its work.
        if (parent and hook is PathFinder) or not hasattr(hook, "find_spec"):
            continue
        spec: ModuleSpec | None = hook.find_spec(name, parent and list(parent.folders))
        if spec and spec.has_location:
            return Location(spec.origin, tuple(spec.submodule_search_locations or ()))
        if spec:
            folders += spec.submodule_search_locations or ()
    return Location(None, tuple(dict.fromkeys(folders))) if folders else None
