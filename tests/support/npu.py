"""Put a new process on an NPU: this machine's card if it has one, and else the test bed."""

import os
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support.bed import build, card

HAS_CARD = any(Path("/dev").glob("davinci[0-9]*"))
OBSTACLE = None if HAS_CARD else build.obstacle()
AVAILABLE = OBSTACLE is None

FP8_CHIP = "Ascend950PR"  # it casts to float8, and has _scaled_mm

required = pytest.mark.skipif(not AVAILABLE, reason=f"needs an NPU, but {OBSTACLE}")
bed_required = pytest.mark.skipif(
    HAS_CARD or not AVAILABLE, reason=f"needs the test bed, but {OBSTACLE or 'there is a card.'}"
)


def environment(*paths, chip=None, cann=None):
    """Variables to add to the process's own. `paths` go on its PYTHONPATH too.

    `chip` and `cann` are what the bed poses as, such as "Ascend310P3" and "8.2.RC1". A card cannot
    pose, so there a test that asks for either is skipped.
    """
    if HAS_CARD:
        if chip or cann:
            pytest.skip("a card cannot pose as another")
        if not find_spec("torch_npu"):
            raise build.BedError("this machine has a card, which needs torch-npu to be installed.")
        return {"PYTHONPATH": _in_front_of("PYTHONPATH", *paths, build.ROOT)}
    wheel, toolkit = build.ensure()
    return {
        "PYTHONPATH": _in_front_of("PYTHONPATH", wheel, *paths, build.ROOT),
        "LD_LIBRARY_PATH": _in_front_of("LD_LIBRARY_PATH", toolkit / "lib64"),
        "ASCEND_HOME_PATH": str(toolkit),
        "ASCEND_OPP_PATH": str(toolkit / "opp"),
        "TASK_QUEUE_ENABLE": "0",  # operators launch in the caller's thread
        "PYTORCH_NPU_ALLOC_CONF": "expandable_segments:False",  # the stand-in maps no pages
        "PATCH_REGISTRY_DEVICE": "npu",
        card.CHIP_VARIABLE: chip or os.environ.get(card.CHIP_VARIABLE, card.DEFAULT_CHIP),
        card.CANN_VARIABLE: cann or os.environ.get(card.CANN_VARIABLE, card.DEFAULT_CANN),
    }


def skip_unless_available():
    """What the mark `required` does, for a fixture."""
    if not AVAILABLE:
        pytest.skip(required.kwargs["reason"])


def _in_front_of(variable, *paths):
    entries = [*paths, os.environ.get(variable)]
    return os.pathsep.join(str(entry) for entry in entries if entry)
