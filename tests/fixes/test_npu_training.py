"""npu-transformers in the ways in which people train, and its kernel for experts.

`calls` are those of the operators for the norm, the rotary embedding, SwiGLU and the experts. An
error is the largest relative one against the same work unpatched, gradients included.
"""

import pytest

from registry._tools.audit import recorder, summary
from tests.support import npu_jobs, stack

FP32, BF16 = 1e-5, 0.06
HAS_EXPERTS = stack.has("transformers", ">=5.2")
needs_experts = pytest.mark.skipif(not HAS_EXPERTS, reason="experts have no extension point")

# For each kind of model: the calls in a step, and in one that recomputes its layers.
CALLS = {"dense": ([9, 4, 2, 0], [17, 8, 4, 0])}
if HAS_EXPERTS:
    CALLS["hybrid"] = [8, 2, 2, 0], [15, 4, 4, 0]
    CALLS["experts"] = [9, 4, 2, 2], [17, 8, 4, 4]
KINDS = list(CALLS)
# Compiling and sharding are slow, so these get only the last kind unless it is a sweep.
SLOW_KINDS = KINDS if npu_jobs.SWEEP else KINDS[-1:]


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    kinds = {"KINDS": " ".join(KINDS), "COMPILED_KINDS": " ".join(SLOW_KINDS)}
    return npu_jobs.collect("npu_training.py", tmp_path_factory.mktemp("training"), **kinds)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    (folder / recorder.MODE_FILE).write_text("compare")
    return folder


@pytest.fixture(scope="module")
def ranks(folder):
    return npu_jobs.collect("npu_ranks.py", folder, ranks=2, KINDS=" ".join(SLOW_KINDS))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("mode", ["bf16", "autocast", "fp32 norms"])
def test_every_layer_is_fused_in_mixed_precision(result, kind, mode):
    run = result("modes")[f"{kind}, {mode}"]
    assert (run["calls"], run["passed on"]) == (CALLS[kind][0], [])
    assert run["error"] < BF16


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("mode", ["checkpointing", "reentrant checkpointing"])
def test_lora_under_gradient_checkpointing(result, kind, mode):
    run = result("modes")[f"{kind}, LoRA and {mode}"]
    assert run["calls"] == CALLS[kind][1]
    assert run["error"] < FP32


@pytest.mark.parametrize("kind", SLOW_KINDS)
def test_a_model_compiles_to_one_graph_with_the_operators_in_it(result, kind):
    assert result("compiled")[kind]["calls"] == CALLS[kind][0]
    assert result("compiled")[kind]["error"] < FP32


@pytest.mark.parametrize("kind", SLOW_KINDS)
@pytest.mark.parametrize("rank", [0, 1])
def test_it_trains_with_npu_fsdp2(ranks, kind, rank):
    run = ranks("sharded_training", rank)[kind]
    in_a_step = CALLS[kind][kind == "dense"]  # which has LoRA and checkpointing too
    assert run["calls"] == [2 * calls for calls in in_a_step]
    assert run["error"] < 1e-3  # of what the steps have changed in a weight


def test_sharded_operands_are_passed_on(ranks):
    run = ranks("sharded_operands")
    assert (run["calls"], run["error"]) == ([0, 0, 0, 0], 0)
    assert "tensor parallelism" in run["passed on"][0]


def test_compare_finds_agreement_on_both_ranks_and_changes_no_weight(ranks, folder):
    assert ranks("compared", 0) is ranks("compared", 1) is True
    audit = summary.summarise(folder, [], [])
    called = [target for target in audit["targets"] if target["calls"] and "compare" in target]
    assert audit["processes"] == 2
    patches = {"npu-rms-norm", "npu-rotary", "npu-swiglu", *["npu-experts"] * HAS_EXPERTS}
    assert {target["patch"] for target in called} == patches
    for target in called:
        assert (target["compare"]["agrees"], target["compare"]["detail"]) == (True, ""), target
    assert any(target["compare"]["max_error"] > 0 for target in called)


@needs_experts
def test_experts_of_each_layout_agree_with_their_own_loop_which_stays_a_choice(result):
    """Five of the eight get no token, and the bed makes their weight gradient NaN."""
    runs = result("layouts")
    assert len(runs) == 4
    for layout, run in runs.items():
        assert run["matmuls"] == [0, 6], layout
        assert run["error"] < FP32, layout


@stack.needs("transformers", ">=5.27", "older experts have no such forms")
def test_experts_without_a_gate_or_with_a_norm(result):
    for run in result("other_forms"):
        assert run["calls"][3] == 1
        assert run["error"] < FP32


@needs_experts
def test_frozen_experts_get_no_weight_gradient(result):
    assert result("frozen")["matmuls"] == 4
    assert result("frozen")["error"] < FP32


@needs_experts
def test_compiled_experts_take_any_number_of_tokens(result):
    run = result("compiled_experts")
    assert run["matmuls"] == 3 * 6
    assert max(run["errors"]) < FP32


@needs_experts
@pytest.mark.parametrize("reason", ["parallelism", "CANN 8.3", "1,024"])
def test_experts_that_the_operators_cannot_take_are_passed_on(result, reason):
    run = result("passed_on")[reason]
    assert (run["calls"], run["error"]) == ([0, 0, 0, 0], 0)
    assert reason in run["passed on"][0]
