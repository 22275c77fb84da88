"""The replacement modules that lie beside a manifest."""

import os
import sys
from collections.abc import Iterator

from registry._errors import ReplacementError
from registry._model import Patch
from registry._modules import namespace
from registry._plan.request import Request


def modules_beside(request: Request) -> dict[str, str]:
    """Each top-level module that the patches name and that lies beside a manifest: its folder."""
    found: dict[str, str] = {}
    seen = set()
    for patch in request.patches if request.folders else ():
        own = os.path.dirname(patch.file or "")
        for top, child, *_ in (f"{reference}.".split(".") for reference in _references(patch)):
            # A clone's manifest has `registry` beside it, and means the one that is running.
            if top in found or top == "registry" or (top, child) in seen:
                continue
            seen.add((top, child))
            for folder in sorted(request.folders, key=lambda folder: folder != own):
                if _has(folder, top, child):
                    _refuse_namesake(patch, top, folder)
                    found[top] = folder
                    break
    return found


def _references(patch: Patch) -> Iterator[str]:
    yield from (target.reference for target in patch.targets if target.reference)
    yield from (name for target in patch.targets for name in target.using.values())
    yield from (block["call"] for block in patch.blocks() if "call" in block)


def _has(folder: str, top: str, child: str) -> bool:
    """A folder with no `__init__.py` may be mere data, so it must have the next name as well."""
    start = os.path.join(folder, top)
    endings = (".py", "/__init__.py", f"/{child}.py", f"/{child}/")
    return any(os.path.exists(start + ending) for ending in endings)


def _refuse_namesake(patch: Patch, top: str, folder: str) -> None:
    names = namespace(sys.modules.get(top))
    places = [names["__file__"]] if names.get("__file__") else list(names.get("__path__", ()))
    start = os.path.join(folder, top)
    own = {os.path.realpath(start + ending) for ending in ("", ".py", "/__init__.py")}
    if places and own.isdisjoint(map(os.path.realpath, places)):
        raise ReplacementError(
            f"{patch.label()}: its module {top!r} lies in {folder}, but one of that name is "
            f"already imported from {places[0]}. Rename one of them."
        )
