"""Whether the module of a replacement can still be imported, or takes a name that is gone."""

from collections.abc import Collection, Iterator
from pathlib import Path

from registry._modules import package_of
from registry._source.reader.definition import define
from registry._source.reader.homes import Homes
from registry._source.reader.imports import Imports
from registry._source.reader.reader import Reader
from registry._source.reader.things import Module
from registry._tools.upgrade.report import Assessment, Weight


class ImportCheck:
    """`created` are the paths that patches supply. `upstreams` are the top-level packages that the
    manifest patches or that `--against` names."""

    def __init__(
        self, reader: Reader, created: Collection[str], upstreams: Collection[str]
    ) -> None:
        self._reader = reader
        self._imports = Imports(reader)
        self._created = created
        self._upstreams = upstreams

    def failures(self, name: str, manifest: str | None) -> Iterator[Assessment]:
        """The imports that would fail on the way to the dotted `name`."""
        for module in self._modules(name, manifest):
            for path, line, absence in self._imports.of(module):
                if absence is None or self._is_created(path):
                    continue
                fact = f"line {line} of {module.name} imports {path}, but {absence.cause}"
                if package_of(path) in (*self._upstreams, module.top):
                    hint = Homes(self._reader).hint(path, absence)
                    detail = f"{name} cannot be imported: {fact}.{hint}"
                    yield Assessment("missing", detail, Weight.MISSING)
                else:  # C code may add the name, as it fills `numpy.dtypes`
                    detail = f"{name} may fail to import: {fact} in its source."
                    yield Assessment("unknown", detail, Weight.UNKNOWN)

    def _is_created(self, path: str) -> bool:
        """A patch that creates a name also creates the modules on the way to it."""
        for created in self._created:
            if f"{path}.".startswith(f"{created}.") or created.startswith(f"{path}."):
                return True
        return False

    def _modules(self, name: str, manifest: str | None) -> Iterator[Module]:
        """Where it is named and where it is defined, and the author's modules that those import.

        Other packages are not followed any further: reading all of torch would take a minute.
        """
        defined = define(self._reader, name).defined or name
        todo = self._imports.modules_on(name)[-1:] + self._imports.modules_on(defined)[-1:]
        todo += (one for one in self._imports.modules_on(name) if _is_own(one, manifest))
        seen = set()
        for module in todo:
            if module in seen:
                continue
            seen.add(module)
            yield module
            for imported in self._imports.of(module):
                behind = self._imports.modules_on(imported.path)
                todo += (one for one in behind if _is_own(one, manifest))


def _is_own(module: Module, manifest: str | None) -> bool:
    """Whether its top-level package lies beside the manifest, or has the manifest in it."""
    while module.parent:
        module = module.parent
    if manifest is None:
        return False
    for place in module.location.folders or filter(None, [module.location.file]):
        top = Path(place).resolve()
        if top.parent == Path(manifest).parent or top in Path(manifest).parents:
            return True
    return False
