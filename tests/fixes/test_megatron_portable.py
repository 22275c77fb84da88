"""Real megatron-core without CUDA extensions: gradients on the CPU, dtypes on an NPU."""

import importlib
import itertools
from pathlib import Path

import pytest

import registry
from tests.support import npu, standins

WORKER = Path(__file__).parent / "jobs/megatron_portable_worker.py"
UNCONVERTED = ["tuple", "float32", ["list", "bfloat16", "float16"], "int64", "None"]
CONVERTED = {
    "down": ["tuple", "bfloat16", ["list", "bfloat16", "float16"], "int64", "None"],
    "up": ["tuple", "float32", ["list", "float32", "float32"], "int64", "None"],
}
either_order = pytest.mark.parametrize("order", ["before", "after"])


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    npu.skip_unless_available()
    env = npu.environment() | {"OMP_NUM_THREADS": "1"}
    return {
        order: standins.observe(WORKER, tmp_path_factory.mktemp(order), order, env=env)
        for order in ("before", "after")
    }


@pytest.mark.parametrize("moment", ["unpatched", "reverted"])
def test_without_the_profile_fusion_is_refused_and_npu_tensors_are_passed_over(seen, moment):
    found = seen["after"][moment]
    assert "fused_weight_gradient_mlp_cuda module is not found" in found["fusion"]
    assert found["import"].startswith("ModuleNotFoundError")
    assert found["npu"] == {"down": UNCONVERTED, "up": UNCONVERTED}
    assert found["cpu"] == CONVERTED


@either_order
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("fp32", 1e-5), ("bf16 into fp32", 0.07), ("bf16", 0.07)]
)
def test_fused_gradients_match_the_unfused_ones(seen, order, dtype, tolerance):
    fused, unfused = seen[order]["gradients"][dtype]
    assert max(map(abs, unfused)) > 10  # where one bf16 rounding is 0.0625
    assert fused == pytest.approx(unfused, abs=tolerance, rel=0)


def test_the_kernel_takes_no_rows_sums_in_fp32_and_builds_no_graph(seen):
    assert seen["before"]["kernel"] == {"no rows": [[1, 1]] * 3, "sum": 257, "tracked": False}


@either_order
@pytest.mark.parametrize("device", ["cpu", "npu"])
def test_tensors_of_any_device_are_converted(seen, order, device):
    assert seen[order]["patched"][device] == CONVERTED


@either_order
def test_both_patches_are_applied(seen, order):
    expected = {"megatron-wgrad": "applied", "megatron-dtype-converters": "applied"}
    assert seen[order]["status"] == expected


def test_revert_removes_the_extension_though_megatron_has_imported_it(seen):
    assert seen["before"]["reverted"]["import"].startswith("ModuleNotFoundError")
    assert "fused_weight_gradient_mlp_cuda" in seen["before"]["reverted"]["fusion"]


@either_order
def test_it_can_be_applied_again(seen, order):
    expected = {"fusion": None, "import": None, "cpu": CONVERTED, "npu": CONVERTED}
    assert seen[order]["applied again"] == expected


@pytest.mark.parametrize(
    "module", ["fused_weight_gradient_mlp_cuda", "mindspeed.ops.npu_matmul_add"]
)
def test_the_kernels_of_apex_and_of_mindspeed_are_left_alone(tmp_path, monkeypatch, module):
    monkeypatch.syspath_prepend(tmp_path)
    assert standins.states(registry.plan("megatron-portable"))["megatron-wgrad"] == "pending"
    for folder in itertools.accumulate(module.split("."), Path.joinpath, initial=tmp_path):
        folder.mkdir(exist_ok=True)
        (folder / "__init__.py").touch()
    importlib.invalidate_caches()
    assert standins.states(registry.plan("megatron-portable"))["megatron-wgrad"] == "skipped"
