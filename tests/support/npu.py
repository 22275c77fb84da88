"""Put a new process on the emulated NPU."""

import os
from pathlib import Path

from tests.support import stack

EMULATOR = Path(__file__).parent / "emulated_npu"
AVAILABLE = stack.has("torch", ">=2.10")
required = stack.needs("torch", ">=2.10", "the emulated NPU needs torch 2.10 or later")


def environment(*paths):
    """Variables to add to the process's own. `paths` go on its PYTHONPATH too."""
    entries = [EMULATOR, *paths, os.environ.get("PYTHONPATH")]
    return {
        "PYTHONPATH": os.pathsep.join(str(entry) for entry in entries if entry),
        "PATCH_REGISTRY_DEVICE": "npu",
    }
