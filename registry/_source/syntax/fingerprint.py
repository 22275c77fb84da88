"""A digest of code that ignores comments, docstrings and layout, and is the same on every Python.

`ast.dump` and `ast.unparse` change between Pythons, so the tree is spelt out here. Locks hold these
digests: a change to the spelling needs a new lock format.
"""

import ast
import hashlib
from collections.abc import Iterable, Mapping
from functools import cache

_LAYOUT = frozenset({"ctx", "kind", "simple", "type_comment", "type_ignores"})
ANNOTATIONS = frozenset({"annotation", "returns", "type_params"})
_BLOCKS = frozenset({"body", "orelse", "finalbody"})


def fingerprint(
    parts: Iterable[ast.AST | str],
    *,
    annotations: bool = True,
    instead: Mapping[ast.AST, str] | None = None,
) -> str:
    """Without `annotations`, it is that of the same code written with none.

    `instead` gives words that stand in for some of the nodes.
    """
    words: list[str] = []
    pending: list[object] = [list(parts if annotations else map(unannotated, parts))]
    while pending:  # not recursive: a long chain of operators is a deep tree
        item = pending.pop()
        if isinstance(item, str):
            words.append(ascii(item))
        elif isinstance(item, ast.Constant):
            words.append(hex(item.value) if type(item.value) is int else ascii(item.value))
        elif instead and isinstance(item, ast.AST) and item in instead:
            words.append(f"<{instead[item]}>")
        elif isinstance(item, ast.AST):
            fields = _fields(item, annotations)
            words += type(item).__name__, f"[{len(fields)}"
            pending += reversed(fields)
        elif isinstance(item, list):
            words.append(f"[{len(item)}")
            pending += reversed(item)
        else:
            words.append(ascii(item))
    return hashlib.sha256(" ".join(words).encode()).hexdigest()[:20]


def _fields(node: ast.AST, annotations: bool) -> list[object]:
    fields: list[object] = []
    for name in _significant(node._fields, annotations):
        value = getattr(node, name, None)
        if isinstance(value, list):
            if isinstance(node, ast.JoinedStr):
                value = _joined(value)
            elif name in _BLOCKS:
                if not annotations and not may_have_fields(node):
                    value = map(unannotated, value)
                value = [item for item in value if not does_nothing(item)]
        # Leaving out empty fields hides those that only newer Pythons have.
        if value is not None and value != []:
            fields += name, value
    return fields


@cache
def _significant(fields: tuple[str, ...], annotations: bool) -> list[str]:
    return sorted(set(fields) - (_LAYOUT if annotations else _LAYOUT | ANNOTATIONS))


def unannotated(node: object) -> object:
    if not isinstance(node, ast.AnnAssign):
        return node
    return ast.Assign([node.target], node.value) if node.value else ast.Pass()


def may_have_fields(node: ast.AST) -> bool:
    """Whether a decorator or a base may make fields of a class's annotated names."""
    return isinstance(node, ast.ClassDef) and bool(node.decorator_list or node.bases)


def does_nothing(node: object) -> bool:
    """A docstring, or what takes its place in an otherwise empty body."""
    return isinstance(node, ast.Pass) or (
        isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    )


def _joined(values: list[ast.expr]) -> list[object]:
    """The parts of an f-string. Pythons differ in where they cut its text, and in empty pieces."""
    parts: list[object] = []
    for value in values:
        if not isinstance(value, ast.Constant):
            parts.append(value)
        elif parts and isinstance(parts[-1], str):
            parts[-1] += str(value.value)
        elif value.value:
            parts.append(value.value)
    return parts
