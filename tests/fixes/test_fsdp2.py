"""The profile npu-fsdp2 on real Accelerate, with two ranks of the emulated NPU."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import registry
from tests.support import scenarios

DEMO = scenarios.ROOT / "examples/fsdp2_demo.py"


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    script = Path(__file__).with_name("fsdp2_ranks.py")
    return scenarios.collect(script, tmp_path_factory.mktemp("fsdp2"))


@pytest.mark.parametrize("scenario", ["unpatched", "reverted"])
def test_a_mixed_model_fails_without_the_fix(result, scenario):
    assert "FSDP expects uniform original parameter dtype" in result(scenario)


@pytest.mark.parametrize("scenario", ["patched", "from_the_card"])
@pytest.mark.parametrize("rank", [0, 1])
def test_it_trains_as_in_plain_fp32(result, scenario, rank):
    run = result(scenario, rank)
    assert run["losses"] == pytest.approx(result("plain_fp32"), abs=1e-5, rel=0)
    assert run["losses"][-1] < run["losses"][0]
    assert set(run["dtypes"].values()) == {"float32"}
    assert run["devices"] == ["npu"]
    assert run["tied"]
    assert run["held"]


def test_trainable_leaves_frozen_weights(result):
    run = result("trainable_only")
    low = {name for name, dtype in run["dtypes"].items() if dtype != "float32"}
    assert low == {"frozen.weight", "frozen.bias"}
    assert run["losses"][-1] < run["losses"][0]


def test_mixed_precision_takes_over_from_fp32_weights(result):
    run = result("mixed_precision")
    assert set(run["dtypes"].values()) == {"float32"}
    assert run["losses"] == pytest.approx(result("plain_fp32"), rel=0.02)


def test_the_function_entry_point_casts_a_meta_model(result):
    run = result("meta_through_the_function")
    assert set(run["dtypes"].values()) == {"float32"}
    assert run["meta"]


def test_the_card_is_freed_before_any_weight_doubles(result):
    assert result("card_is_freed_first") == [
        ["synchronize", "cpu", "bfloat16"],
        ["empty_cache", "cpu", "bfloat16"],
    ]


def test_an_fp32_model_stays_on_the_card(result):
    assert result("nothing_to_cast") == "npu"


def test_a_failure_names_the_model_and_puts_it_back_on_the_card(result):
    message, devices = result("card_fails")
    assert "TiedModel" in message
    assert "device lost" in message
    assert devices == ["npu"]


def test_sharded_units_are_left_with_a_warning(result):
    run = result("already_sharded")
    assert (run["dtypes"]["0.weight"], run["dtypes"]["1.weight"]) == ("bfloat16", "float32")
    assert "already sharded, so 2 of its tensors" in run["warnings"][0]


def test_tensor_parallel_shards_are_cast_where_they_are(result):
    assert result("tensor_parallel") == {"same": True, "local": ["torch.float32", "npu"]}


def test_off_an_npu_the_patch_is_skipped_with_the_reason(monkeypatch):
    monkeypatch.setenv("PATCH_REGISTRY_DEVICE", "cpu")
    patch = planned("fsdp2-fp32-cast")
    assert patch["state"] == "skipped"
    assert "npu" in patch["detail"]


@pytest.mark.parametrize(("version", "skipped"), [("1.7.0", ["_prepare_fsdp2"]), ("1.8.0", [])])
def test_each_entry_point_is_used_where_it_exists(monkeypatch, version, skipped):
    monkeypatch.setenv("PATCH_REGISTRY_DEVICE", "npu")
    monkeypatch.setenv("PATCH_REGISTRY_VERSIONS", f"accelerate={version}")
    targets = planned("fsdp2-fp32-cast")["targets"]
    assert len(targets) == 2
    assert [t["target"].split(".")[-1] for t in targets if t["state"] == "skipped"] == skipped


def planned(patch_id):
    patches = registry.plan(profile="npu-fsdp2").to_dict()["patches"]
    return next(patch for patch in patches if patch["id"] == patch_id)


def test_the_demo_shows_the_fault_the_fix_and_the_losses_of_plain_fp32():
    import torch

    output = subprocess.check_output([sys.executable, DEMO], text=True, timeout=280)
    story = ["emulated NPU", "uniform original", "fsdp2-fp32-cast", "step 5", "functions are back"]
    assert re.search(".*".join(story), output, re.DOTALL), output

    demo = runpy.run_path(str(DEMO))
    model, (inputs, targets) = demo["build_model"]().float(), demo["build_batch"]()
    optimizer, expected = torch.optim.AdamW(model.parameters(), lr=0.01), []
    for _ in range(demo["STEPS"]):
        loss = torch.nn.functional.mse_loss(model(inputs), targets)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        expected.append(loss.item())
    shown = [float(loss) for loss in re.findall(r"loss (\S+)", output)]
    assert shown == pytest.approx(expected, abs=1e-5, rel=0)
