"""Checkpoints of real megatron-core on gloo ranks, under the stand-ins for MindSpeed."""

import json
import re
from pathlib import Path

import pytest

from tests.support import launch, stack, standins

JOB = Path(__file__).parent / "jobs" / "mindspeed_resume.py"
UNPATCHED = ["reverted", "reverted, repatched", "reverted again"]
PATCHED = ["applied first", "applied first, repatched", "applied last", "applied last, repatched"]
OTHERS = ["plain functions", "other containers", "a format of MindSpeed's", "not distributed"]


def run(folder, count, *mindspeed, **variables):
    env = standins.environment(standins.APEX, *mindspeed) | variables
    launch.torchrun(JOB, folder, ranks=count, env=env)
    return [json.loads((folder / f"rank-{rank}.json").read_text()) for rank in range(count)]


@pytest.fixture(scope="module")
def on_0_15(tmp_path_factory):
    folder = tmp_path_factory.mktemp("resume")
    # megatron-core 0.16 is near enough to the 0.15 of this MindSpeed to be patched as that is.
    versions = "megatron-core=0.15.3" if stack.has("megatron-core", "==0.16.*") else ""
    return run(folder, 2, standins.MINDSPEED, PATCH_REGISTRY_VERSIONS=versions)


@pytest.fixture(scope="module")
def on_0_16(tmp_path_factory):
    return run(tmp_path_factory.mktemp("resume"), 1, standins.MINDSPEED_0_16, standins.MINDSPEED)


@pytest.fixture(params=["on_0_15", "on_0_16"])
def ranks(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("moment", UNPATCHED)
@pytest.mark.parametrize("shape", ["single", "chain"])
def test_without_the_profile_saving_loading_and_the_next_step_fail(on_0_15, moment, shape):
    for seen in on_0_15:
        faults = seen["faults"][moment]
        assert re.match(r"AssertionError: steps: .tensor\(3\), tensor", faults[f"save {shape}"])
        for sharding in ("dp_reshardable", "fully_reshardable"):
            error = faults[f"load {shape} {sharding}"]
            assert error == f"NotImplementedError: Unknown sharding_type: {sharding}"
        assert faults[f"step {shape}"] == "AttributeError: 'int' object has no attribute 'is_cpu'"


@stack.needs("megatron-core", "<0.21", "Megatron 0.21 has mended it")
@pytest.mark.parametrize("moment", UNPATCHED)
def test_without_the_profile_an_offloaded_run_resumes_from_wrong_steps(on_0_16, moment):
    assert on_0_16[0]["faults"][moment] == {"host": [4], "card": [4]}


@pytest.mark.parametrize("moment", [*PATCHED, *OTHERS, "offloaded"])
def test_a_resumed_run_matches_the_uninterrupted_one_bit_for_bit(ranks, moment):
    for seen in ranks:
        runs = seen["resume"][moment]
        assert runs
        assert runs == {name: dict.fromkeys(claims, True) for name, claims in runs.items()}


@pytest.mark.parametrize("moment", PATCHED)
def test_the_status_is_applied_whatever_mindspeed_does(ranks, moment):
    assert ranks[0]["status"][moment] == {
        "megatron-optimizer-save": "applied",
        "megatron-fp32-params": "applied" if stack.has("megatron-core", "<0.20") else "skipped",
        "megatron-bucket-padding": "applied",
        "megatron-optimizer-offload": "applied",
        "mindspeed-optimizer-load": "applied",
        "mindspeed-cp-attention": "skipped",
    }


@pytest.mark.parametrize("moment", [*PATCHED, *UNPATCHED])
def test_mindspeed_keeps_the_methods_that_it_chose(on_0_15, on_0_16, moment):
    assert on_0_15[0]["methods"][moment]["homes"] == ["megatron", "megatron"]
    assert on_0_16[0]["methods"][moment]["homes"] == ["mindspeed", "mindspeed"]


@pytest.mark.parametrize("moment", PATCHED)
def test_the_fixes_cover_those_methods(ranks, moment):
    methods = ranks[0]["methods"][moment]
    assert (methods["nested save"], methods["nested load"]) == (None, None)
    assert methods["disagree"].startswith("OptimizerStateError: The optimizer steps disagree")


@pytest.mark.parametrize("moment", UNPATCHED)
def test_revert_takes_the_fixes_off_those_methods(ranks, moment):
    methods = ranks[0]["methods"][moment]
    assert re.search("more than one optimizer|steps: ", methods["nested save"])
    assert "OptimizerStateError" not in str(methods["disagree"])


@stack.needs("megatron-core", "==0.16.*", "only 0.16 passes for 0.15")
def test_only_megatron_from_0_16_is_given_an_offloaded_step_to_shard(on_0_15, on_0_16):
    """Earlier ones assert that whatever a parameter's state holds is as long as the parameter."""
    older, newer = on_0_15[0]["offloaded keys"], on_0_16[0]["offloaded keys"]
    assert "step" not in older
    assert [*older, "step"] == newer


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
