"""The `__init__` that `dataclasses.dataclass` would write for a class."""

import ast
import re
from inspect import Parameter, Signature
from typing import Protocol

from registry._signatures import DEFAULT
from registry._source.reader.things import Builtin, Class, Generated, Unknown
from registry._source.syntax.flow import blocks

# By name: the class that declares it, the declaration, and its parameter if it has one.
Fields = dict[str, tuple[Class, ast.AnnAssign, Parameter | None]]


class Classes(Protocol):
    """What `Hierarchy` knows of classes."""

    fields: dict[Class, Fields]

    def order(self, cls: Class) -> list[Class | Builtin | Unknown]: ...

    def dataclass_decorator(self, cls: Class) -> ast.expr | None: ...

    def field_maker(self, cls: Class) -> str | None: ...

    def imported_name(self, cls: Class, node: ast.expr) -> str | None: ...


class _Computed(Exception):
    """The fields depend on something that only running the code would show."""


def flag(call: ast.expr | None, name: str, default: bool) -> bool:
    """A keyword of a call. One that is not spelt out counts as true; `generate` rejects those."""
    if not isinstance(call, ast.Call):
        return default
    for keyword in call.keywords:
        if keyword.arg == name:
            return not isinstance(keyword.value, ast.Constant) or bool(keyword.value.value)
    return default


def generate(hierarchy: Classes, cls: Class) -> Generated | Unknown:
    fields: Fields = {}
    try:
        for base in reversed(hierarchy.order(cls)):
            if isinstance(base, Unknown):
                cause = f"a base may add fields to {cls.name}: {base.cause}"
                return Unknown(cause, base.uninstalled)
            if not isinstance(base, Builtin):
                fields.update(_inherited_fields(hierarchy, base))
        parameters = [parameter for _, _, parameter in fields.values() if parameter]
        receiver = "__dataclass_self__" if "self" in fields else "self"
        parameters.insert(0, Parameter(receiver, Parameter.POSITIONAL_OR_KEYWORD))
        signature = Signature(sorted(parameters, key=lambda parameter: parameter.kind))
    except (_Computed, ValueError) as error:
        return Unknown(f"the fields of {cls.name} cannot be read: {error}")
    declarations = tuple((owner, node) for owner, node, _ in fields.values())
    return Generated(f"{cls.name}.__init__", cls, signature, declarations)


def _inherited_fields(hierarchy: Classes, cls: Class) -> Fields:
    if cls not in hierarchy.fields:
        hierarchy.fields[cls] = _collect(hierarchy, cls)
    return hierarchy.fields[cls]


def _collect(hierarchy: Classes, cls: Class) -> Fields:
    """What `cls.__dataclass_fields__` holds: its own fields, and those of its bases."""
    fields: Fields = {}
    bases = [base for base in hierarchy.order(cls)[1:] if isinstance(base, Class)]
    decorator = hierarchy.dataclass_decorator(cls)
    if decorator is None:
        if maker := hierarchy.field_maker(cls):
            raise _Computed(f"{maker} may add some")
        nearest = next((base for base in bases if hierarchy.dataclass_decorator(base)), None)
        return _inherited_fields(hierarchy, nearest) if nearest else {}
    for base in reversed(bases):
        fields.update(_inherited_fields(hierarchy, base))
    _require_literal(decorator)
    keyword_only = flag(decorator, "kw_only", False)
    for statement in cls.node.body:
        if _has_conditional_field(statement):
            raise _Computed("some are declared under a condition")
        if isinstance(statement, ast.AnnAssign) and isinstance(statement.target, ast.Name):
            name, annotation = statement.target.id, ast.unparse(statement.annotation)
            if re.match(r"'?(\w+\.)?KW_ONLY\b", annotation):
                keyword_only = True
            elif re.match(r"'?(\w+\.)?ClassVar\b", annotation):
                fields[name] = cls, statement, None
            else:
                fields[name] = cls, statement, _parameter(hierarchy, cls, name, keyword_only)
    return fields


def _parameter(hierarchy: Classes, cls: Class, name: str, keyword_only: bool) -> Parameter | None:
    has_default = False
    # As `dataclass` does, take the default from the class attribute, even an inherited one.
    for owner in hierarchy.order(cls):
        if not isinstance(owner, Class) or not (assignment := owner.flow.reaching(name)[0]):
            continue
        call = assignment.value
        if (
            not isinstance(call, ast.Call)
            or hierarchy.imported_name(owner, call) != "dataclasses.field"
        ):
            has_default = True
            break
        _require_literal(call)
        given = {keyword.arg for keyword in call.keywords}
        if owner is cls:
            if not flag(call, "init", True):
                return None
            keyword_only = flag(call, "kw_only", keyword_only)
        has_default = "default" in given or (owner is cls and "default_factory" in given)
        if has_default or owner is cls:
            break
    kind = Parameter.KEYWORD_ONLY if keyword_only else Parameter.POSITIONAL_OR_KEYWORD
    return Parameter(name, kind, default=DEFAULT if has_default else Parameter.empty)


def _require_literal(call: ast.expr) -> None:
    if not isinstance(call, ast.Call):
        return
    for keyword in call.keywords:
        if keyword.arg in (None, "init", "kw_only") and not isinstance(keyword.value, ast.Constant):
            raise _Computed(f"{ast.unparse(call)} depends on a computed value")


def _has_conditional_field(statement: ast.stmt) -> bool:
    return any(
        isinstance(inner, ast.AnnAssign) or _has_conditional_field(inner)
        for block in blocks(statement)
        for inner in block
    )
