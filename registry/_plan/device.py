"""Which accelerator this machine has, found without torch and without starting a runtime."""

import os
import re
import sys
from functools import cache

from registry._errors import ConstraintError, suggest
from registry._model import DEVICES

_DEVICE_FOLDER = "/dev"

# Run in a process of its own: loading a vendor's library here could make a later fork unsafe.
_ASK_ASCEND = """
import ctypes
ask = ctypes.CDLL("libascendcl.so").aclrtGetSocName
ask.restype = ctypes.c_char_p
print("\\nchip:", ask().decode(), flush=True)
"""


def device() -> str:
    """`npu` or `cuda` if such a card is there and visible, else `cpu`."""
    if forced := os.environ.get("PATCH_REGISTRY_DEVICE", "").strip().lower():
        if forced not in DEVICES:
            raise ConstraintError(
                f"PATCH_REGISTRY_DEVICE is {forced!r}, not cpu, cuda or npu."
                + suggest(forced, DEVICES)
            )
        return forced
    nodes = os.listdir(_DEVICE_FOLDER) if os.path.isdir(_DEVICE_FOLDER) else []
    for kind, node, variable in (
        ("npu", r"davinci\d+", "ASCEND_RT_VISIBLE_DEVICES"),
        ("cuda", r"nvidia\d+", "CUDA_VISIBLE_DEVICES"),
    ):
        cards = sum(1 for name in nodes if re.fullmatch(node, name))
        if cards and _any_visible(os.environ.get(variable)):
            return kind
    return "cpu"


def soc() -> str | None:
    """The Ascend chip's name, such as `Ascend910B3`. None off an NPU."""
    if forced := os.environ.get("PATCH_REGISTRY_SOC", "").strip():
        return forced
    return _ask_ascend() if device() == "npu" else None


def _any_visible(selection: str | None) -> bool:
    """Both runtimes stop reading the list at its first entry that names no card, such as -1."""
    return selection is None or re.match(r"\s*(\d|GPU-|MIG-)", selection) is not None


@cache
def _ask_ascend() -> str:
    import subprocess

    command = [sys.executable, "-I", "-S", "-c", _ASK_ASCEND]
    try:
        answer = subprocess.run(command, capture_output=True, errors="replace", timeout=60)
        # The driver writes log lines of its own to standard output.
        return str(re.findall(r"^chip: (\S+)", answer.stdout, re.MULTILINE)[0])
    except (OSError, IndexError, subprocess.SubprocessError) as error:
        raise ConstraintError(
            "a condition needs the chip's name, and libascendcl.so did not give it. "
            "Source CANN's set_env.sh, or set PATCH_REGISTRY_SOC."
        ) from error
