"""What a pattern matches, and which matches have the reference's code, going by source alone."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from registry import _patterns
from registry._errors import describe, suggest
from registry._modules import package_of, prefixes
from registry._source.likeness.digest import Likeness
from registry._source.likeness.text import ModuleText
from registry._source.reader.definition import define
from registry._source.reader.homes import submodules
from registry._source.reader.reader import Reader
from registry._source.reader.things import Absent, Class, Function, Module, Unknown, Value


@dataclass
class Family:
    """The matches of a pattern. With `like`, a plain path is a family of one."""

    matches: dict[str, str | None] = field(default_factory=dict)  # how each is unlike, if it is
    unread: dict[str, str] = field(default_factory=dict)  # why, for modules that may hold more
    reference: str | None = None  # the digest of what `like` names
    obstacle: Absent | Unknown | None = None  # why there is none

    @property
    def members(self) -> tuple[str, ...]:
        """The matches that would be patched."""
        return tuple(sorted(path for path, unlike in self.matches.items() if not unlike))


class Families:
    """Reads outlines where it can, as a pattern may span more files than are worth parsing."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._texts: dict[Module, ModuleText] = {}

    def survey(self, path: str, like: str | None, variants: Mapping[str, str] = {}) -> Family:
        """With a `like` that cannot be read, every match counts as unlike."""
        family = Family()
        reference = self.reference(like) if like else None
        if isinstance(reference, Likeness):
            family.reference = reference.digest
        else:
            family.obstacle = reference
        for match, module, qualname in self._matches(path, family.unread):
            family.matches[match] = self._difference(module, qualname, reference, variants)
        return family

    def reference(self, like: str) -> Likeness | Absent | Unknown:
        """As when a patch is bound, it must be named in the module that defines it."""
        modules = map(self._reader.module, reversed(prefixes(like.split(".")[:-1])))
        module = next(filter(None, modules), None)
        if module is None:
            return Unknown(f"there is no package {package_of(like)!r}", package_of(like))
        qualname, text = like.removeprefix(f"{module.name}."), self._text(module)
        if not (module.location.is_source or module.location.is_namespace):
            return Absent(None, qualname, f"{module.name} has no Python source")
        with suppress(SyntaxError):
            if likeness := text.likeness(qualname):
                return likeness
        found = define(self._reader, like)
        if isinstance(found.obstacle, Unknown) and (module.unreadable or not module.text):
            return found.obstacle
        if found.defined not in (None, like):
            advice = f" Name it where it is defined: {found.defined}."
        else:
            advice = suggest(qualname, set(text.definitions()) - {qualname})
        cause = f"{module.name} defines no function or class {qualname!r}.{advice}"
        return Absent(None, qualname, cause.removesuffix("."))

    def _matches(self, path: str, unread: dict[str, str]) -> Iterator[tuple[str, Module, str]]:
        """The full path of each match, with the module and the name under which it is written."""
        if not _patterns.is_pattern(path):
            match define(self._reader, path).known:
                case [Class() | Function() | Value() as thing, *_]:
                    home = thing.scope.module
                    yield path, home, thing.name.removeprefix(f"{home.name}.")
            return
        for name in sorted(_patterns.modules_for(path, self._submodules)):
            module = self._reader.module(name)
            if module is None:
                continue
            if not module.text and module.unreadable:
                unread[name] = module.unreadable.cause
            for parts in sorted(map(tuple, _patterns.inside(path, name))):
                if _patterns.may_occur_in(module.text, parts):
                    try:
                        for qualname in self._text(module).matching(parts):
                            yield f"{name}.{qualname}", module, qualname
                    except SyntaxError as error:
                        unread[name] = f"this Python cannot parse {name}: {describe(error)}"

    def _difference(
        self,
        module: Module,
        qualname: str,
        reference: Likeness | Absent | Unknown | None,
        variants: Mapping[str, str],
    ) -> str | None:
        if not isinstance(reference, Likeness):
            return "there is no reference" if reference else None
        try:
            own = self._text(module).likeness(qualname)
        except SyntaxError as error:
            return f"this Python cannot parse it: {describe(error)}"
        if own and own.variant(variants):
            return None
        return own.difference(reference) if own else "it has no source to compare"

    def _submodules(self, name: str) -> list[str]:
        module = self._reader.module(name)
        names = set(submodules(module) if module else ()) - {"__init__", "__pycache__"}
        return sorted(filter(None, names))

    def _text(self, module: Module) -> ModuleText:
        if module not in self._texts:
            package = module.name if module.location.folders else module.name.rpartition(".")[0]
            self._texts[module] = ModuleText(module.text, package)
        return self._texts[module]
