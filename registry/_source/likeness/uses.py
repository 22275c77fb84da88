"""What the text of a module says of a name, so that the live value can be held against it."""

import ast
from typing import NamedTuple

from registry._source.likeness.namespaces import Code, Meaning
from registry._source.syntax.flow import blocks
from registry._source.syntax.uses import Def


class Use(NamedTuple):
    """At most one of the four kinds holds. With none, the text cannot tell what the value is."""

    path: tuple[str, ...]  # from the module
    is_on_self: bool = False  # whether a method reads it as `self.name`
    # The kinds:
    function_names: tuple[str, ...] = ()  # one for each `def` that it may be
    class_name: str | None = None
    imported_from: str | None = None
    literal: object = None
    # For a function or a class:
    is_decorated: bool = False
    decorator_packages: tuple[str, ...] = ()  # from which its decorators are imported


def use_of(path: tuple[str, ...], meaning: Meaning, *, is_on_self: bool = False) -> Use:
    use = Use(path, is_on_self)
    match meaning:
        case [str() as dotted]:
            return use._replace(imported_from=dotted)
        case [Code(_, ast.Constant(value))] if type(value) in (str, int, float):
            return use._replace(literal=value)
        case [Code(_, ast.ClassDef() as cls)]:
            return use._replace(class_name=cls.name, is_decorated=bool(cls.decorator_list))
    written = [one for one in meaning if isinstance(one, str) or not _only_chooses(one.node)]
    functions = [one for one in written if isinstance(one, Code) and isinstance(one.node, Def)]
    if not functions or functions != written:
        return use
    return use._replace(
        function_names=tuple(vars(function.node)["name"] for function in functions),
        is_decorated=any(vars(function.node)["decorator_list"] for function in functions),
        decorator_packages=tuple(name for one in functions for name in _decorator_packages(one)),
    )


def _only_chooses(node: ast.AST) -> bool:
    """Whether this is an `if` or the like, which has a say in which of several `def`s runs."""
    return isinstance(node, ast.stmt) and bool(blocks(node))


def _decorator_packages(function: Code) -> list[str]:
    packages = []
    for decorator in vars(function.node)["decorator_list"]:
        for node in ast.walk(decorator):
            if isinstance(node, ast.Name):
                imports = [one for one in function.space.lookup(node.id, node) if type(one) is str]
                packages += [dotted.partition(".")[0] for dotted in imports]
    return packages
