"""Members of classes: their own, inherited ones, and those that `dataclass` writes."""

import ast

from registry._source import dataclass_init
from registry._source.mro import merge
from registry._source.things import Absent, Builtin, Class, Resolver, Thing, Unknown, is_none

Base = Class | Builtin | Unknown

OBJECT = Builtin("object", object)
# Their source differs between Pythons, and they add nothing that a patch would aim at.
_MARKERS = frozenset({"abc.ABC", "typing.Generic", "typing.Protocol", "typing_extensions.Protocol"})
_INERT = frozenset({"abc.ABCMeta", "typing.final", "typing.runtime_checkable", "enum.unique"})
_WRITTEN_BY_DATACLASS = frozenset(
    f"__{name}__" for name in ("repr", "eq", "hash", "lt", "le", "gt", "ge", "setattr", "delattr")
)


class Hierarchy:
    def __init__(self, reader: Resolver) -> None:
        self._reader = reader
        self.fields: dict[Class, dataclass_init.Fields] = {}
        self._orders: dict[Class, list[Base]] = {}

    def member(self, cls: Class, name: str) -> list[Thing]:
        """What `cls.name` gives."""
        found: list[Thing] = []
        for base in self.order(cls):
            own = self._own(base, name, cls)
            found += [thing for thing in own if not isinstance(thing, Absent)]
            if not any(isinstance(thing, Absent) for thing in own):
                return found
        for base in self.order(cls):
            if not found and isinstance(base, Class) and (maker := self.maker(base)):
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
        if not later and base.scope.flow.binds(f"{base.node.name}.{name}"):
            return [Unknown(f"{base.name}.{name} is deleted after the body of its class")]
        private = f"_{base.node.name.lstrip('_')}__"
        written = name[len(private) - 2 :] if name.startswith(private) else name
        own = self._reader.lookup(base, written)
        if all(isinstance(thing, Absent) for thing in own):
            decorator = self.dataclass_decorator(base)
            if decorator and name == "__init__" and dataclass_init.flag(decorator, "init", True):
                own = [dataclass_init.generate(self, base)]
            elif decorator and name in _WRITTEN_BY_DATACLASS:
                own = [Unknown(f"dataclass may write {base.name}.{name} at run time")]
            elif name == "__init__" and (maker := self.maker(base, metaclass=False)):
                own = [Unknown(f"{maker} may write {base.name}.__init__")]
        return later + own

    def dataclass_decorator(self, cls: Class) -> ast.expr | None:
        for decorator in cls.node.decorator_list:
            if self.spelling(cls, decorator) == "dataclasses.dataclass":
                return decorator
        return None

    def spelling(self, cls: Class, node: ast.expr) -> str | None:
        return self._reader.spelling(cls.scope, node)

    def maker(self, cls: Class, *, metaclass: bool = True) -> str | None:
        """Something that works on a class after its body has run, and so may add members."""
        for decorator in cls.node.decorator_list:
            if self.spelling(cls, decorator) not in {*_INERT, "dataclasses.dataclass"}:
                return f"the decorator {ast.unparse(decorator)}"
        for keyword in cls.node.keywords if metaclass else ():
            if keyword.arg == "metaclass" and self.spelling(cls, keyword.value) not in _INERT:
                return f"the metaclass {ast.unparse(keyword.value)}"
        if cls.scope.flow.binds(f"{cls.node.name}[]"):
            return "a call of setattr"
        return None

    def order(self, cls: Class) -> list[Base]:
        """The method resolution order. A base that cannot be read stands for its own bases too."""
        if cls not in self._orders:
            self._orders[cls] = [cls, Unknown("it inherits from itself")]
            bases = [
                self._base(cls, node)
                for node in cls.node.bases
                if self.spelling(cls, node) not in _MARKERS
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
