"""CPU offload under the profile npu-fsdp2, on real Accelerate with two NPU ranks."""

from pathlib import Path

import pytest

import registry
from tests.support import npu, scenarios, stack

JOB = Path(__file__).parent / "jobs" / "fsdp2_offload_ranks.py"


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    npu.skip_unless_available()
    return scenarios.collect(JOB, tmp_path_factory.mktemp("offload"))


@pytest.mark.parametrize("scenario", ["lean_loading", "whole_loading", "another_norm", "no_limit"])
@pytest.mark.parametrize("rank", [0, 1])
def test_an_offloaded_job_has_the_losses_and_norms_of_one_on_the_card(result, scenario, rank):
    offloaded, on_card = result(scenario, rank)["offloaded"], result(scenario, rank)["on the card"]
    assert (offloaded["devices"], on_card["devices"]) == (["cpu"], ["npu"])
    assert offloaded["numbers"] == pytest.approx(on_card["numbers"], rel=1e-4)


def test_the_limit_is_low_enough_to_clip(result):
    clipped, free = (result(name)["offloaded"]["numbers"] for name in ("whole_loading", "no_limit"))
    assert clipped != pytest.approx(free, rel=0.01)


@stack.needs("accelerate", "<1.13", "Accelerate 1.13 has mended it")
def test_without_the_patch_lean_loading_fails(result):
    assert "FSDP parameters should be materialized on CPU" in result("lean_loading_unpatched")


def test_without_the_patch_clipping_fails(result):
    assert "No backend type associated with device type cpu" in result("whole_loading_unpatched")


@pytest.mark.parametrize(
    ("version", "state"), [("1.7.0", "skipped"), ("1.11.0", "pending"), ("1.13.0", "skipped")]
)
def test_loading_is_patched_on_the_releases_that_need_it(monkeypatch, version, state):
    monkeypatch.setenv("PATCH_REGISTRY_DEVICE", "npu")
    monkeypatch.setenv("PATCH_REGISTRY_VERSIONS", f"accelerate={version}")
    patches = registry.plan("npu-fsdp2").to_dict()["patches"]
    (patch,) = (patch for patch in patches if patch["id"] == "fsdp2-cpu-offload")
    assert [target["state"] for target in patch["targets"]] == ["pending", state]
