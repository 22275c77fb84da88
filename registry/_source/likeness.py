"""Whether two definitions have the same code, going by the text of their modules.

A definition is spelt out as a row of pieces: its parameters and statements, and then those of all
that it uses from its own module. Locks and manifests hold the digest of that row, so a change to
the spelling needs a new lock format.
"""

import ast
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from registry._patterns import fits
from registry._source.fingerprint import does_nothing, fingerprint, may_have_fields, unannotated
from registry._source.namespaces import Code, Meaning, Namespace, decorators
from registry._source.outline import Outline
from registry._source.uses import Def, Position, locals_of, parameters, walk


class Piece(NamedTuple):
    digest: str
    complaint: str  # what to say if the reference has another piece here
    line: int


@dataclass(frozen=True)
class Likeness:
    pieces: tuple[Piece, ...]

    @cached_property
    def digest(self) -> str:
        """Equal for alike code, on every Python."""
        return fingerprint(piece.digest for piece in self.pieces)

    def difference(self, reference: "Likeness") -> str | None:
        """Where this one first differs, with a line of its own file."""
        for own, other in zip(self.pieces, reference.pieces, strict=False):
            if own.digest != other.digest:
                return f"{own.complaint} (line {own.line})"
        return None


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
        return Namespace(Outline(self._text), self._package)

    def definitions(self) -> Iterable[str]:
        """The qualified names that it defines, without those that it imports or inherits."""
        return dict.fromkeys(self._module.definitions()).keys()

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
                whole = _Speller(None, meaning, part).spell()
                return whole if qualname in self.definitions() else None
            owner = classes[0]
        meaning = self._find(owner, name)
        if not any(_is_definition(one, name) for one in meaning):
            return None
        return _Speller(owner, meaning, name).spell()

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


class _Use(NamedTuple):
    label: str
    meaning: Meaning
    line: int


