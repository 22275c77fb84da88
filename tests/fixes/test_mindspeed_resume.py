"""Checkpoints of real megatron-core on two gloo ranks, under the stand-in for MindSpeed."""

import json
from pathlib import Path

import pytest

from tests.support import launch, standins

WORKER = Path(__file__).with_name("mindspeed_resume_worker.py")
UNPATCHED = ["reverted", "reverted, repatched", "reverted again"]
PATCHED = ["applied first", "applied first, repatched", "applied last", "applied last, repatched"]


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("resume")
    launch.torchrun(WORKER, folder, env=standins.environment(standins.APEX, standins.MINDSPEED))
    return [json.loads((folder / f"rank-{rank}.json").read_text()) for rank in range(2)]


@pytest.mark.parametrize("moment", UNPATCHED)
@pytest.mark.parametrize("shape", ["single", "chain"])
def test_without_the_profile_saving_loading_and_the_next_step_fail(ranks, moment, shape):
    for seen in ranks:
        faults = seen["faults"][moment]
        assert faults[f"save {shape}"].startswith("AssertionError: steps: [tensor(3), tensor(3)")
        for sharding in ("dp_reshardable", "fully_reshardable"):
            error = faults[f"load {shape} {sharding}"]
            assert error == f"NotImplementedError: Unknown sharding_type: {sharding}"
        assert faults[f"step {shape}"] == "AttributeError: 'int' object has no attribute 'is_cpu'"


@pytest.mark.parametrize(
    "moment",
    [*PATCHED, "plain functions", "other containers", "a format of MindSpeed's", "not distributed"],
)
def test_a_resumed_run_matches_the_uninterrupted_one_bit_for_bit(ranks, moment):
    for seen in ranks:
        runs = seen["resume"][moment]
        assert runs
        assert runs == {name: dict.fromkeys(claims, True) for name, claims in runs.items()}


@pytest.mark.parametrize("moment", PATCHED)
def test_the_status_is_applied_whatever_mindspeed_does(ranks, moment):
    assert ranks[0]["status"][moment] == {
        "megatron-optimizer-save": "applied",
        "mindspeed-optimizer-load": "applied",
        "mindspeed-cp-attention": "skipped",
    }


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("disagree", "steps disagree: 3 in state_dict[0]['optimizer']['param_groups'][0], 4 in"),
        ("no scalar", "state_dict[1]['optimizer']['param_groups'][0] is not a scalar"),
        ("too few", "states of 2 chained optimizers, but state_dict holds 1"),
        ("too many", "states of 2 chained optimizers, but state_dict holds 3"),
        ("no chain", "states of 2 chained optimizers, but state_dict holds 1"),
        ("chain into one", "holds a chain of 2, but expected the state of 1 optimizer"),
        ("wrong index", "no entry for chained optimizer 1"),
        ("no param_state", "state_dict[1] is in the format 'dp_reshardable' but has no 'param_"),
        ("bare child", "state_dict is in the format 'dp_reshardable' but has no 'param_state'"),
        ("no format", "has 'param_state' but no 'param_state_sharding_type'"),
        ("no loader", "DistributedOptimizer has no loader 'load_parameter_state_from_future'"),
    ],
)
def test_a_bad_state_is_named_before_anything_is_loaded(ranks, case, message):
    for seen in ranks:
        by_method, by_function = seen["bad"][case]["errors"]
        assert message in by_method
        assert by_function == by_method
        assert seen["bad"][case]["unchanged"]
