"""The profile npu-transformers on real Transformers, with two ranks of the emulated NPU.

Each result has the calls of the norm, rotary and SwiGLU operators, and the largest relative error
against the same work unpatched, over the output, every gradient and the state dict.
"""

import os
from pathlib import Path
from unittest import mock

import pytest

import registry
from registry._tools.audit import recorder, summary
from tests.support import npu, scenarios

FP32 = 1e-5
FAMILIES = {
    "llama": [3, 2, 1],
    "mistral": [3, 2, 1],
    "qwen2": [3, 2, 1],
    "qwen3": [5, 2, 1],  # it also normalises queries and keys
    "granite": [3, 2, 1],
    "smollm3": [3, 2, 1],
    "gemma": [0, 2, 0],  # its norm scales by 1 + weight, and its activation is GELU
    "gemma2": [0, 2, 0],
    "olmo2": [0, 0, 1],  # it rounds at other points
    "cohere": [0, 0, 1],  # it rotates neighbours, through its own rotate_half
    "helium": [0, 0, 1],
    "phi3": [3, 0, 0],  # it rotates part of each head, and has one projection for gate and up
    "glm": [3, 0, 0],
    "gpt_neox": [0, 0, 0],
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("npu_transformers")
    (folder / recorder.MODE_FILE).write_text("compare")
    return folder


@pytest.fixture(scope="module")
def result(folder):
    if not npu.AVAILABLE:
        pytest.skip(npu.required.kwargs["reason"])
    script = Path(__file__).with_name("npu_transformers_ranks.py")
    with mock.patch.dict(os.environ, HF_HUB_OFFLINE="1"):
        return scenarios.collect(script, folder)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_gets_the_operators_for_the_code_that_it_shares_with_llama(result, family):
    run = (result("families", 0) | result("families", 1))[family]
    assert run["calls"] == FAMILIES[family]
    assert run["error"] < FP32


@pytest.mark.parametrize(
    ("setting", "calls", "error"),
    [
        ("bf16", [3, 2, 1], 0.05),
        ("fp16", [3, 2, 1], 0.007),
        ("swish", [3, 2, 1], FP32),
        ("gelu", [3, 2, 0], FP32),
        ("fp64", [0, 0, 0], 0),
        ("cpu", [0, 0, 0], 0),
    ],
)
def test_dtypes_devices_and_activations(result, setting, calls, error):
    run = result("settings")[setting]
    assert run["calls"] == calls
    assert run["error"] <= error


def test_each_is_switched_off_by_its_id(result):
    assert result("switched_off") == [[0, 2, 1], [3, 0, 1], [3, 2, 0]]


def test_a_call_that_the_operator_does_not_take_gives_exactly_the_originals_result(result):
    runs = result("refused_calls")
    assert runs
    assert runs == {name: {"calls": [0, 0, 0], "error": 0} for name in runs}


def test_the_emulated_operators_refuse_what_the_card_is_documented_to(result):
    assert set(result("operators_refuse")) == {True}


@pytest.mark.parametrize(
    ("hook", "swiglu"), [("others", 1), ("forward", 0), ("backward", 0), ("global", 0)]
)
def test_hooks_run_as_often_as_unpatched_and_a_hooked_activation_is_not_fused(result, hook, swiglu):
    run = result("hooks")[hook]
    assert (run["calls"][0], run["calls"][2]) == (3, swiglu)
    assert run["error"] < FP32


def test_lora_with_dropout_under_both_kinds_of_gradient_checkpointing(result):
    for run in result("lora_and_checkpointing"):
        assert run["calls"] == [5, 4, 2]
        assert run["error"] < FP32


@pytest.mark.parametrize("rank", [0, 1])
def test_it_trains_with_npu_fsdp2_lora_and_checkpointing(result, rank):
    run = result("sharded_training", rank)
    assert run["calls"] == [10, 8, 4]
    assert run["error"] < FP32


def test_compare_finds_agreement_on_both_ranks_and_changes_no_weight(result, folder):
    assert result("compared", 0) is result("compared", 1) is True
    audit = summary.summarise(folder, [], [])
    called = [t["compare"] for t in audit["targets"] if t["calls"] and "compare" in t]
    assert audit["processes"] == 2
    assert [(one["agrees"], one["detail"]) for one in called] == [(True, "")] * 3
    assert all(one["max_error"] > 0 for one in called)


def test_a_patched_model_can_be_copied_and_pickled(result):
    assert result("copied_models")["calls"] == [3, 2, 1]
    assert result("copied_models")["error"] < FP32


def test_a_function_that_kernels_made_a_layer_stays_one_and_keeps_its_hooks(result):
    run = result("decorated_elsewhere")
    assert run["calls"] == [0, 2, 0]
    assert run["error"] < FP32
    assert run["is_layer"] == run["was_layer"]


def test_remote_code_stays_patched_when_its_file_runs_again_unless_it_became_unlike(result):
    run = result("remote_code")
    assert run["module"].startswith("transformers_modules.")
    loaded, (changed, earlier_model), (unlike, _) = run["calls"]
    assert (loaded, changed, earlier_model, unlike, run["after"]) == (3, 3, 3, 0, 0)


def test_off_an_npu_the_patches_are_skipped(monkeypatch, states):
    monkeypatch.setenv("PATCH_REGISTRY_DEVICE", "cpu")
    assert list(states(registry.plan(profile="npu-transformers")).values()) == ["skipped"] * 3