class _Speller:
    """Spells out one definition. `owner` is the class of its `self`."""

    def __init__(self, owner: Namespace | None, meaning: Meaning, name: str) -> None:
        self._owner = owner
        self._root = meaning
        line = next(one.node.lineno for one in meaning if isinstance(one, Code))
        self._uses = [_Use(name, meaning, line)]
        self._numbers: dict[Code, int] = {}
        self._pieces: list[Piece] = []

    def spell(self) -> Likeness:
        for index, (label, meaning, line) in enumerate(self._uses):  # which grows meanwhile
            unlike = f"{label} is not defined as in the reference"
            self._add(["use", label if index else ""], unlike, line)
            for one in meaning:
                if isinstance(one, str):
                    self._add(["import", one], f"{label} comes from {one}", line)
                elif one in self._numbers:
                    self._add(["again", str(self._numbers[one])], f"{label} differs", line)
                else:
                    self._numbers[one] = len(self._numbers)
                    self._definition(label, one, of_owner=True)
            self._add(["end"], unlike, line)
        self._add(["all"], "it uses less of its module than the reference", self._uses[0].line)
        return Likeness(tuple(self._pieces))

    def _add(self, words: Iterable[str], complaint: str, line: int) -> None:
        self._pieces.append(Piece(" ".join(words), complaint, line))

    def _definition(self, label: str, code: Code, *, of_owner: bool) -> None:
        space, node = code
        if isinstance(node, Def):
            self._function(label, space, node, of_owner)
        elif isinstance(node, ast.ClassDef):
            self._class(label, space, node)
        else:
            whole = space.outline.whole(node) if isinstance(node, ast.stmt) else node
            self._code(f"{label} differs", code, Position(whole))

    def _function(self, label: str, space: Namespace, stub: Def, of_owner: bool) -> None:
        code, node = Code(space, stub), space.outline.whole(stub)
        self._add([type(node).__name__], f"{label} is another kind of thing", node.lineno)
        for kind, one, default in parameters(node):
            complaint = f"the parameter {one.arg!r} of {label} differs"
            self._add(["parameter", kind, one.arg, str(default is None)], complaint, one.lineno)
            if default:
                complaint = f"the default of {one.arg!r} in {label} differs"
                self._code(complaint, code, Position(default))
        self._add(["body"], f"{label} has fewer parameters", node.lineno)
        selves = [one.arg for _, one, _ in parameters(node)] if of_owner and self._owner else []
        if space.written and "staticmethod" not in decorators(stub):
            del selves[1:]  # any other function may be handed `self` in any place
        local = locals_of(node)
        for statement in node.body:
            if not does_nothing(unannotated(statement)):
                self._code(f"{label} differs", code, Position(statement, local, True), selves)
        self._add(["return"], f"{label} ends sooner", node.end_lineno or node.lineno)

    def _class(self, label: str, space: Namespace, node: ast.ClassDef) -> None:
        self._add(["class"], f"{label} is another kind of thing", node.lineno)
        for base in (*node.bases, *node.keywords):
            self._code(f"the bases of {label} differ", Code(space, node), Position(base))
        self._add(["body"], f"the bases of {label} differ", node.lineno)
        for statement in node.body:
            member, complaint = label, f"the members of {label} differ"
            if isinstance(statement, Def | ast.ClassDef):
                member = f"{label}.{statement.name}"
                self._add(["member", statement.name], complaint, statement.lineno)
            elif isinstance(statement, ast.AnnAssign) and not statement.value:
                if may_have_fields(node):
                    self._add(["field", ast.unparse(statement.target)], complaint, statement.lineno)
                continue
            if not does_nothing(statement):
                self._definition(member, Code(space.inside(node), statement), of_owner=False)
        self._add(["return"], f"{label} has fewer members", node.lineno)

    def _code(
        self, complaint: str, within: Code, start: Position, selves: Iterable[str] = ()
    ) -> None:
        """Adds one statement or expression, and notes what it uses."""
        instead: dict[ast.AST, str] = {}
        called = set()
        for place in walk(start):
            node = place.node
            if isinstance(node, ast.Call):
                called.add(node.func)
            if isinstance(node, ast.ImportFrom):
                names = (f"{alias.name} as {alias.asname}" for alias in node.names)
                instead[node] = f"from {within.space.absolute(node)} import {', '.join(names)}"
            elif isinstance(node, ast.Name) and node.id not in place.local:
                meaning = _lookup(within, place, node.id)
                if meaning == self._root:
                    instead[node] = "itself"
                elif self._is_owner(meaning):
                    instead[node] = "its class"
                else:
                    self._use(node.id, meaning, node)
            elif self._owner and (access := _access(node)):
                name = access[1]
                member = self._member(within, place._replace(node=access[0]), name, selves)
                if member == self._root:
                    instead[node] = "its own method"
                elif member is not None:
                    self._use(f"self.{name}", self._counted(name, member, node in called), node)
        digest = fingerprint([start.node], annotations=False, instead=instead)
        self._add([digest], complaint, vars(start.node)["lineno"])

    def _counted(self, name: str, member: Meaning, is_called: bool) -> Meaning:
        """What counts of an attribute of `self`, given what the class has under its name."""
        assert self._owner
        setters = self._owner.setters(name) if is_called else []
        if any(isinstance(one, Code) for one in member):
            return member + setters  # an instance's own attribute hides the method
        # What no class here has and no method sets can only be a method of an imported base.
        return member if is_called and not setters else []

    def _use(self, label: str, meaning: Meaning, node: ast.AST) -> None:
        if not any(use[:2] == (label, meaning) for use in self._uses):
            self._uses.append(_Use(label, meaning, vars(node)["lineno"]))

    def _is_owner(self, meaning: Meaning) -> bool:
        return self._owner is not None and meaning[:1] == [self._owner.written]

    def _member(
        self, within: Code, holder: Position, name: str, selves: Iterable[str]
    ) -> Meaning | None:
        """What an attribute means, or None unless it is of `self` or one of its classes."""
        assert self._owner
        owner, space = self._owner, within.space
        if space.written and name.startswith("__") and not name.endswith("__"):
            owner = space  # a private name is mangled with the class that it is written in
        match holder.node:
            case ast.Call(ast.Name("super")):
                return owner.member(name, after=space) if selves else None
            case ast.Call(ast.Name("type"), [inner]) | ast.Attribute(inner, "__class__"):
                return self._member(within, holder._replace(node=inner), name, selves)
            case ast.Name(variable) if variable in selves:
                meaning = owner.member(name)
                if any(isinstance(one, Code) for one in meaning):
                    return meaning if meaning == self._root else meaning + owner.overrides(name)
                return meaning if space.written else None
            case ast.Name(variable) if variable not in holder.local:
                meaning = _lookup(within, holder, variable)
                for base in self._owner.order():
                    if isinstance(base, Namespace) and base.written in meaning:
                        return base.member(name)
        return None


def _lookup(within: Code, place: Position, name: str) -> Meaning:
    if place.deferred:
        return within.space.module.lookup(name)
    return within.space.lookup(name, within.node)


def _access(node: ast.AST) -> tuple[ast.expr, str] | None:
    """The holder and the name of an attribute."""
    match node:
        case ast.Attribute(holder, name):
            return holder, name
        case ast.Call(ast.Name("getattr"), [holder, ast.Constant(str() as name), *_]):
            return holder, name
    return None
