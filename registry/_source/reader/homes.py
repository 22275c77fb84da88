"""Where a name that is gone has probably moved to."""

import os
import re
from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path

from registry._source.reader.reader import Reader, is_absent
from registry._source.reader.things import Absent, Class, Function, Module

_DEFINITION = re.compile(rb"\n(?:[ \t]*(?:async def|def|class) (\w+)|(\w+) ?[:=])")
_COMMON = 40  # a name that more modules define, as they do `forward`, points to none of them


class Homes:
    """Searches the text of a package, and parses only the files that mention the name."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._indexes: dict[Module, dict[str, list[str]]] = {}

    def hint(self, path: str, absent: Absent) -> str:
        """A sentence, with a leading space, on where to look instead; or nothing."""
        if absent.owner is None:
            return ""
        if homes := self._homes(path.partition("[")[0], absent):
            return f" It may have moved to {' or '.join(homes)}."
        owners = [absent.owner]
        if isinstance(absent.owner, Class):
            owners += [
                base for base in self._reader.hierarchy.order(absent.owner) if type(base) is Class
            ]
        names = {name for owner in owners for name in owner.flow.names()}
        names.update(submodules(absent.owner))
        if isinstance(absent.owner, Module) and (lazy := self._reader.lazy(absent.owner)):
            names.update(lazy.names())
        near = get_close_matches(absent.name, sorted(names - {absent.name}), n=2, cutoff=0.75)
        return f" Did you mean {' or '.join(map(repr, near))}?" if near else ""

    def _homes(self, path: str, absent: Absent) -> list[str]:
        assert absent.owner is not None
        package = absent.owner.module
        while package.parent:
            package = package.parent
        names = path.split(".")
        lost = names[names.index(absent.name) :] if absent.name in names else [absent.name]
        # The longest tail first: `Class.method` in another module is surer than any `method`.
        for start in range(len(lost)):
            tail = lost[start:]
            if start and tail[0].startswith("__"):
                break
            modules = self._index(package).get(tail[0], [])
            if len(modules) > _COMMON:
                continue
            homes = [
                home
                for module in modules
                for home in self._places(module, tail, members=start == 0 and len(tail) == 1)
                if home != path
            ]
            if homes:
                homes.sort(key=lambda home: (-len(set(home.split(".")) & set(names)), home))
                return homes[:3]
        return []

    def _places(self, module_name: str, tail: list[str], *, members: bool) -> Iterator[str]:
        module = self._reader.module(module_name)
        if module is None:
            return
        home = ".".join([module_name, *tail])
        found = self._reader.resolve(home)
        if not is_absent(found) and (module.flow.binds(tail[0]) or module.location.folders):
            yield home
        elif members and not tail[0].startswith("__"):
            for name in sorted(module.flow.names()):
                assignment = module.flow.reaching(name)[0]
                if not assignment or assignment.value is not None:
                    continue
                for cls in self._reader.lookup(module, name):
                    if isinstance(cls, Class) and any(
                        isinstance(member, Function) for member in self._reader.lookup(cls, tail[0])
                    ):
                        yield f"{cls.name}.{tail[0]}"

    def _index(self, package: Module) -> dict[str, list[str]]:
        """For each name, the modules that seem to define it or have it as a submodule."""
        if package not in self._indexes:
            index = self._indexes[package] = {}
            for name, file in _files(package):
                found = _DEFINITION.findall(b"\n" + file.read_bytes())
                for defined in {(first or second).decode() for first, second in found}:
                    index.setdefault(defined, []).append(name)
                parent, _, leaf = name.rpartition(".")
                if parent:
                    index.setdefault(leaf, []).append(parent)
        return self._indexes[package]


def _files(package: Module) -> Iterator[tuple[str, Path]]:
    for folder in package.location.folders:
        for file in sorted(Path(folder).rglob("*.py")):
            if file.is_file() and os.access(file, os.R_OK):
                names = file.relative_to(folder).with_suffix("").parts
                yield ".".join([package.name, *names]).removesuffix(".__init__"), file


def submodules(owner: Module | Class) -> list[str]:
    folders = owner.location.folders if isinstance(owner, Module) else ()
    return [path.name.partition(".")[0] for folder in folders for path in Path(folder).glob("*")]
