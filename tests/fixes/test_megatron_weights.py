"""Real megatron-core with fp32 parameters, padded buckets and offload."""

import json
import sys
from pathlib import Path

import pytest

from tests.fixes.jobs.megatron_weights import RANKS, SETTINGS, SETTINGS_BEFORE_0_21
from tests.support import launch, stack, standins

JOB = Path(__file__).parent / "jobs" / "megatron_weights.py"
before_0_20 = stack.needs("megatron-core", "<0.20", "Megatron 0.20 has mended it")
before_0_21 = stack.needs("megatron-core", "<0.21", "Megatron 0.21 has mended or refuses it")


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weights")
    env = standins.environment(standins.APEX, standins.MINDSPEED)
    launch.run(sys.executable, JOB, folder, env=env)
    return [json.loads((folder / f"rank-{rank}.json").read_text()) for rank in range(RANKS)]


@pytest.mark.parametrize(
    "setting",
    [*SETTINGS, *(pytest.param(name, marks=before_0_21) for name in SETTINGS_BEFORE_0_21)],
)
def test_a_job_trains_fine_tunes_and_resumes_bit_for_bit(ranks, setting):
    for seen in ranks:
        claims = seen["claims"][setting]
        assert claims == dict.fromkeys(claims, True)


def test_an_offloaded_fp32_model_starts_from_loaded_weights_without_a_reload(ranks):
    assert not ranks[0]["faults"]["fp32 model"]
    assert ranks[0]["fp32 model"]


def test_a_fully_reshardable_checkpoint_resumes_with_other_buckets(ranks):
    assert all(seen["other layout"] for seen in ranks)


def test_a_checkpoint_from_before_megatron_0_20_resumes(ranks):
    assert all(seen["older names"] for seen in ranks)


@before_0_20
def test_without_its_patch_an_fp32_parameter_is_given_the_state_of_another(ranks):
    errors = [seen["faults"]["fp32 gates"] or "" for seen in ranks]
    assert any(error.startswith("AssertionError: (torch.Size([") for error in errors)


@before_0_20
def test_without_its_patch_an_fp32_parameter_breaks_offload_and_the_plain_optimizer(ranks):
    faults = ranks[0]["faults"]
    assert faults["fp32 offload"] == "ValueError: can't optimize a non-leaf Tensor"
    assert "does not match model shape" in faults["fp32 gates, not distributed"]


def test_without_its_patch_a_rank_that_owns_only_padding_cannot_save(ranks):
    assert ranks[1]["faults"]["empty share"].startswith("AssertionError: empty bucket")


@before_0_20
def test_without_its_patch_padded_buckets_resume_from_wrong_values(ranks):
    assert not ranks[0]["faults"]["buckets"]


@before_0_21
def test_without_its_patch_offload_drops_loaded_weights_and_gradients(ranks):
    faults = ranks[0]["faults"]
    assert not faults["offloaded fine-tune"]
    assert not faults["fp32 gates on the card"]


@before_0_20
def test_without_its_patch_an_offloaded_optimizer_cannot_load(ranks):
    assert ranks[0]["faults"]["offloaded resume"].startswith("KeyError")
