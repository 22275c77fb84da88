"""From the arguments of `apply` and `plan` to a selection."""

import os
from collections.abc import Iterable, Sequence

from registry._bundle import BUILTIN_MANIFEST, find_manifest
from registry._errors import ManifestError, suggest
from registry._model import Manifest
from registry._plan.select import Selection, as_names, from_environment, select

Names = str | Iterable[str] | None
ManifestPath = str | os.PathLike[str] | None


def request(
    profile: Names, manifest: ManifestPath, enable: Names, disable: Names, registered: Sequence[str]
) -> Selection:
    """Read the manifest, if one is needed, and select from it."""
    profiles, enabled, disabled = as_names(profile), as_names(enable), as_names(disable)
    switches = {
        "enable": enabled,
        "disable": disabled,
        "PATCH_REGISTRY_ENABLE": from_environment("PATCH_REGISTRY_ENABLE"),
        "PATCH_REGISTRY_DISABLE": from_environment("PATCH_REGISTRY_DISABLE"),
    }
    enabled += switches["PATCH_REGISTRY_ENABLE"]
    is_builtin = os.path.realpath(find_manifest(manifest)) == BUILTIN_MANIFEST
    if profiles or manifest or not is_builtin or {*enabled, *switches["disable"]} - {*registered}:
        from registry._manifest import load

        declared = load(manifest)
    else:
        declared = Manifest()
    known = {*declared.patches, *registered}
    problems = [
        f"{declared.file}: there is no patch {id_!r}, which {source} names.{suggest(id_, known)}"
        for source, ids in switches.items()
        for id_ in ids
        if declared.file and id_ not in known
    ]
    if problems:
        raise ManifestError("\n".join(problems))
    return select(declared, profiles, enabled, disabled)
