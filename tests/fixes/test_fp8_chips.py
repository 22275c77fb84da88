"""The profile fp8 on Ascend chips that cannot multiply in FP8, as the test bed poses as them."""

from pathlib import Path

from tests.support import npu, scenarios

JOB = Path(__file__).parent / "jobs" / "fp8_chip.py"
pytestmark = npu.bed_required


def test_a_910b_is_refused_and_can_go_on_in_bf16(tmp_path):
    result = scenarios.collect(JOB, tmp_path, ranks=1, chip="Ascend910B3")
    assert "nothing is cast to or from float8" in result("with_the_plain_recipe")
    seen = result("with_the_profile")
    for error in seen["errors"]:
        assert error.startswith("FP8Error: Device 'npu")
        assert "cannot cast to float8" in error
    assert seen["back to bf16"] is None


def test_a_950dt_trains_with_an_emulated_multiplication(tmp_path):
    result = scenarios.collect(JOB, tmp_path, ranks=1, chip="Ascend950DT")
    assert "_scaled_mm" in result("with_the_plain_recipe")
    seen = result("with_the_profile")
    assert seen["errors"] == [None] * 3
    assert "is an Ascend 950DT" in seen["warnings"]
