"""Compiling a module so that its writes to attributes go through `hook.owner`.

    lib.Model.forward = new     becomes   __watch__.owner(lib.Model, "forward").forward = new
    setattr(lib, name, new)     becomes   setattr(__watch__.owner(lib, "", setattr), name, new)

New nodes take the position of the expression that they enclose, so tracebacks stay as they are.
"""

import ast
import gc
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import CodeType
from typing import Any

# A global, which cloudpickle sends along with a function. A builtin too, for code that is given
# other globals, as by `old.__code__ = new.__code__`.
HOOK = "__watch__"
_HOOK_MODULE = "registry._tools.watch.hook"


def compile_watched(source: str | bytes, filename: str) -> CodeType | None:
    """None if the module writes no attribute, or has a fault that Python is to report itself."""
    text = source if isinstance(source, str) else source.decode("latin-1")
    has_calls = "setattr" in text or "delattr" in text
    collects = gc.isenabled()
    try:
        gc.disable()  # so many nodes would start one collection of the job's heap after another
        with _without_warnings(filename):  # a module with a .pyc gives none either
            module = ast.parse(source, filename)
            if not _rewrite(module, has_calls=has_calls):
                return None
            _import_hook(module)
            return compile(module, filename, "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError):
        return None
    finally:
        if collects:
            gc.enable()


def compile_plain(source: str | bytes, filename: str) -> CodeType:
    """What Python makes of a source that it has compiled, and warned about, before."""
    with _without_warnings(filename):
        return compile(source, filename, "exec", dont_inherit=True)


@contextmanager
def _without_warnings(filename: str) -> Iterator[None]:
    """`catch_warnings` would not do. With two threads, it can silence the job for good."""
    filters: Any = warnings.filters
    ignore = "ignore", None, Warning, filename.removesuffix(".py"), 0
    filters.insert(0, ignore)
    try:
        yield
    finally:
        with suppress(ValueError):  # another thread has reset the filters
            filters.remove(ignore)


def _rewrite(module: ast.Module, *, has_calls: bool) -> bool:
    """Whether there was anything to rewrite. Without `has_calls`, only targets need a look."""
    has_writes = False
    nodes: list[ast.AST] = [module]
    for node in nodes:  # which grows meanwhile
        is_target = isinstance(getattr(node, "ctx", None), ast.Store | ast.Del)
        if isinstance(node, ast.expr) and not (is_target or has_calls):
            continue
        if _is_jitted(node):
            continue
        if isinstance(node, ast.AugAssign):  # `+=` reads its target too, and makes no function
            continue
        if isinstance(node, ast.AnnAssign) and node.value is None:
            continue
        nodes += ast.iter_child_nodes(node)
        if isinstance(node, ast.Attribute) and is_target:
            if not _is_named(node.value, "self"):
                node.value = _through_hook(node.value, node.attr)
                has_writes = True
        elif isinstance(node, ast.Call) and _is_named(node.func, "setattr", "delattr"):
            owner = node.args[0] if node.args else None
            if owner and not isinstance(owner, ast.Starred) and not _is_named(owner, "self"):
                node.args[0] = _through_hook(owner, "", node.func)
                has_writes = True
    return has_writes


def _is_named(node: ast.AST, *names: str) -> bool:
    return isinstance(node, ast.Name) and node.id in names


def _is_jitted(node: ast.AST) -> bool:
    """Numba compiles such a function from its bytecode, and would refuse the hook."""
    for decorator in getattr(node, "decorator_list", ()):
        named = decorator.func if isinstance(decorator, ast.Call) else decorator
        if "jit" in getattr(named, "attr", getattr(named, "id", "")):
            return True
    return False


def _through_hook(owner: ast.expr, name: str, *more: ast.expr) -> ast.expr:
    hook, text = ast.Name(HOOK, ast.Load()), ast.Constant(name)
    function = ast.Attribute(hook, "owner", ast.Load())
    call = ast.Call(function, [owner, text, *more], [])
    for node in (hook, text, function, call):
        ast.copy_location(node, owner)
    return call


def _import_hook(module: ast.Module) -> None:
    """Only the docstring and `from __future__` have to come before it."""
    index = 0 if ast.get_docstring(module, clean=False) is None else 1
    while getattr(module.body[index], "module", None) == "__future__":
        index += 1
    statement = ast.ImportFrom(_HOOK_MODULE, [ast.alias("hook", HOOK)], 0)
    for node in (statement, *statement.names):
        ast.copy_location(node, module.body[index])
    module.body.insert(index, statement)
