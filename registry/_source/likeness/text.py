"""The definitions in the text of one module."""

import ast
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from registry._patterns import fits
from registry._source.likeness.digest import Likeness, likeness_of
from registry._source.likeness.namespaces import Code, Meaning, Namespace
from registry._source.syntax.parsing import parse
from registry._source.syntax.uses import Def


class ModuleText:
    """The source of one module. Asking about text that is not Python raises `SyntaxError`.

    `package` is the module's `__package__`. Without it, relative imports are compared as they are
    written, although `from .utils import f` is another `f` in each package.
    """

    def __init__(self, text: str, package: str | None = None) -> None:
        self._text = text
        self._package = package

    @cached_property
    def _module(self) -> Namespace:
        return Namespace(parse(self._text.removeprefix("\ufeff")).body, self._package)

    def definitions(self) -> Iterable[str]:
        """The qualified names that it defines, without those that it imports or inherits."""
        return self._definitions.keys()

    @cached_property
    def _definitions(self) -> dict[str, None]:
        return dict.fromkeys(self._module.definitions())

    def writes_out(self, name: str) -> bool:
        """Whether a global comes from a `def` or a `class`, whichever branches are taken."""
        meaning = self._module.lookup(name)
        for one in meaning:
            if not (isinstance(one, Code) and isinstance(one.node, Def | ast.ClassDef)):
                return False
        return bool(meaning)

    def matching(self, parts: Sequence[str]) -> Iterator[str]:
        """The definitions that fit the end of a pattern. One that has two names counts once."""
        return self._matching(None, parts)

    def _matching(self, owner: Namespace | None, parts: Sequence[str]) -> Iterator[str]:
        space, seen = owner or self._module, []
        for name in space.names():
            if not (fits(parts[0], name) and space.defines(name)):
                continue
            meaning = self._find(owner, name)
            if not owner and (meaning in seen or self._is_foreign(meaning)):
                continue
            written = [one for one in meaning if isinstance(one, Code)]
            if any(_is_definition(one, name) for one in written):
                seen.append(meaning)
            if len(parts) == 1:
                yield name
                continue
            classes = [where.inside(n) for where, n in written if isinstance(n, ast.ClassDef)]
            members = (member for cls in classes for member in self._matching(cls, parts[1:]))
            yield from (f"{name}.{member}" for member in dict.fromkeys(members))

    def _is_foreign(self, meaning: Meaning) -> bool:
        """Whether this is only a further name for something of another package."""
        own = (self._package or "").partition(".")[0]
        return all(isinstance(one, str) and one.partition(".")[0] != own for one in meaning)

    def likeness(self, qualname: str) -> Likeness | None:
        """None unless the name is that of a function or a class that is written in this text."""
        *outer, name = qualname.split(".")
        owner = None
        for part in outer:
            meaning = self._find(owner, part)
            classes = [
                one.space.inside(one.node)
                for one in meaning
                if isinstance(one, Code) and isinstance(one.node, ast.ClassDef)
            ]
            if not classes:
                return None
            others = [
                one for one in meaning if isinstance(one, str) or isinstance(one.node, ast.expr)
            ]
            if others or len(classes) > 1:  # the name may get any of them, so all must be alike
                whole = likeness_of(None, meaning, part)
                return whole if qualname in self.definitions() else None
            owner = classes[0]
        meaning = self._find(owner, name)
        if not any(_is_definition(one, name) for one in meaning):
            return None
        return likeness_of(owner, meaning, name)

    def _find(self, owner: Namespace | None, name: str) -> Meaning:
        meaning = owner.member(name) if owner else self._module.lookup(name)
        while True:
            match meaning:
                case [Code(space, ast.Name(other) as alias)]:
                    meaning = space.lookup(other, alias)
                case _:
                    return meaning


def _is_definition(one: Code | str, name: str) -> bool:
    return isinstance(one, Code) and (
        isinstance(one.node, Def | ast.ClassDef | ast.Lambda) or one.space.declares(name)
    )
