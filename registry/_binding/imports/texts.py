"""The source of a module, as its file is now."""

from functools import lru_cache
from typing import Any

from registry._source.likeness.text import ModuleText

_parsed = lru_cache(maxsize=8)(ModuleText)


def text_of(spec: Any, name: str | None = None) -> ModuleText | None:
    """None if there is none. `name` is for a spec of `spec_of`, which has only its last part."""
    try:
        source = spec.loader.get_source(spec.name)
    except (AttributeError, ImportError):
        return None
    if not source:
        return None
    name = name or spec.name
    is_package = spec.submodule_search_locations is not None
    return _parsed(source, name if is_package else name.rpartition(".")[0])
