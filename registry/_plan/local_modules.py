"""The replacement modules that lie beside a manifest."""

import os
import sys
from collections.abc import Iterable, Sequence

from registry._errors import ReplacementError
from registry._model import Patch
from registry._modules import namespace


class LocalModules:
    """Collects the top-level modules that patches name and that lie beside a manifest."""

    def __init__(self, folders: Sequence[str]) -> None:
        self.found: dict[str, str] = {}  # the folder of each
        self._folders = folders
        self._seen: set[tuple[str, str]] = set()

    def add(self, patch: Patch, import_paths: Iterable[str]) -> None:
        """Look for the modules of these dotted names, first beside the patch's own file."""
        for import_path in import_paths:
            top, _, rest = import_path.partition(".")
            child = rest.partition(".")[0]
            # A clone's manifest has `registry` beside it, and means the one that is running.
            if top in self.found or top == "registry" or (top, child) in self._seen:
                continue
            self._seen.add((top, child))
            own = os.path.dirname(patch.file or "")
            for folder in sorted(self._folders, key=lambda folder: folder != own):
                if _has(folder, top, child):
                    _refuse_namesake(patch, top, folder)
                    self.found[top] = folder
                    break


def predicates_of(patch: Patch) -> list[str]:
    return [block["call"] for block in patch.blocks() if "call" in block]


def replacements_of(patch: Patch) -> list[str]:
    import_paths = []
    for target in patch.targets:
        if target.import_path:
            import_paths.append(target.import_path)
        import_paths += target.using.values()
        import_paths += target.variants.values()
    return import_paths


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
