"""Signs that a module makes names while it runs, so that finding none in it proves nothing."""

import ast
import re

from registry._source.reader.things import Module
from registry._source.syntax.flow import MUTATORS, last_name

_WORTH_A_WALK = re.compile(r"globals\(|vars\(|locals\(|exec\(|modules\[|__path__")


def computed_names(module: Module) -> str | None:
    """How `module` might come by names that no statement of its own binds, `__getattr__` aside."""
    if not _WORTH_A_WALK.search(module.text):
        return None
    pending: list[tuple[ast.AST, bool]] = [(module.node, True)]
    while pending:
        node, top_level = pending.pop()
        if top_level and getattr(node, "name", None) == "__getattr__":
            continue  # it keeps in the globals only what it has handed out
        if sign := _sign(node, top_level, bool(module.location.folders)):
            return sign
        top_level &= not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
        if not _only_reads(node):
            pending += [(child, top_level) for child in ast.iter_child_nodes(node)]
    return None


def _sign(node: ast.AST, top_level: bool, is_package: bool) -> str | None:
    match node:
        case ast.Call(ast.Name("globals"), []):
            return "it uses globals()"
        case ast.Call(ast.Name("vars" | "locals" as function), []) if top_level:
            return f"it uses {function}()"
        case ast.Call(ast.Name("exec")) if top_level:
            return "it uses exec()"
        case ast.Subscript(ast.Attribute(attr="modules"), key, context) if (
            isinstance(context, ast.Store) and (top_level or is_package)
        ) or last_name(key) == "__name__":
            return "it works on sys.modules"
        case ast.Name("__path__") if top_level:
            return "it works on its __path__"
    return None


def _only_reads(node: ast.AST) -> bool:
    match node:
        case ast.Subscript(ast.Call(ast.Name("globals")), _, ast.Load()):
            return True
        case ast.Call(ast.Name("getattr" | "hasattr"), [ast.Subscript(), *_]):
            return True
        case ast.Compare(comparators=[ast.Call(ast.Name("globals"))]):
            return True
        case ast.Attribute(ast.Call(ast.Name("globals")), "get" | "keys" | "items" | "values"):
            return True
    return False


def changed_anywhere(module: Module, name: str) -> bool:
    """Whether any code of the module, a function included, writes into the table `name`."""
    for node in ast.walk(module.node):
        match node:
            case ast.Subscript(table, _, ast.Store()) if last_name(table) == name:
                return True
            case ast.Attribute(table, method) if last_name(table) == name and method in MUTATORS:
                return True
    return False
