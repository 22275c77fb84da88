"""The profile npu-fsdp2 on real Accelerate, with two NPU ranks."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import registry
from tests.support import npu, scenarios, stack

SCRIPT = Path(__file__).parent / "jobs/fsdp2_ranks.py"
DEMO = scenarios.ROOT / "examples/fsdp2_demo.py"


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return scenarios.collect(SCRIPT, tmp_path_factory.mktemp("fsdp2"))


@pytest.mark.parametrize("scenario", ["unpatched", "reverted"])
def test_a_mixed_model_fails_without_the_fix(result, scenario):
    assert "FSDP expects uniform original parameter dtype" in result(scenario)


@pytest.mark.parametrize("scenario", ["patched", pytest.param("from_the_card", marks=npu.required)])
@pytest.mark.parametrize("rank", [0, 1])
def test_it_trains_as_in_plain_fp32(result, scenario, rank):
    run = result(scenario, rank)
    assert run["losses"] == pytest.approx(result("plain_fp32"), abs=1e-5, rel=0)
    assert run["losses"][-1] < run["losses"][0]
    assert set(run["dtypes"].values()) == {"float32"}
    assert run["placed"]
    assert run["tied"]
    assert run["held"]


def test_trainable_leaves_frozen_weights(result):
    run = result("trainable_only")
    low = {name for name, dtype in run["dtypes"].items() if dtype != "float32"}
    assert low == {"frozen.weight", "frozen.bias"}
    assert run["losses"][-1] < run["losses"][0]


@pytest.mark.parametrize(
    ("scenario", "tolerance"),
    [("adapter_only", 1e-5), ("adapter_only_under_mixed_precision", 0.05)],
)
def test_an_adapter_trains_on_a_base_that_stays_bf16(result, scenario, tolerance):
    run = result(scenario)
    assert run["dtypes"].pop("base.weight") == "bfloat16"
    assert set(run["dtypes"].values()) == {"float32"}
    assert run["losses"] == pytest.approx(result("adapted_in_plain_fp32"), abs=tolerance, rel=0)
    assert run["losses"][-1] < run["losses"][0]
    assert run["held"]


@stack.needs("torch", "<2.8", "from 2.8, torch lets frozen parameters differ in dtype")
def test_old_torch_refuses_that_base_without_the_fix(result):
    assert "uniform original parameter dtype" in result("adapter_only_without_the_profile")


@npu.required
@stack.needs("accelerate", ">=1.11", "FSDP2 has ignored_modules from Accelerate 1.11")
@pytest.mark.parametrize("form", ["list", "generator", "name"])
def test_ignored_modules_are_cast_and_stay_on_the_card(result, form):
    run = result(f"ignored_by_{form}")
    assert run["placed"]
    assert run["unsharded"] == ["frozen.weight", "frozen.bias"]
    assert run["losses"][0] == pytest.approx(result("plain_fp32")[0], abs=1e-5, rel=0)


@pytest.mark.parametrize("rank", [0, 1])
def test_weights_that_only_the_first_rank_loaded_reach_both(result, rank):
    run = result("loaded_on_the_first_rank", rank)
    assert run["losses"] == pytest.approx(result("adapted_in_plain_fp32"), abs=1e-5, rel=0)
    assert set(run["dtypes"].values()) == {"float32"}


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_the_other_ranks_weights_stay_untouched_until_then(result):
    unpatched, patched = result("peaks", rank=1)
    assert patched < 1.1 * unpatched


def test_the_first_rank_says_once_what_was_cast(result):
    assert result("patched")["said"] == [
        "FSDP2: cast 5 bf16 and fp16 tensors of TiedModel to fp32; before sharding it grows from "
        "1.9 KiB to 3.7 KiB. fsdp2_cast=trainable would save 544 bytes."
    ]
    assert result("patched", rank=1)["said"] == []
    assert result("adapter_only")["said"] == [
        "FSDP2: cast 4 bf16 tensors of Adapted to fp32; before sharding it grows from "
        "1.6 KiB to 2.0 KiB."
    ]


def test_mixed_precision_takes_over_from_fp32_weights(result):
    run = result("mixed_precision")
    assert set(run["dtypes"].values()) == {"float32"}
    assert run["losses"] == pytest.approx(result("plain_fp32"), rel=0.02)


def test_the_function_entry_point_casts_a_meta_model(result):
    run = result("meta_through_the_function")
    assert set(run["dtypes"].values()) == {"float32"}
    assert run["meta"]


@npu.required
def test_the_card_is_freed_before_any_weight_doubles(result):
    (_, bytes_before), *later = result("card_is_freed_first")
    assert bytes_before >= 1920  # the weights, which the allocator rounds up
    assert later == [["synchronize", 0, "bfloat16"], ["empty_cache", 0, "bfloat16"]]


@npu.required
def test_an_fp32_model_stays_on_the_card(result):
    assert result("nothing_to_cast") == "npu"


@npu.required
def test_a_failure_names_the_model_and_puts_it_back_on_the_card(result):
    message, devices = result("card_fails")
    assert "TiedModel" in message
    assert "device lost" in message
    assert devices == ["npu"]


def test_sharded_units_are_left_with_a_warning(result):
    run = result("already_sharded")
    assert (run["dtypes"]["0.weight"], run["dtypes"]["1.weight"]) == ("bfloat16", "float32")
    assert "already sharded, so 2 of its tensors" in run["warnings"][0]


@npu.required
def test_tensor_parallel_shards_are_cast_where_they_are(result):
    assert result("tensor_parallel") == {"same": True, "local": ["torch.float32", "npu"]}


def test_off_an_npu_the_patch_is_skipped_with_the_reason(monkeypatch):
    monkeypatch.setenv("PATCH_REGISTRY_DEVICE", "cpu")
    patch = planned("fsdp2-fp32-cast")
    assert patch["state"] == "skipped"
    assert "npu" in patch["detail"]


def test_an_accelerator_that_leaves_the_npu_alone_is_said_to_get_no_cast(monkeypatch):
    from accelerate import Accelerator
    from accelerate.state import AcceleratorState

    monkeypatch.setenv("PATCH_REGISTRY_DEVICE", "npu")
    with registry.apply("npu-fsdp2", manifest="builtin"):
        Accelerator(cpu=True)._prepare_fsdp2()
        status = str(registry.status())
    AcceleratorState._reset_state(reset_partial_state=True)
    assert "does not use an NPU" in status


@pytest.mark.parametrize(
    ("versions", "skipped"),
    [
        ("accelerate=1.7.0,torch=2.7.1", ["_prepare_fsdp2"]),
        ("accelerate=1.8.0,torch=2.7.1", []),
        ("accelerate=1.8.0,torch=2.8.0", ["_init_mp_dtypes"]),
    ],
)
def test_each_target_is_bound_on_the_releases_that_it_is_for(monkeypatch, versions, skipped):
    monkeypatch.setenv("PATCH_REGISTRY_DEVICE", "npu")
    monkeypatch.setenv("PATCH_REGISTRY_VERSIONS", versions)
    targets = planned("fsdp2-fp32-cast")["targets"]
    assert len(targets) == 3
    assert [t["target"].split(".")[-1] for t in targets if t["state"] == "skipped"] == skipped


@pytest.mark.parametrize("profile", ["npu-fsdp2", "fp8-torchao", "megatron-portable"])
def test_the_next_upstream_releases_turn_no_fix_off(monkeypatch, states, profile):
    monkeypatch.setenv("PATCH_REGISTRY_DEVICE", "npu")
    monkeypatch.setenv("PATCH_REGISTRY_VERSIONS", "accelerate=1.17.0,megatron-core=0.22.0")
    assert set(states(registry.plan(profile=profile)).values()) == {"pending"}


def test_no_extra_brings_torch_npu_which_would_replace_the_users_torch():
    assert '"torch-npu' not in (scenarios.ROOT / "pyproject.toml").read_text()


def planned(patch_id):
    patches = registry.plan(profile="npu-fsdp2").to_dict()["patches"]
    return next(patch for patch in patches if patch["id"] == patch_id)


@npu.required
def test_the_demo_shows_the_fault_the_fix_and_the_losses_of_plain_fp32():
    import torch

    output = subprocess.check_output([sys.executable, DEMO], text=True, timeout=280)
    story = ["torch-npu", "uniform original", "fsdp2-fp32-cast", "step 5", "functions are back"]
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
