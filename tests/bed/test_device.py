"""The real torch_npu on the bed. Each check is a function of a job, which asserts for itself."""

import re
from pathlib import Path

import pytest

from tests.support import npu, scenarios

pytestmark = npu.bed_required

JOBS = {
    "plain": {"ranks": 2},
    "fused": {"ranks": 1},
    "older": {"ranks": 1, "chip": "Ascend310P3", "cann": "8.2.RC1"},
    "newer": {"ranks": 1, "chip": npu.FP8_CHIP},
}


def script_of(job):
    return Path(__file__).parent / f"jobs/{job}.py"


def checks():
    """The jobs import torch_npu, which this process cannot, so their names are read as text."""
    for job in JOBS:
        for name in re.findall(r"^def (test_\w+)", script_of(job).read_text(), re.MULTILINE):
            yield job, name


@pytest.fixture(scope="module")
def results():
    return {}


@pytest.mark.parametrize(("job", "check"), list(checks()))
def test_on_the_bed(results, tmp_path_factory, job, check):
    if job not in results:
        results[job] = scenarios.collect(script_of(job), tmp_path_factory.mktemp(job), **JOBS[job])
    for rank in range(JOBS[job]["ranks"]):
        assert results[job](check, rank) is None
