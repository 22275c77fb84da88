"""The FP8 profiles through a real Trainer under FSDP2, on two ranks."""

from pathlib import Path

import pytest

from tests.support import fp8, npu, scenarios, stack

ALL_GATHER = ["all_gather", "all_gather_from_bf16", "all_gather_with_the_npu_cast"]


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    script = Path(__file__).parent / "jobs/fp8_ranks.py"
    folder = tmp_path_factory.mktemp("fp8")
    return scenarios.collect(script, folder, fp8.STANDIN_TE, chip=npu.FP8_CHIP)


@pytest.mark.parametrize("scenario", [*ALL_GATHER, "rowwise_with_checkpointing"])
def test_exactly_the_eligible_layers_train_in_fp8(result, scenario):
    run = result(scenario)
    assert set(run["converted"]) == fp8.PROJECTIONS
    assert not fp8.PROJECTIONS & set(run["unchanged"])
    assert run["losses"][-1] < run["losses"][0]
    assert run["masters"] == ["torch.float32"]


@pytest.mark.parametrize("scenario", ["all_gather", "rowwise_with_checkpointing"])
def test_the_trained_model_runs_under_inference_mode(result, scenario):
    assert result(scenario)["infers"]


@pytest.mark.parametrize("scenario", ALL_GATHER)
def test_all_gather_shards_float8_aware_weights(result, scenario):
    assert result(scenario)["shards"] == ["WeightWithDynamicFloat8CastTensor"]


@stack.needs("accelerate", ">=1.14", "Accelerate upcasts before sharding from 1.14")
def test_accelerates_own_upcast_misses_wrapped_weights(result):
    assert "uniform original parameter dtype" in result("all_gather_from_bf16_without_the_upcast")


def test_the_npu_cast_works_beside_all_gather(result):
    assert result("all_gather_with_the_npu_cast")["head"] == "torch.float32"


def test_only_the_first_rank_gives_the_summary_though_logging_is_not_set_up(result):
    assert result("rowwise_with_checkpointing")["said"] == [
        "FP8: converted 7 of 8 linear layers of FSDPLlamaForCausalLM; "
        "left lm_head: '*lm_head*' in fp8_skip"
    ]
    assert result("rowwise_with_checkpointing", rank=1)["said"] == []


def test_te_stand_in_layers_get_the_recipe_which_accelerate_alone_withholds(result):
    assert result("te_recipe_alone") == [None] * 3
    assert result("te_profile") == [16] * 3


@pytest.mark.parametrize("whose", ["accelerates", "the_models"])
def test_a_recomputed_forward_pass_gets_it_too(result, whose):
    assert result("te_checkpointing_without_the_fix") == [16, None] * 3
    assert result(f"te_with_{whose}_checkpointing") == [16, 16] * 3
