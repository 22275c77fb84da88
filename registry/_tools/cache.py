"""Where the tools keep what they can make again."""

import os
from pathlib import Path


def cache_folder(name: str) -> Path:
    """It may not exist yet."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(home, "patch-registry", name)
