"""Launch the jobs that test the profiles for Transformers on an NPU."""

import os

from tests.support import npu, scenarios

# `make test-families` sets this, to run every family and every way of training.
SWEEP = bool(os.environ.get("NPU_SWEEP"))


def collect(job, folder, ranks=1, **variables):
    """A look-up of the results of a script in tests/fixes/jobs."""
    npu.skip_unless_available()
    script = scenarios.ROOT / "tests/fixes/jobs" / job
    return scenarios.collect(script, folder, ranks=ranks, HF_HUB_OFFLINE="1", **variables)
