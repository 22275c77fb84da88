"""Where the files that ship with the package are."""

import os

PACKAGE = os.path.dirname(os.path.realpath(__file__))
CHECKOUT = None if os.path.exists(f"{PACKAGE}/patches.yaml") else os.path.dirname(PACKAGE)
BUILTIN_MANIFEST = os.path.join(CHECKOUT or PACKAGE, "patches.yaml")


def find_manifest(given: "str | os.PathLike[str] | None") -> str:
    """The manifest to use: the argument, the variable, `./patches.yaml`, or the bundled one."""
    local = "patches.yaml" if os.path.exists("patches.yaml") else "builtin"
    chosen = given or os.environ.get("PATCH_REGISTRY_MANIFEST") or local
    return BUILTIN_MANIFEST if chosen == "builtin" else os.path.expanduser(chosen)
