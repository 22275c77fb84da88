"""Follows a dotted name through imports, aliases and assignments to what defines it."""

import ast
import builtins
from collections.abc import Iterable, Sequence
from dataclasses import replace

from registry._model import split_path
from registry._source.reader import classes, tables
from registry._source.reader.computed import computed_names
from registry._source.reader.finder import Finder
from registry._source.reader.lazy import LazyPackage, is_lazy
from registry._source.reader.things import (
    Absent,
    Builtin,
    Class,
    Function,
    Module,
    Scope,
    Thing,
    Unknown,
    Value,
    is_none,
)
from registry._source.syntax.flow import STAR, Assignment, State, last_name
from registry._source.syntax.uses import same_scope

_KINDS = {
    "staticmethod": "staticmethod",
    "classmethod": "classmethod",
    "property": "property",
    "cached_property": "property",
}


class Reader:
    """Answers from the source that a finder shows it. Each file is parsed at most once."""

    def __init__(self, finder: Finder) -> None:
        self._finder = finder
        self._modules: dict[str, Module | None] = {}
        self._classes: dict[ast.ClassDef, Class] = {}
        self._lazy: dict[Module, LazyPackage | None] = {}
        self._following: set[tuple[Scope, str, ast.AST | None]] = set()
        self.hierarchy = classes.Hierarchy(self)

    def resolve(self, path: str, *, module: bool = False) -> list[Thing]:
        """What a target path stands for. With `module`, a submodule beats a name that hides it."""
        names, key = split_path(path)
        found = self._walk(names, module)
        if key is not None:
            found = _unique(item for table in found for item in tables.item(self, table, key))
        return found

    def module(self, name: str) -> Module | None:
        if name not in self._modules:
            outer = name.rpartition(".")[0]
            parent = self.module(outer) if outer else None
            location = None
            if parent or not outer:
                location = self._finder.find(name, parent.location if parent else None)
            self._modules[name] = Module(name, location, parent) if location else None
        return self._modules[name]

    def _walk(self, names: Sequence[str], module: bool) -> list[Thing]:
        top = self.module(names[0])
        if top is None:
            return [Unknown(f"{names[0]} is not installed", uninstalled=names[0])]
        return self._descend(top, names[1:], module)

    def _descend(self, owner: Thing, names: Sequence[str], module: bool) -> list[Thing]:
        if not names:
            return [owner]
        name, rest = names[0], names[1:]
        submodule = isinstance(owner, Module) and self.module(f"{owner.name}.{name}")
        inside = self._descend(submodule, rest, module) if submodule and (rest or module) else []
        if inside and not is_absent(inside):
            return inside
        members = self.member(owner, name)
        if inside:  # a class that hides the submodule of its name may still have the rest
            members = [member for member in members if isinstance(member, Class)]
        found = _unique(thing for each in members for thing in self._descend(each, rest, module))
        return inside if inside and is_absent(found) else found

    def member(self, owner: Thing, name: str) -> list[Thing]:
        """What `owner.name` gives."""
        if isinstance(owner, Absent | Unknown):
            return [owner]
        if isinstance(owner, Module):
            return self._module_member(owner, name)
        if isinstance(owner, Class):
            return self.hierarchy.member(owner, name)
        if is_none(owner):
            return [Absent(None, name, f"{owner.name} is None")]
        return [Unknown(f"the attributes of {owner.name} exist only at run time")]

    def _module_member(self, module: Module, name: str) -> list[Thing]:
        found = [module.unreadable] if module.unreadable else self.lookup(module, name)
        if not all(isinstance(thing, Absent | Unknown) for thing in found):
            return list(found)
        if submodule := self.module(f"{module.name}.{name}"):
            return [submodule]
        if not is_absent(found):
            return list(found)
        if _is_shared(module):
            missing = f"{module.name}.{name}"
            return [Unknown(f"{missing} is not installed", uninstalled=missing)]
        lazy = self.lazy(module)
        if lazy and (served := self._lazy_member(module, lazy, name)):
            return served
        if lazy and not lazy.may_have_unlisted(name):
            return list(found)
        has_hook = {name, None} & tables.served(self, module)
        if how := "it has a __getattr__" if has_hook else computed_names(module):
            # Lazy modules spell out for type checkers what they will hand out.
            declared = self.lookup(module, name, typing=True)
            if is_absent(declared):
                return [Unknown(f"{module.name} may compute {name!r} at run time: {how}")]
            return declared
        return list(found)

    def lazy(self, module: Module) -> LazyPackage | None:
        if module not in self._lazy:
            self._lazy[module] = LazyPackage(module) if is_lazy(module) else None
        return self._lazy[module]

    def _lazy_member(self, module: Module, lazy: LazyPackage, name: str) -> list[Thing]:
        """What a `_LazyModule` hands out. It is empty for a name that it has never heard of."""
        homes = [home for home in map(self.module, lazy.homes(name)) if home]
        found = _unique(thing for home in homes for thing in self.member(home, name))
        if not is_absent(found):
            return [thing for thing in found if not isinstance(thing, Absent)]
        if (renamed := lazy.renamed(name)) and (new := self.module(f"{module.name}.{renamed}")):
            return [new]
        # Transformers 5 merged its fast classes into the plain ones, and serves the old names.
        kind = next((kind for kind in ("Tokenizer", "ImageProcessor") if kind in name), None)
        maker = self.lookup(module, "_LazyModule")[0]
        if isinstance(maker, Class) and f'name.endswith("{kind}Fast")' in maker.module.text:
            plain = name.removesuffix("Fast")
            if plain != name and lazy.homes(plain):
                return self.member(module, plain)
            converters = self.module(f"{module.top}.convert_slow_tokenizer")
            if converters and f'"{plain}":' in converters.text:
                return [Unknown(f"{module.name} picks a tokenizer for {name!r} at run time")]
        for dummy in map(self.module, lazy.dummies):
            if dummy and dummy.flow.binds(name):
                return [Unknown(f"{module.name} has {name!r} only where a backend is absent")]
        return found

    def lookup(
        self, scope: Scope, key: str, at: ast.AST | None = None, *, typing: bool = False
    ) -> list[Thing]:
        """What one scope itself binds to a key, by the statement `at` or by its end."""
        question = scope, key, at
        if question in self._following:  # `from . import x` in a package asks for its own `x`
            return [_absent(scope, key)]
        self._following.add(question)
        try:
            found = self._state(scope, key, scope.flow.reaching(key, at, typing=typing), typing)
        finally:
            self._following.remove(question)
        if isinstance(scope, Module) and scope.rebinds(key):
            found.append(Unknown(f"a function sets {scope.name}.{key} at run time, with 'global'"))
        elif at is None and scope.flow.may_overwrite(key):
            found.append(Unknown(f"{scope.name} may overwrite {key!r} through its globals"))
        return found

    def _state(self, scope: Scope, key: str, state: State, typing: bool) -> list[Thing]:
        found: list[Thing] = []
        seen: set[int] = set()
        pending = list(reversed(state))
        while pending:  # not recursive: a package can have hundreds of star imports in a row
            assignment = pending.pop()
            if assignment is None:
                found.append(_absent(scope, key))
            elif id(assignment) not in seen:
                seen.add(id(assignment))
                things = self._assigned(scope, key, assignment, typing)
                if assignment.earlier and any(isinstance(one, Absent | Unknown) for one in things):
                    things = [thing for thing in things if not isinstance(thing, Absent)]
                    pending += reversed(assignment.earlier)
                found += things
        return _unique(found)

    def _assigned(
        self, scope: Scope, key: str, assignment: Assignment, typing: bool
    ) -> list[Thing]:
        statement, value = assignment.statement, assignment.value
        if isinstance(statement, ast.ClassDef):
            if statement not in self._classes:
                self._classes[statement] = Class(scope, statement)
            return [self._classes[statement]]
        if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef):
            return self._function(scope, statement)
        if isinstance(value, ast.expr):
            return self.evaluate(scope, value, key)
        if value is None:
            return [Unknown(f"{scope.name}.{key} is computed at run time")]
        if not isinstance(statement, ast.ImportFrom):
            return self._walk(value.name.split(".")[: None if value.asname else 1], module=True)
        sources = self._walk(absolute_module(scope.module, statement).split("."), module=True)
        if value.name != STAR:
            return [thing for source in sources for thing in self.member(source, value.name)]
        return [thing for source in sources for thing in self._exported(source, key, typing)]

    def _exported(self, source: Thing, name: str, typing: bool) -> list[Thing]:
        """What `from source import *` binds to a name."""
        if not isinstance(source, Module):
            return [source]
        if typing and source.location.is_source:
            mentioned = name in source.text or "import *" in source.text
            return self.lookup(source, name, typing=True) if mentioned else [_absent(source, name)]
        if source.unreadable:
            return [Unknown(f"a star import may bind {name!r}: {source.unreadable.cause}")]
        declared = self.lookup(source, "__all__") if "__all__" in source.text else []
        if is_absent(declared):
            return [_absent(source, name)] if name[0] == "_" else self._public(source, name)
        listed = tables.strings(self, declared)
        if name in listed:
            return self.member(source, name)
        if None not in listed or is_absent(self.member(source, name)):
            return [_absent(source, name)]
        return [Unknown(f"{source.name} computes its __all__, which may or may not list {name!r}")]

    def _public(self, source: Module, name: str) -> list[Thing]:
        found = self.member(source, name)
        # A star import passes over a submodule that nothing has imported.
        if found == [self.module(f"{source.name}.{name}")] and name not in source.text:
            return [_absent(source, name)]
        return found

    def _function(self, scope: Scope, node: ast.FunctionDef | ast.AsyncFunctionDef) -> list[Thing]:
        function = Function(f"{scope.name}.{node.name}", scope, node, ())
        for decorator in reversed(node.decorator_list):
            match decorator:
                case ast.Attribute(ast.Name() as owner, "setter" | "deleter"):
                    return [
                        replace(getter, extras=(*getter.extras, node))
                        if isinstance(getter, Function)
                        else getter
                        for getter in self._name(scope, owner.id, node)
                    ]
            function = _decorated(function, decorator)
        return [function]

    def evaluate(self, scope: Scope, node: ast.expr, key: str = "<expression>") -> list[Thing]:
        """What an expression gives where it stands. `key` is the name that it is assigned to."""
        match node:
            case ast.Name(name):
                return self._name(scope, name, node)
            case ast.Attribute(owner, name):
                owners = self.evaluate(scope, owner, key)
                return _unique(thing for each in owners for thing in self.member(each, name))
            case ast.IfExp(_, first, second):
                return _unique(self.evaluate(scope, first, key) + self.evaluate(scope, second, key))
            case ast.Lambda():
                return [Function(f"{scope.name}.{key}", scope, node, ())]
            case ast.Call(decorator, [ast.Name() | ast.Attribute() as inner, *others]) if (
                last_name(decorator) in _KINDS and isinstance(inner, ast.Name)
            ) or (ast.unparse(inner) == key and not others and not node.keywords):
                found = self.evaluate(scope, inner)
                accessors = [
                    accessor.node
                    for other in (*others, *(keyword.value for keyword in node.keywords))
                    for accessor in self.evaluate(scope, other)
                    if isinstance(accessor, Function)
                ]
                if all(isinstance(thing, Function) for thing in found):
                    return [
                        _decorated(thing, decorator, decorator, *accessors)
                        for thing in found
                        if isinstance(thing, Function)
                    ]
        if isinstance(node, ast.Call) and node.args and getattr(node.args[0], "id", None) == key:
            match self.evaluate(scope, node.args[0]), self.evaluate(scope, node.func):
                case [Class() as cls], [Function() as update] if _returns_its_argument(update):
                    return [cls]
        return [Value(f"{scope.name}.{key}", scope, node)]

    def _name(self, scope: Scope, name: str, at: ast.AST) -> list[Thing]:
        found = self.lookup(scope, name, at)
        if not is_absent(found):
            return found
        if scope is not scope.module:
            return self._name(scope.module, name, at)
        if hasattr(builtins, name) and not name.startswith("__"):
            return [Builtin(name, getattr(builtins, name))]
        if scope.flow.binds(name):
            return found  # imported from a module that lacks it
        return [Unknown(f"{scope.name} gets {name!r} at run time")]

    def imported_name(self, scope: Scope, node: ast.expr) -> str | None:
        """The dotted name that an expression's import gives it, without reading that module."""
        match node:
            case ast.Call(inner) | ast.Subscript(inner):
                return self.imported_name(scope, inner)
            case ast.Attribute(owner, name):
                return f"{self.imported_name(scope, owner)}.{name}"
            case ast.Name(name):
                state = scope.module.flow.reaching(name, node)
                while (first := state[0]) and first.earlier:
                    state = first.earlier
                match first:
                    case Assignment(ast.ImportFrom() as statement, ast.alias(original)):
                        return f"{absolute_module(scope.module, statement)}.{original}"
                    case Assignment(ast.Import(), ast.alias(original, str())):
                        return str(original)
                return name
        return None


