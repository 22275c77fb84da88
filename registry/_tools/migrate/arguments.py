"""From the arguments of one registration call to a manifest's target."""

import ast
from typing import Any, NamedTuple

from registry._model import When, is_dotted, is_target_path
from registry._tools.migrate.guards import Untranslatable

LOCAL = "<local>"  # before the name of a function that can be called but not imported
_PARAMETERS = ("orig_func_name", "new_func", "force_patch", "create_dummy", "check_patch")
_NATIVE_NAMES = {"dotted_path": "orig_func_name", "replacement": "new_func"}


class Registration(NamedTuple):
    path: str
    target: dict[str, Any]
    when: When
    reason: str | None


def dotted(node: ast.expr | None, names: dict[str, Any]) -> str | None:
    if isinstance(node, ast.Attribute):
        owner = dotted(node.value, names)
        return f"{owner}.{node.attr}" if owner else None
    meaning = names.get(node.id) if isinstance(node, ast.Name) else None
    return meaning if isinstance(meaning, str) else None


def translate(node: ast.Call, names: dict[str, Any]) -> Registration:
    callee = dotted(node.func, names) or ast.unparse(node.func)
    if any(isinstance(a, ast.Starred) for a in node.args) or any(not k.arg for k in node.keywords):
        raise Untranslatable("the arguments are unpacked at run time")
    given = dict(zip(_PARAMETERS, node.args, strict=False))
    given.update((_NATIVE_NAMES.get(k.arg or "", k.arg or ""), k.value) for k in node.keywords)

    def constant(name: str, default: Any = None) -> Any:
        return _evaluate(given[name], names) if name in given else default

    path = constant("orig_func_name")
    if not (isinstance(path, str) and (is_dotted(path) or is_target_path(path))):
        raise Untranslatable(f"the target {path!r} is no dotted name")
    is_native = callee == "registry.register_patch"
    source = dotted(given.get("new_func"), names)
    if source and ("." not in source or source.startswith(LOCAL)):
        raise Untranslatable(f"`{ast.unparse(given['new_func'])}` is a module or a local name")
    value = None if source else constant("new_func")
    if is_native and isinstance(value, str):
        source = value
    if "." not in path:
        raise Untranslatable(f"{path} is a bare module: `create: true` on a name in it makes it")
    target: dict[str, Any]
    if source:
        by_name = not is_native and source.endswith(("wrapper", "decorator"))
        target = {"wrap" if by_name or constant("wrap") else "replace": source}
    else:
        target = {"replace": "registry.compat.dummy"} if value is None else {"value": value}
    if constant("create_dummy"):
        target["create"] = True
    if "wrap" not in target and constant("force_patch", "MindSporeAdaptation" in callee):
        target["force"] = True
    return Registration(path, target, constant("when") or {}, constant("reason"))


def _evaluate(node: ast.expr, names: dict[str, Any]) -> Any:
    """A literal, a name for one, or text that is put together from such."""
    if isinstance(node, ast.Name) and isinstance(names.get(node.id), ast.Constant):
        return names[node.id].value
    if isinstance(node, ast.JoinedStr):
        parts = (p.value if isinstance(p, ast.FormattedValue) else p for p in node.values)
        return "".join(str(_evaluate(part, names)) for part in parts)
    try:
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
            return _evaluate(node.left, names) + _evaluate(node.right, names)
        value = ast.literal_eval(node)
    except (ValueError, TypeError):
        raise Untranslatable(f"`{ast.unparse(node)}` is neither a literal nor importable") from None
    if not _fits_yaml(value):
        raise Untranslatable(f"YAML has no form for `{ast.unparse(node)}`")
    return value


def _fits_yaml(value: Any) -> bool:
    if isinstance(value, dict):
        return all(map(_fits_yaml, (*value, *value.values())))
    if isinstance(value, list):
        return all(map(_fits_yaml, value))
    return isinstance(value, str | int | float | None)
