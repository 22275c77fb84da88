"""Whether two definitions have the same code, going by the text of their modules.

A definition is spelt out as a row of pieces: its parameters and statements, and then those of all
that it uses from its own module. Locks and manifests hold the digest of that row, so a change to
the spelling needs a new lock format.
"""

import ast
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from registry._source.likeness.namespaces import Code, Meaning, Namespace, decorators
from registry._source.likeness.uses import Use, use_of
from registry._source.syntax.fingerprint import (
    does_nothing,
    fingerprint,
    may_have_fields,
    unannotated,
)
from registry._source.syntax.flow import last_name
from registry._source.syntax.uses import Def, Position, locals_of, parameters, walk

# These only document or declare, or offer another implementation of the same result.
_HARMLESS_DECORATORS = {
    "abstractmethod",
    "final",
    "no_type_check",
    "override",
    # Those of Transformers:
    "add_start_docstrings",
    "add_start_docstrings_to_model_forward",
    "auto_docstring",
    "deprecate_kwarg",
    "replace_return_docstrings",
    "use_kernel_forward_from_hub",
    "use_kernel_func_from_hub",
    "use_kernelized_func",
}


class Piece(NamedTuple):
    digest: str
    complaint: str  # what to say if the reference has another piece here
    line: int


@dataclass(frozen=True)
class Likeness:
    pieces: tuple[Piece, ...]
    # These are not in the digest:
    decorators: tuple[Piece, ...]  # for each definition in `pieces`, those that may matter
    itself: Use
    uses: tuple[Use, ...]  # what its code looks up as it runs

    @cached_property
    def digest(self) -> str:
        """Equal for alike code, on every Python."""
        return fingerprint(piece.digest for piece in self.pieces)

    def difference(self, reference: "Likeness") -> str | None:
        """Where this one first differs, with a line of its own file."""
        mine, theirs = (*self.pieces, *self.decorators), (*reference.pieces, *reference.decorators)
        for own, other in zip(mine, theirs, strict=False):
            if own.digest != other.digest:
                return f"{own.complaint} (line {own.line})"
        return None

    def variant(self, variants: Mapping[str, str]) -> str | None:
        """What is listed under its digest. A decorator that may matter is in no digest."""
        if any(piece.digest for piece in self.decorators):
            return None
        return variants.get(self.digest)


def likeness_of(owner: Namespace | None, meaning: Meaning, name: str) -> Likeness:
    """`owner` is the class of the definition's `self`."""
    speller = _Speller(owner, meaning, name)
    pieces = speller.spell()
    decorators = tuple(_decorators_of(label, code) for label, code in speller.definitions)
    return Likeness(pieces, decorators, use_of((), meaning), tuple(speller.uses.values()))


def _decorators_of(label: str, code: Code) -> Piece:
    space, node = code
    digests = []
    for decorator in vars(node)["decorator_list"]:
        if not _is_harmless(decorator, space):
            pieces = _Speller(None, [Code(space, decorator)], "the decorator").spell()
            digests += [piece.digest for piece in pieces]
    return Piece(" ".join(digests), f"{label} has other decorators", node.lineno)


def _is_harmless(decorator: ast.expr, space: Namespace) -> bool:
    """Whether it is an imported one that is known to leave the result as it is."""
    name = decorator.func if isinstance(decorator, ast.Call) else decorator
    if last_name(name) not in _HARMLESS_DECORATORS:
        return False
    if isinstance(name, ast.Name):
        return all(isinstance(one, str) for one in space.lookup(name.id, decorator))
    return True


class _Mention(NamedTuple):
    """A name that is to be spelt out."""

    label: str
    meaning: Meaning
    line: int


class _Speller:
    """Spells out one definition. `owner` is the class of its `self`."""

    def __init__(self, owner: Namespace | None, meaning: Meaning, name: str) -> None:
        self._owner = owner
        self._root = meaning
        line = next(one.node.lineno for one in meaning if isinstance(one, Code))
        self._mentions = [_Mention(name, meaning, line)]
        self._numbers: dict[Code, int] = {}
        self._pieces: list[Piece] = []
        self.definitions: list[tuple[str, Code]] = []  # each function and class, with its label
        self.uses: dict[tuple[str, ...], Use] = {}

    def spell(self) -> tuple[Piece, ...]:
        for index, (label, meaning, line) in enumerate(self._mentions):  # which grows meanwhile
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
        self._add(["all"], "it uses less of its module than the reference", self._mentions[0].line)
        return tuple(self._pieces)

    def _add(self, words: Iterable[str], complaint: str, line: int) -> None:
        self._pieces.append(Piece(" ".join(words), complaint, line))

    def _definition(self, label: str, code: Code, *, of_owner: bool) -> None:
        space, node = code
        if isinstance(node, Def | ast.ClassDef):
            self.definitions.append((label, code))
        if isinstance(node, Def):
            self._function(label, space, node, of_owner)
        elif isinstance(node, ast.ClassDef):
            self._class(label, space, node)
        else:
            self._code(f"{label} differs", code, Position(node))

    def _function(self, label: str, space: Namespace, node: Def, of_owner: bool) -> None:
        code = Code(space, node)
        self._add([type(node).__name__], f"{label} is another kind of thing", node.lineno)
        for kind, one, default in parameters(node):
            complaint = f"the parameter {one.arg!r} of {label} differs"
            self._add(["parameter", kind, one.arg, str(default is None)], complaint, one.lineno)
            if default:
                complaint = f"the default of {one.arg!r} in {label} differs"
                self._code(complaint, code, Position(default))
        self._add(["body"], f"{label} has fewer parameters", node.lineno)
        selves = [one.arg for _, one, _ in parameters(node)] if of_owner and self._owner else []
        if space.written and "staticmethod" not in decorators(node):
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
                self._note_member(space.inside(node), statement.name)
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
                    if place.deferred and meaning:
                        self.uses.setdefault((node.id,), use_of((node.id,), meaning))
            elif self._owner and (access := _access(node)):
                name = access[1]
                member = self._member(within, place._replace(node=access[0]), name, selves)
                if member == self._root:
                    instead[node] = "its own method"
                elif member is not None:
                    self._use(f"self.{name}", self._counted(name, member, node in called), node)
                    is_on_self = isinstance(access[0], ast.Name) and access[0].id in selves
                    for one in member:
                        if isinstance(one, Code):
                            self._note_member(one.space, name, is_on_self=is_on_self)
        digest = fingerprint([start.node], annotations=False, instead=instead)
        self._add([digest], complaint, vars(start.node)["lineno"])

    def _note_member(self, cls: Namespace, name: str, *, is_on_self: bool = False) -> None:
        path = (*cls.path(), name)
        # An heir's override is not what `self` finds in an instance of the owner.
        is_on_self = is_on_self and self._owner is not None and cls in self._owner.order()
        self.uses.setdefault(path, use_of(path, cls.own(name)[0], is_on_self=is_on_self))

    def _counted(self, name: str, member: Meaning, is_called: bool) -> Meaning:
        """What counts of an attribute of `self`, given what the class has under its name."""
        assert self._owner
        setters = self._owner.setters(name) if is_called else []
        if any(isinstance(one, Code) for one in member):
            return member + setters  # an instance's own attribute hides the method
        # What no class here has and no method sets can only be a method of an imported base.
        return member if is_called and not setters else []

    def _use(self, label: str, meaning: Meaning, node: ast.AST) -> None:
        if not any(use[:2] == (label, meaning) for use in self._mentions):
            self._mentions.append(_Mention(label, meaning, vars(node)["lineno"]))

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