def is_absent(things: Iterable[Thing]) -> bool:
    return all(isinstance(thing, Absent) for thing in things)


def _absent(scope: Scope, name: str) -> Absent:
    owner = scope if isinstance(scope, Module | Class) else None
    return Absent(owner, name, f"{scope.name} has no {name!r}")


def _decorated(function: Function, decorator: ast.expr, *extras: ast.AST) -> Function:
    return replace(
        function,
        decorators=(*function.decorators, decorator),
        kind=_KINDS.get(last_name(decorator) or "", function.kind),
        extras=(*function.extras, *extras),
    )


def _returns_its_argument(function: Function) -> bool:
    match function.node:
        case ast.FunctionDef(args=ast.arguments(args=[first, *_]), body=[*_, ast.Return()] as body):
            nodes = list(same_scope(body))
            results = [node.value for node in nodes if isinstance(node, ast.Return)]
            names = [n for n in nodes if isinstance(n, ast.Name) and n.id == first.arg]
            return all(one in names for one in results) and all(
                isinstance(name.ctx, ast.Load) for name in names
            )
    return False


def absolute_module(module: Module, statement: ast.ImportFrom) -> str:
    """The full name of the module that a `from` statement in `module` takes its names from."""
    if not statement.level:
        return statement.module or ""
    names = module.name.split(".")
    kept = len(names) - statement.level + bool(module.location.folders)
    return ".".join(filter(None, [*names[: max(kept, 0)], statement.module]))


def _is_shared(module: Module) -> bool:
    """Whether other distributions may add to this package, as they do to `megatron`."""
    return module.location.is_namespace and (module.parent is None or _is_shared(module.parent))


def _unique(things: Iterable[Thing]) -> list[Thing]:
    return list(dict.fromkeys(things))
