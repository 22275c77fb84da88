"""The order of patches by `after`, and of profiles by `extends`."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from registry._model import Manifest, Patch, Profile

T = TypeVar("T")


def in_order(items: list[T], patch_of: Callable[[T], Patch]) -> list[T]:
    """As listed, except that each patch comes after those that its `after` names."""
    if not any(patch_of(item).after for item in items):
        return items
    by_id = {patch_of(item).id: item for item in items}
    return _ordered(items, lambda item: [by_id[i] for i in patch_of(item).after if i in by_id])


def with_ancestors(manifest: Manifest, names: Iterable[str]) -> list[Profile]:
    """These profiles and all that they extend, each after its parents."""
    known = manifest.profiles
    return _ordered((known[name] for name in names), lambda p: (known[name] for name in p.extends))


def _ordered(items: Iterable[T], before: Callable[[T], Iterable[T]]) -> list[T]:
    """The items and all that must precede them, each once. Chains may be thousands long."""
    result: list[T] = []
    seen: set[int] = set()
    stack: list[tuple[list[T], Any]] = [([], iter(items))]
    while stack:
        for item in stack[-1][1]:
            if id(item) not in seen:
                seen.add(id(item))
                stack.append(([item], iter(before(item))))
                break
        else:
            result += stack.pop()[0]
    return result
