"""Members of classes: their own, inherited ones, and those that `dataclass` writes."""

import ast
from collections import OrderedDict
from collections.abc import Iterator

from registry._source.reader import dataclass_init
from registry._source.reader.additions import ANY, WRITTEN_BY_DATACLASS, Additions
from registry._source.reader.things import (
    Absent,
    Builtin,
    Class,
    Function,
    Resolver,
    Thing,
    Unknown,
    is_none,
)
from registry._source.syntax.mro import merge
from registry._source.syntax.uses import same_scope

Base = Class | Builtin | Unknown

OBJECT = Builtin("object", object)
# Their source differs between Pythons, and they add nothing that a patch would aim at.
_MARKERS = frozenset({"abc.ABC", "typing.Generic", "typing.Protocol", "typing_extensions.Protocol"})
_INERT = frozenset({"abc.ABCMeta", "typing.final", "typing.runtime_checkable", "enum.unique"})
# Python gives these to classes whose source does not name them.
_IMPLICIT = frozenset(
    {"_abc_impl", "__dataclass_fields__", "__dataclass_params__", "__match_args__", "__weakref__"}
) | (frozenset(dir(type)) - frozenset(dir(object)))


class Hierarchy:
    def __init__(self, reader: Resolver) -> None:
        self._reader = reader
        self.fields: dict[Class, dataclass_init.Fields] = {}
        self.additions = Additions(reader)
        self._orders: dict[Class, list[Base]] = {}

    def member(self, cls: Class, name: str) -> list[Thing]:
        """What `cls.name` gives."""
        found: list[Thing] = []
        for base in self.order(cls):
            own = self._own(base, name, cls)
            found += [thing for thing in own if not isinstance(thing, Absent)]
            if not any(isinstance(thing, Absent) for thing in own):
                return found
        if not found and name in _IMPLICIT:
            return [Unknown(f"Python itself may give {cls.name} its {name!r}")]
        for base in self.order(cls):
            if not found and isinstance(base, Class) and (maker := self._adder(base, name)):
                return [Unknown(f"{maker} may add {name!r} to {base.name}", searched=cls)]
        return [*found, Absent(cls, name, f"{cls.name} has no {name!r}")]

    def _own(self, base: Base, name: str, heir: Class) -> list[Thing]:
        absent = Absent(heir, name, "")
        if isinstance(base, Unknown):
            cause = f"{name!r} may be inherited from a base of {heir.name}: {base.cause}"
            return [Unknown(cause, base.uninstalled, searched=heir)]
        if isinstance(base, Builtin):
            if name not in vars(base.value):
                return [absent]
            return [Builtin(f"{base.name}.{name}", vars(base.value)[name])]
        assigned = self._reader.lookup(base.scope, f"{base.node.name}.{name}")
        later: list[Thing] = [thing for thing in assigned if not isinstance(thing, Absent)]
        if later == assigned:
            return later
        statements = same_scope(base.scope.flow.statements(f"{base.node.name}.{name}"))
        if not later and any(isinstance(node, ast.Delete) for node in statements):
            return [Unknown(f"{base.name}.{name} is deleted after the body of its class")]
        private = f"_{base.node.name.lstrip('_')}__"
        written = name[len(private) - 2 :] if name.startswith(private) else name
        own = self._reader.lookup(base, written)
        if all(isinstance(thing, Absent) for thing in own):
            decorator = self.dataclass_decorator(base)
            if decorator and name == "__init__" and dataclass_init.flag(decorator, "init", True):
                own = [dataclass_init.generate(self, base)]
            elif decorator and name in WRITTEN_BY_DATACLASS:
                own = [Unknown(f"dataclass may write {base.name}.{name} at run time")]
            elif name == "__init__" and (maker := self._decorator_adding(base, name)):
                own = [Unknown(f"{maker} may write {base.name}.__init__")]
        return later + own

    def dataclass_decorator(self, cls: Class) -> ast.expr | None:
        for decorator in cls.node.decorator_list:
            if self.imported_name(cls, decorator) == "dataclasses.dataclass":
                return decorator
        return None

    def imported_name(self, cls: Class, node: ast.expr) -> str | None:
        return self._reader.imported_name(cls.scope, node)

    def maker(self, cls: Class) -> str | None:
        """Something that works on a class after its body has run. Fingerprints hold these words."""
        for decorator in cls.node.decorator_list:
            if self.imported_name(cls, decorator) not in {*_INERT, "dataclasses.dataclass"}:
                return f"the decorator {ast.unparse(decorator)}"
        return "a call of setattr" if cls.scope.flow.binds(f"{cls.node.name}[]") else None

    def field_maker(self, cls: Class) -> str | None:
        """Something other than `dataclass` itself that may make fields of a class's names."""
        return self._decorator_adding(cls, "__init__")

    def _decorator_adding(self, cls: Class, name: str) -> str | None:
        for decorator in _decorators(cls):
            if self.imported_name(cls, decorator) in {*_INERT, "dataclasses.dataclass"}:
                continue
            if {name, ANY} & self.additions.by_call(cls.scope, decorator):
                return f"the decorator {ast.unparse(getattr(decorator, 'func', decorator))}"
        return "a call of setattr" if cls.scope.flow.binds(f"{cls.node.name}[]") else None

    def _adder(self, cls: Class, name: str) -> str | None:
        """Something that may give a class this member after its body has run."""
        # The metaclass of `Enum` adds only private names, besides the members that are written.
        if cls.module.name != "enum" or name[0] == "_":
            for keyword in cls.node.keywords:
                is_metaclass = keyword.arg == "metaclass"
                if is_metaclass and self.imported_name(cls, keyword.value) not in _INERT:
                    return f"the metaclass {ast.unparse(keyword.value)}"
        for base in self.order(cls)[1:]:
            hooks = self._reader.lookup(base, "__init_subclass__") if type(base) is Class else []
            for hook in hooks:
                if isinstance(hook, Function) and {name, ANY} & self.additions.by_function(hook):
                    return hook.name
        return self._decorator_adding(cls, name)

    def order(self, cls: Class) -> list[Base]:
        """The method resolution order. A base that cannot be read stands for its own bases too."""
        if cls not in self._orders:
            self._orders[cls] = [cls, Unknown("it inherits from itself")]
            bases = [
                self._base(cls, node)
                for node in cls.node.bases
                if self.imported_name(cls, node) not in _MARKERS
            ]
            lines = [self._line(base) for base in bases or [OBJECT]]
            inconsistent = Unknown("its bases have no consistent order")
            self._orders[cls] = [cls, *merge([*lines, bases], inconsistent)]
        return self._orders[cls]

    def _line(self, base: Base) -> list[Base]:
        if isinstance(base, Class):
            return self.order(base)
        if isinstance(base, Builtin) and isinstance(base.value, type):
            return [Builtin(parent.__name__, parent) for parent in base.value.__mro__]
        return [base, OBJECT]

    def _base(self, cls: Class, node: ast.expr) -> Base:
        if self.imported_name(cls, node) == "collections.OrderedDict":  # its source gives way to C
            return Builtin("OrderedDict", OrderedDict)
        plain = node.value if isinstance(node, ast.Subscript) else node
        found = [
            thing
            for thing in self._reader.evaluate(cls.scope, plain)
            if not isinstance(thing, Absent) and not is_none(thing)
        ]
        match found:
            case [Class() as base]:
                return base
            case [Builtin(value=type()) as builtin]:
                return builtin
            case [Unknown(cause, uninstalled), *_]:
                return Unknown(f"{ast.unparse(node)} cannot be read, as {cause}", uninstalled)
        return Unknown(f"{ast.unparse(node)} is chosen or built at run time")


def _decorators(cls: Class) -> Iterator[ast.expr]:
    """Also those applied by hand, as in `C = update(C)`."""
    yield from cls.node.decorator_list
    for statement in cls.scope.flow.statements(cls.node.name):
        for node in same_scope([statement]):
            match node:
                case ast.Assign(value=ast.Call(decorator, [ast.Name(cls.node.name), *_])):
                    yield decorator
