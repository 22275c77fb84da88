"""Context-parallel routing, on real megatron-core under the stand-in for MindSpeed."""

from pathlib import Path

import pytest

import registry
from tests.support import standins

JOB = Path(__file__).parent / "jobs" / "mindspeed_attention.py"
PATCH = "mindspeed-cp-attention"
TE, CP = "MindSpeedTEDotProductAttention", "MindSpeedCPDotProductAttention"
UNSUPPORTED = "ValueError: Unsupported CP strategy: megatron_cp_algo"
either_order = pytest.mark.parametrize("order", ["before", "after"])


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    env = standins.environment(standins.APEX, standins.MINDSPEED)
    return standins.observe(JOB, tmp_path_factory.mktemp("attention"), env=env)


def test_without_the_profile_ring_attention_does_not_start(seen):
    assert seen["after"]["unpatched"]["ring"] == UNSUPPORTED


@either_order
@pytest.mark.parametrize("moment", ["applied", "repatched", "switched on"])
def test_both_names_lead_to_the_class_that_knows_the_algorithm(seen, order, moment):
    found = seen[order][moment]
    assert (found["mindspeed"], found["megatron"], found["ring"]) == (CP, CP, None)
    assert found["patch"]["state"] == "applied"


@either_order
@pytest.mark.parametrize("moment", ["switched off", "reverted", "reverted, repatched"])
def test_both_names_go_back(seen, order, moment):
    found = seen[order][moment]
    assert (found["mindspeed"], found["megatron"], found["ring"]) == (TE, TE, UNSUPPORTED)


@either_order
def test_mindspeeds_own_use_of_the_replacement_is_left_alone(seen, order):
    local = {moment: found["local"] for moment, found in seen[order].items()}
    assert local == dict.fromkeys(local, CP)


@pytest.mark.parametrize(
    ("options", "expected"), [("none", TE), ("a string", CP), ("one", TE), ("a namespace", CP)]
)
def test_the_options_decide(seen, options, expected):
    assert seen["options"][options]["megatron"] == expected


def test_a_branch_without_the_class_skips_this_patch_alone(seen):
    patches = seen["without the class"]
    assert patches[PATCH]["state"] == "skipped"
    assert TE in patches[PATCH]["detail"]
    assert patches["mindspeed-optimizer-load"]["state"] == "applied"


@pytest.mark.parametrize("versions", ["", "mindspeed=0.12.1", "mindspeed=0.16.0"])
def test_it_is_skipped_without_mindspeed_and_where_that_routes_on_its_own(monkeypatch, versions):
    monkeypatch.setenv("PATCH_REGISTRY_DEVICE", "npu")
    monkeypatch.setenv("PATCH_REGISTRY_VERSIONS", versions)
    report = registry.plan("npu-megatron", options={"context_parallel_size": 2})
    (patch,) = (patch for patch in report.to_dict()["patches"] if patch["id"] == PATCH)
    assert patch["state"] == "skipped"
    assert "mindspeed" in patch["detail"]
