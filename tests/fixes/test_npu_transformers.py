"""The guards of npu-transformers' kernels, on real Transformers and an NPU.

Each result has the calls of the operators for the norm, the rotary embedding, SwiGLU and the
experts; the largest relative error against the same work unpatched; and what `status` says of the
calls that were passed on.
"""

import pytest

import registry
from tests.support import npu_jobs, stack

FP32 = 1e-5
HAS_EXPERTS = stack.has("transformers", ">=5")
PATCHES = ["npu-rms-norm", "npu-rotary", "npu-swiglu", *["npu-experts"] * HAS_EXPERTS]
NONE = [0, 0, 0, 0]


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return npu_jobs.collect("npu_kernels.py", tmp_path_factory.mktemp("kernels"))


@pytest.mark.parametrize(
    ("setting", "calls", "error", "reason"),
    [
        ("fp16", [3, 2, 1, 0], 0.007, None),
        ("swish", [3, 2, 1, 0], FP32, None),
        ("gelu", [3, 2, 0, 0], FP32, "the activation is not SiLU"),
        ("cpu", NONE, 0, "the input is not on the NPU"),
    ],
)
def test_dtypes_devices_and_activations(result, setting, calls, error, reason):
    run = result("settings")[setting]
    assert run["calls"] == calls
    assert run["error"] <= error
    assert run["passed on"] == ([f"it has passed calls on: {reason}"] if reason else [])


@pytest.mark.parametrize("patch", PATCHES)
def test_an_id_switches_off_its_whole_kind_of_kernel_and_no_other(result, patch):
    calls = result("switched_off")[patch]
    assert [name for name, count in zip(PATCHES, calls, strict=False) if not count] == [patch]


def test_a_call_that_the_operator_does_not_take_is_passed_on_with_a_reason(result):
    runs = result("refused_calls")
    assert runs
    for name, run in runs.items():
        assert (run["calls"], run["error"], len(run["passed on"])) == (NONE, 0, 1), name


def test_angles_are_prepared_once_until_they_change_and_are_not_kept_alive(result):
    run = result("angles_that_need_preparing")
    assert (run["others"], run["kept"], run["alive"]) == ([0, 0, 1], 0, False)
    assert run["error"] < FP32


def test_selective_checkpointing_meets_the_same_operators_in_both_passes(result):
    assert result("selective_checkpointing")["calls"] == [2, 4, 0, 0]
    assert result("selective_checkpointing")["error"] < FP32


def test_checkpointing_does_not_hide_that_a_saved_input_was_changed(result):
    run = result("residual_added_in_place")
    assert not run["unpatched"]
    assert "changed in place" in run["patched"]
    assert "disable=['npu-rms-norm']" in run["patched"]
    assert run["out of place"]["calls"] == [2, 0, 0, 0]
    assert run["out of place"]["error"] < 0.05


@pytest.mark.parametrize("cann", ["9.1.0", "8.5.0"])
def test_one_plus_a_small_weight_is_not_rounded_to_bf16(result, cann):
    run = result("small_weights")[cann]
    assert run["calls"] == [1, 0, 0, 0]
    assert run["share"] < 0.01


def test_swiglu_is_fused_under_zero_3s_hooks_and_all_ranks_leave_out_the_same_calls(result):
    assert result("under_zero_3") == {"swiglu": 1, "recorded": [0, 1]}


def test_shapes_that_the_card_refuses_with_the_heads_second_are_fused_all_the_same(result):
    runs = result("awkward_rotary_shapes")
    assert len(runs) == 5
    for name, run in runs.items():
        assert run["calls"] == [0, 2, 0, 0], name
        assert run["error"] < FP32, name


def test_it_compiles_to_one_graph_with_the_operators_in_it(result):
    assert result("compiled")["calls"] == [6, 2, 1, 0]
    assert result("compiled")["error"] < FP32


@pytest.mark.parametrize("patch", PATCHES)
def test_a_second_derivative_names_the_patch_to_switch_off_and_is_right_then(result, patch):
    run = result("second_derivatives")[patch]
    for error in run["errors"]:
        assert error.startswith("PatchError")
        assert f"disable=['{patch}']" in error
    assert run["error"] == 0


@pytest.mark.parametrize("patch", PATCHES)
def test_forward_mode_and_torch_func_run_the_original(result, patch):
    run = result("other_derivatives")[patch]
    if not run.get("refused alike"):
        assert (run["calls"], run["error"]) == (NONE, 0)


@pytest.mark.parametrize(
    ("hook", "swiglu"), [("others", 1), ("forward", 0), ("backward", 0), ("global", 0)]
)
def test_hooks_run_as_often_as_unpatched_and_a_hooked_activation_is_not_fused(result, hook, swiglu):
    run = result("hooks")[hook]
    assert (run["calls"][0], run["calls"][2]) == (3, swiglu)
    assert run["error"] < FP32


def test_a_patched_model_can_be_copied_and_pickled(result):
    assert result("copied_models")["calls"] == [3, 2, 1, 0]
    assert result("copied_models")["error"] < FP32


def test_a_layer_that_holds_the_unpatched_rotary_function_is_saved_and_copied_with_it(result):
    run = result("layers_that_hold_the_rotary_function")
    assert "not the same object" in run["without"]
    assert run["held"] == [True] * 4


def test_a_function_that_kernels_made_a_layer_stays_one_and_keeps_its_hooks(result):
    run = result("decorated_elsewhere")
    assert run["calls"] == [0, 2, 0, 0]
    assert run["error"] < FP32
    assert run["is_layer"] == run["was_layer"]


def test_a_helper_that_is_assigned_after_the_profile_is_not_cut_out(result):
    run = result("helper_assigned_later")
    assert (run["calls"], run["error"]) == (NONE, 0)
    assert "rotate_half is no longer upstream's" in run["passed on"][0]


def test_remote_code_stays_patched_when_its_file_runs_again_unless_it_became_unlike(result):
    run = result("remote_code")
    assert run["module"].startswith("transformers_modules.")
    loaded, (changed, earlier_model), (unlike, _) = run["calls"]
    assert (loaded, changed, earlier_model, unlike, run["after"]) == (3, 3, 3, 0, 0)


def test_off_an_npu_the_patches_are_skipped(monkeypatch, states):
    monkeypatch.setenv("PATCH_REGISTRY_DEVICE", "cpu")
    assert set(states(registry.plan(profile="npu-transformers")).values()) == {"skipped"}
