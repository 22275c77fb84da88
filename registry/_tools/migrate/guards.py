"""From the test of an `if` to a `when` block."""

import ast
from collections.abc import Iterator, Mapping
from typing import Any

from registry._model import When

_SIGNS = {ast.Gt: "gt", ast.GtE: "ge", ast.Lt: "lt", ast.LtE: "le"}
_MIRRORED = {"gt": "lt", "ge": "le", "lt": "gt", "le": "ge"}
_OPPOSITE = {"gt": "le", "ge": "lt", "lt": "ge", "le": "gt"}


class Untranslatable(Exception):
    """Raised with the reason."""


class Guards:
    """Translates tests on the arguments, and collects the defaults that they imply."""

    def __init__(self, defaults: dict[str, Any], constants: Mapping[str, Any]) -> None:
        self.defaults = defaults
        self.constants = constants  # by source text, such as `self.feature_name`

    def translate(self, test: ast.expr) -> When:
        if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            return negate(self.translate(test.operand))
        if isinstance(test, ast.BoolOp):
            if isinstance(test.op, ast.Or):
                return {"any": [self.translate(part) for part in test.values]}
            return conjoin([self.translate(part) for part in test.values])
        if isinstance(test, ast.Compare) and len(test.ops) == 1:
            return self._compare(test)
        if _calls(test, "hasattr"):
            return {"options": {self._option(test): {"ne": None}}}
        return {"options": {self._option(test): True}}

    def _compare(self, test: ast.Compare) -> When:
        (operator,), left, (right,) = test.ops, test.left, test.comparators
        sign = _SIGNS.get(type(operator))
        if isinstance(left, ast.Constant) and not isinstance(operator, ast.In | ast.NotIn):
            left, right, sign = right, left, _MIRRORED.get(sign or "")
        name, value = self._option(left), self._literal(right)
        if sign and isinstance(value, int | float):
            return {"options": {name: {sign: value}}}
        if isinstance(operator, ast.In | ast.NotIn) and isinstance(value, list | tuple | set):
            choices = sorted(value, key=repr) if isinstance(value, set) else list(value)
            is_in = isinstance(operator, ast.In)
            return {"options": {name: choices if is_in else {"not_in": choices}}}
        if isinstance(value, str | int | float | None) and not sign:
            if isinstance(operator, ast.Eq | ast.Is):
                return {"options": {name: [value] if isinstance(value, bool) else value}}
            if isinstance(operator, ast.NotEq | ast.IsNot):
                return {"options": {name: {"ne": value}}}
        raise Untranslatable(ast.unparse(test))

    def _option(self, node: ast.expr) -> str:
        """The name in `args.x`, `int(args.x)`, `getattr(args, "x", default)` or `hasattr`."""
        if isinstance(node, ast.Attribute) and _is_arguments(node.value):
            return node.attr
        if isinstance(node, ast.Call) and _calls(node, "int") and len(node.args) == 1:
            return self._option(node.args[0])
        if isinstance(node, ast.Call) and _calls(node, "getattr", "hasattr") and node.args[1:]:
            name = self._literal(node.args[1])
            if _is_arguments(node.args[0]) and isinstance(name, str):
                if node.args[2:] or _calls(node, "hasattr"):
                    self.default(name, self._literal(node.args[2]) if node.args[2:] else None)
                return name
        raise Untranslatable(ast.unparse(node))

    def default(self, name: str, value: Any) -> None:
        known = self.defaults.get(name)
        if known is not None and value is not None and known != value:
            raise Untranslatable(f"{name} has the default {value!r} here and {known!r} elsewhere")
        if known is None:
            self.defaults[name] = value

    def _literal(self, node: ast.expr) -> Any:
        try:
            return self.constants.get(ast.unparse(node)) or ast.literal_eval(node)
        except (ValueError, TypeError):
            raise Untranslatable(ast.unparse(node)) from None


def argument_defaults(tree: ast.AST) -> Iterator[tuple[str, Any]]:
    """The literal defaults that a file gives argparse, by the name of the attribute."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and getattr(node.func, "attr", None) == "add_argument":
            given = {k.arg: k.value for k in node.keywords}
            literal = {k: v.value for k, v in given.items() if isinstance(v, ast.Constant)}
            flags = [str(a.value) for a in node.args if isinstance(a, ast.Constant)]
            long = [flag[2:].replace("-", "_") for flag in flags if flag.startswith("--")]
            name = literal.get("dest") or next(iter(long), None)
            if name and ("default" in literal or "default" not in given):
                implied = {"store_true": False, "store_false": True}.get(str(literal.get("action")))
                yield str(name), literal.get("default", implied)


def negate(when: When) -> When:
    if list(when) == ["not"]:
        inner: When = when["not"]
        return inner
    if list(when) == ["options"] and len(when["options"]) == 1:
        ((name, test),) = when["options"].items()
        if isinstance(test, bool):
            return {"options": {name: not test}}
        if not isinstance(test, dict):
            return {"options": {name: {"not_in" if isinstance(test, list) else "ne": test}}}
        if len(test) == 1 and (sign := _OPPOSITE.get(next(iter(test)))):
            return {"options": {name: {sign: next(iter(test.values()))}}}
    return {"not": when}


def conjoin(parts: list[When]) -> When:
    """One block that holds when all of these do. They are tested in order, as `and` does."""
    options: dict[str, Any] = {}
    rest: list[When] = []
    for part in filter(None, parts):
        tests = part.get("options", {})
        if (
            rest
            or list(part) != ["options"]
            or any(options.get(n, t) != t for n, t in tests.items())
        ):
            rest.append(part)
        else:
            options.update(tests)
    if len(rest) > 1 or (rest and "options" in rest[0] and options):
        rest = [{"not": {"any": [negate(part) for part in rest]}}]
    return {**({"options": options} if options else {}), **(rest[0] if rest else {})}


def _calls(node: ast.expr, *names: str) -> bool:
    return isinstance(node, ast.Call) and getattr(node.func, "id", None) in names


def _is_arguments(node: ast.expr) -> bool:
    """`args`, `mindspeed_args`, `self.args` or `get_args()`."""
    node = node.func if isinstance(node, ast.Call) and not node.args else node
    name = getattr(node, "id", None) or getattr(node, "attr", "")
    return name == "args" or name.endswith("_args")
