"""Launch the jobs that test the profiles for Transformers on an NPU."""

import os

from tests.support import npu, scenarios

# `make test-families` sets this, to run every family and every way of training.
SWEEP = bool(os.environ.get("NPU_SWEEP"))

SETTINGS = {
    "HF_HUB_OFFLINE": "1",
    # Unless `CI` is set, torch only warns of a compiled operator that returns its own input.
    "TORCHINDUCTOR_ERROR_ON_CUSTOM_OP_ALIASING": "1",
}


def collect(job, folder, ranks=1, **variables):
    """A look-up of the results of a script in tests/fixes/jobs."""
    npu.skip_unless_available()
    script = scenarios.ROOT / "tests/fixes/jobs" / job
    return scenarios.collect(script, folder, ranks=ranks, **SETTINGS, **variables)
