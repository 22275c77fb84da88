"""Where the files that ship with the package are."""

import os

PACKAGE = os.path.dirname(os.path.realpath(__file__))
CHECKOUT = None if os.path.exists(f"{PACKAGE}/patches.yaml") else os.path.dirname(PACKAGE)
BUILTIN_MANIFEST = os.path.join(CHECKOUT or PACKAGE, "patches.yaml")
