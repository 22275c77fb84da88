"""Saving real megatron-core optimizers with tensor steps, with the stand-in apex alone."""

import re
from pathlib import Path

import pytest

import registry
from tests.support import standins

JOB = Path(__file__).parent / "jobs" / "megatron_save.py"
GROUPS = {"bare": 2, "single": 2, "chain": 4, "nested": 6}
both_ways = pytest.mark.parametrize("way", ["profile", "function"])


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("save")
    return standins.observe(JOB, folder, env=standins.environment(standins.APEX))


@pytest.mark.parametrize("moment", ["unpatched", "reverted"])
def test_without_the_profile_saving_fails(seen, moment):
    for shape in ("bare", "single", "chain"):
        assert re.match(
            r"AssertionError: steps: .tensor\(3\), tensor", seen[moment][shape]["error"]
        )
    assert re.search("more than one optimizer|steps: ", seen[moment]["nested"]["error"])


@both_ways
@pytest.mark.parametrize(
    ("case", "groups"), [*GROUPS.items(), ("is_loading", 4), ("one element", 4), ("mixed", 4)]
)
def test_ints_are_saved_and_the_optimizer_keeps_its_tensors(seen, way, case, groups):
    assert seen[way][case] == {"steps": ["3"] * groups, "error": None, "same objects": True}


def test_an_empty_group_does_not_count(seen):
    expected = {"steps": ["3"] * 3, "error": None, "same objects": True}
    assert seen["profile"]["empty group"] == expected


@both_ways
@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("disagree", "4 in optimizer.chained_optimizers[1].optimizer.param_groups[1]"),
        ("no scalar", "param_groups[1] is not a scalar: its shape is (2,)"),
        ("fraction", "param_groups[1] is not a whole number: 3.5"),
        ("failing", "NotImplementedError: Unknown sharding_type: future"),
    ],
)
def test_an_error_leaves_the_steps_as_they_were(seen, way, case, message):
    assert message in seen[way][case]["error"]
    assert seen[way][case]["same objects"]


def test_an_offloaded_optimizer_saves_the_step_that_its_parts_have_counted(seen):
    assert seen["offloading"] == {"steps": ["3"] * GROUPS["chain"], "same objects": True}


@pytest.mark.parametrize("reference", ["itself", "its wrapper", "its chain", "its own part"])
def test_an_optimizer_that_refers_back_saves_and_loads(seen, reference):
    assert seen["cycles"][reference] == [None, None]


def test_a_chain_that_contains_itself_is_named(seen):
    saving, loading = seen["cycles"]["a chain in itself"]
    assert saving.startswith("OptimizerStateError: optimizer.chained_optimizers[0] contains itself")
    assert loading == saving


def test_the_function_loads_chains_in_a_chain(seen):
    assert seen["nested load"] == ["tensor(3)"] * GROUPS["nested"]


def test_the_function_lets_a_layer_wise_chain_convert_its_state(seen):
    assert seen["subclass load"]


def test_saving_needs_no_mindspeed_and_the_rest_says_that_it_does(seen):
    patches = {patch["id"]: patch for patch in seen["status"]}
    assert patches["megatron-optimizer-save"]["state"] == "applied"
    assert patches["mindspeed-optimizer-load"]["state"] == "skipped"
    assert patches["mindspeed-cp-attention"]["state"] == "skipped"
    assert "mindspeed" in patches["mindspeed-optimizer-load"]["detail"]


@pytest.mark.parametrize(
    ("device", "version", "state"),
    [("npu", "0.14.0", "pending"), ("npu", "0.13.1", "skipped"), ("cpu", "0.16.1", "skipped")],
)
def test_saving_is_patched_on_an_npu_from_megatron_0_14(monkeypatch, device, version, state):
    monkeypatch.setenv("PATCH_REGISTRY_DEVICE", device)
    monkeypatch.setenv("PATCH_REGISTRY_VERSIONS", f"megatron-core={version}")
    assert standins.states(registry.plan("npu-megatron"))["megatron-optimizer-save"] == state
