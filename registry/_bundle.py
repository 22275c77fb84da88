"""Where manifests are: the one that ships with this package, and those of other packages."""

import os
import sys

from registry._errors import ManifestError
from registry._model import is_dotted
from registry._modules import namespace, spec_of
from registry._start import MANIFEST_AS_GIVEN, MANIFEST_FROM_HERE

PACKAGE = os.path.dirname(os.path.realpath(__file__))
CHECKOUT = None if os.path.exists(f"{PACKAGE}/patches.yaml") else os.path.dirname(PACKAGE)
BUILTIN_MANIFEST = os.path.join(CHECKOUT or PACKAGE, "patches.yaml")


def chosen_manifest(given: "str | os.PathLike[str] | None") -> str:
    """The manifest to use: the argument, the variable, `./patches.yaml`, or the bundled one."""
    if given:
        return os.fspath(given)
    if named := os.environ.get("PATCH_REGISTRY_MANIFEST"):
        return _from_where_the_job_began(named)
    return "patches.yaml" if os.path.exists("patches.yaml") else "builtin"


def _from_where_the_job_began(name: str) -> str:
    """A relative path in the variable was typed in a folder that the program may have left."""
    if name == "builtin":
        return name
    # The shell's PWD serves a program that changed its folder before it imported registry.
    candidates = [name, os.path.join(os.environ.get("PWD", ""), name)]
    if name == MANIFEST_AS_GIVEN and os.path.abspath(name) != MANIFEST_FROM_HERE:
        candidates.insert(0, MANIFEST_FROM_HERE or name)
    return next(filter(os.path.isfile, candidates), name)


def file_of(name: str, folder: str = "") -> str:
    """The file that `builtin`, `package:path`, or a path from `folder` stands for."""
    if name == "builtin":
        return BUILTIN_MANIFEST
    if not is_in_package(name, folder):
        return os.path.join(folder, os.path.expanduser(name))
    package, _, path = name.partition(":")
    spec = spec_of(package)
    roots = namespace(sys.modules.get(package)).get("__path__")
    roots = list(roots or (spec and spec.submodule_search_locations) or ())
    if not roots:
        raise ManifestError(f"{name}: there is no package {package!r}. Install it.")
    for file in (os.path.join(root, path) for root in roots):
        if os.path.isfile(file):
            return file
    raise ManifestError(
        f"{name}: the package {package!r} in {roots[0]} has no file {path}. If it is yours, list "
        "the file as package data."
    )


def is_in_package(name: str, folder: str = "") -> bool:
    package, colon, _ = name.partition(":")
    return bool(colon) and is_dotted(package) and not os.path.exists(os.path.join(folder, name))
