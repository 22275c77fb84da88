"""Finding the registration calls of one file, each with what it names and what guards it."""

import ast
from collections.abc import Sequence
from importlib.util import resolve_name
from typing import Any, NamedTuple

from registry._model import When
from registry._tools.migrate.arguments import LOCAL, dotted, translate
from registry._tools.migrate.guards import Guards, Untranslatable, conjoin, negate

_DEFAULT_LEVEL = 2
_REMOVALS = ("remove_wrappers", "remove_patches")


class Call(NamedTuple):
    line: int
    function: str
    path: str
    target: dict[str, Any]  # as a manifest has it
    when: When
    doubt: str | None  # a guard that could not be translated
    reason: str | None


class Site(NamedTuple):
    """A call of some other function, which may register in turn."""

    line: int
    function: str
    callee: str
    when: When
    doubt: str | None


class Context(NamedTuple):
    names: dict[str, Any]  # -> a dotted name, a constant's node, or None where it cannot be known
    function: str  # the dotted name of the function, or of the module at its top level
    when: tuple[When, ...] = ()
    doubt: str | None = None


class CallCollector:
    """After `read`, every call is in `calls` or in `untranslated`."""

    def __init__(self, module: str, package: str, defaults: dict[str, Any]) -> None:
        self.module, self.package = module, package
        self.calls: list[Call] = []
        self.sites: list[Site] = []
        self.untranslated: list[tuple[int, str]] = []
        self._constants: dict[str, Any] = {}
        self._guards = Guards(defaults, self._constants)
        self._adapts = False  # whether a `register` here may be an adaptation's
        self._handled: set[ast.AST] = set()

    def read(self, tree: ast.Module) -> None:
        everywhere = Context({}, self.module)
        for node in ast.walk(tree):
            if isinstance(node, ast.Import | ast.ImportFrom):
                self._bind(node, everywhere)
        self._adapts = any("Adaptation" in f"{n} {v}" for n, v in everywhere.names.items())
        self._body(tree.body, Context({}, self.module))
        for node in ast.walk(tree):
            name = getattr(node, "attr", None) or getattr(node, "id", None)
            if isinstance(node, ast.expr) and node not in self._handled:
                if name == "register_patch" or self._is_registration(node, everywhere.names):
                    self.untranslated.append((node.lineno, f"{name} is not a plain statement here"))
                elif name in _REMOVALS:
                    self.untranslated.append((node.lineno, f"a manifest has no form for {name}"))

    def _body(self, body: Sequence[ast.stmt], context: Context) -> None:
        """Functions come last, as they run with the names that the whole body has bound."""
        definitions: list[tuple[Any, Context]] = []
        self._block(body, context, definitions)
        for node, at in definitions:
            inner = at._replace(names=dict(context.names), function=f"{at.function}.{node.name}")
            if isinstance(node, ast.ClassDef):
                self._class(node, inner)
            else:
                self._function(node, inner)

    def _function(self, node: ast.FunctionDef, context: Context, owner: str | None = None) -> None:
        context.names.update((a.arg, None) for a in ast.walk(node.args) if isinstance(a, ast.arg))
        if owner:  # so that `self.helper()` can be followed
            context.names.update(dict.fromkeys({"self", "cls"} & set(context.names), owner))
        self._body(node.body, context)

    def _class(self, node: ast.ClassDef, context: Context) -> None:
        """A MindSpeed feature registers only if its own argument is set, unless its level is 0."""
        self._constants.clear()
        methods = [child for child in node.body if isinstance(child, ast.FunctionDef)]
        gated = context
        if any(method.name.endswith("register_patches") for method in methods):
            gated = self._feature(node, methods, context)
        for method in methods:
            inner = gated._replace(
                names=dict(context.names), function=f"{context.function}.{method.name}"
            )
            self._function(method, inner, owner=context.function)
        self._body([child for child in node.body if child not in methods], context)
        self._constants.clear()

    def _feature(
        self, node: ast.ClassDef, methods: list[ast.FunctionDef], context: Context
    ) -> Context:
        given: dict[str | None, Any] = {}
        for call in ast.walk(node):
            if isinstance(call, ast.Call) and ast.unparse(call.func).endswith(").__init__"):
                given = dict(zip(("feature_name", "optimization_level"), call.args, strict=False))
                given.update((keyword.arg, keyword.value) for keyword in call.keywords)
        name = getattr(given.get("feature_name"), "value", None)
        if isinstance(name, str):
            name = self._constants["self.feature_name"] = name.lower().strip().replace("-", "_")
        if any(method.name == "is_need_apply" for method in methods):
            return context._replace(doubt=f"{node.name}.is_need_apply")
        if not isinstance(name, str):
            is_feature = any(ast.unparse(base).endswith("Feature") for base in node.bases)
            return context._replace(doubt=f"the name of {node.name}") if is_feature else context
        level = getattr(given.get("optimization_level"), "value", _DEFAULT_LEVEL)
        if level == 0:
            return context
        self._guards.default(name, None)
        self._guards.default("optimization_level", _DEFAULT_LEVEL)
        gate = {"options": {name: True, "optimization_level": {"ge": level}}}
        return context._replace(when=(*context.when, gate))

    def _block(self, body: Sequence[ast.stmt], context: Context, definitions: list[Any]) -> Context:
        for node in body:
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                local = "" if context.function == self.module else LOCAL
                context.names[node.name] = f"{local}{context.function}.{node.name}"
                definitions.append((node, context))
            elif isinstance(node, ast.If):
                context = self._branch(node, context, definitions)
            elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
                self._call(node.value, context)
                self._note_sites(node, context)
            elif isinstance(node, ast.With):
                context = self._block(node.body, context, definitions)
            elif isinstance(node, ast.Try | ast.For | ast.While | ast.Match):
                context = self._compound(node, context, definitions)
            else:
                self._note_sites(node, context)
                self._bind(node, context)
        return context

    def _note_sites(self, statement: ast.stmt, context: Context) -> None:
        for node in ast.walk(statement):
            if isinstance(node, ast.Call) and (callee := dotted(node.func, context.names)):
                is_plain = node is getattr(statement, "value", None)
                doubt = context.doubt or (
                    None if is_plain else f"the expression on line {node.lineno}"
                )
                callee, when = callee.removeprefix(LOCAL), conjoin([*context.when])
                self.sites.append(Site(node.lineno, context.function, callee, when, doubt))

    def _branch(self, node: ast.If, context: Context, definitions: list[Any]) -> Context:
        try:
            when = self._guards.translate(node.test)
            arms = [context._replace(when=(*context.when, test)) for test in (when, negate(when))]
        except Untranslatable:
            arms = [context._replace(doubt=f"`if {ast.unparse(node.test)}`")] * 2
        ends = []
        for body, arm in zip((node.body, node.orelse), arms, strict=True):
            end = self._block(body, arm._replace(names=dict(context.names)), definitions)
            if not (body and isinstance(body[-1], ast.Return | ast.Raise)):
                ends.append(end)
        self._join(context, ends)
        if not _returns(node):
            return context
        if len(ends) == 1:  # an early return guards what follows
            return ends[0]._replace(names=context.names)
        return context._replace(doubt=f"the return under line {node.lineno}")

    def _compound(self, node: Any, context: Context, definitions: list[Any]) -> Context:
        word = type(node).__name__.lower()
        doubtful = context._replace(doubt=f"the `{word}` on line {node.lineno}")
        if isinstance(node, ast.For):
            self._bind(node.target, context)
        clauses = [*getattr(node, "handlers", ()), *getattr(node, "cases", ())]
        main = [s for part in ("body", "orelse", "finalbody") for s in getattr(node, part, ())]
        ends = [
            self._block(body, doubtful._replace(names=dict(context.names)), definitions)
            for body in (main, *(clause.body for clause in clauses))
        ]
        self._join(context, ends)
        return doubtful if _returns(node) else context

    def _join(self, context: Context, ends: list[Context]) -> None:
        """A name that two arms bind differently is unknown after them."""
        for name in {name for end in ends for name in end.names}:
            values = [end.names[name] for end in ends if name in end.names]
            context.names[name] = values[0] if all(v == values[0] for v in values) else None

    def _bind(self, node: ast.AST, context: Context) -> None:
        names = context.names
        if isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name.partition(".")[0]
                names[alias.asname or top] = alias.name if alias.asname else top
        elif isinstance(node, ast.ImportFrom):
            try:
                module = resolve_name("." * node.level + (node.module or ""), self.package)
            except ImportError:
                module = ""
            for alias in node.names:
                names[alias.asname or alias.name] = f"{module}.{alias.name}" if module else None
        else:
            value = node.value if isinstance(node, ast.Assign | ast.AnnAssign) else None
            meaning = value if isinstance(value, ast.Constant) else dotted(value, names)
            if value is not None and self._is_registration(value, names):
                meaning = meaning or ast.unparse(value)
            plain = getattr(node, "targets", None) or [getattr(node, "target", None)]
            for part in ast.walk(node):
                if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store):
                    own = f"{self.module}.{part.id}" if context.function == self.module else None
                    names[part.id] = (meaning or own) if part in plain else None

    def _is_registration(self, node: ast.expr, names: dict[str, Any]) -> bool:
        if not isinstance(node, ast.Name | ast.Attribute):
            return False
        callee = dotted(node, names) or ast.unparse(node)
        owner, _, method = callee.rpartition(".")
        is_adaptation = "Adaptation" in owner or (self._adapts and owner != "atexit")
        return method == "register_patch" or (method == "register" and is_adaptation)

    def _call(self, node: ast.Call, context: Context) -> None:
        if not self._is_registration(node.func, context.names):
            return
        self._handled.add(node.func)
        try:
            path, target, own, reason = translate(node, context.names)
            when = conjoin([*context.when, own])
            self.calls.append(
                Call(node.lineno, context.function, path, target, when, context.doubt, reason)
            )
        except Untranslatable as cause:
            self.untranslated.append((node.lineno, str(cause)))


def _returns(node: ast.AST) -> bool:
    """Whether a statement may leave its function early."""
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
        return False
    return isinstance(node, ast.Return) or any(map(_returns, ast.iter_child_nodes(node)))
