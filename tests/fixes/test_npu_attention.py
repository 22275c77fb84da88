"""The profile npu-attention on real Transformers and an NPU.

An error is the largest relative one against eager attention, over the logits and every gradient.
"""

import pytest

import registry
from tests.support import npu_jobs, stack

FP32, BF16 = 1e-5, 0.06
WAYS = ("plain", "padded", "packed", "decoding", "padded decoding", "generating")


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    if not stack.has("transformers", ">=4.57"):
        pytest.skip("the patches begin with Transformers 4.57")
    return npu_jobs.collect("npu_attention.py", tmp_path_factory.mktemp("attention"))


def test_transformers_drops_windows_and_biases_before_the_profile_and_after_it(result):
    assert min(result("unpatched").values()) > 0.3
    assert result("reverted") == result("unpatched")


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("family", ["mistral", "gemma3_text", "gpt_oss"])
def test_windows_and_sinks_agree_with_eager_attention(result, family, way):
    assert result("windows_and_sinks")[f"{family}, {way}"] < FP32


@stack.needs("transformers", ">=5.2", "ModernBERT calls the flash-attn package itself")
def test_an_encoders_window_reaches_to_both_sides_also_after_inference_mode(result):
    assert result("window_on_both_sides") < FP32


def test_it_runs_in_bf16_and_as_one_compiled_graph(result):
    assert result("in_bf16_and_compiled")["bf16"] < BF16
    assert result("in_bf16_and_compiled")["compiled"] < FP32


def test_attention_without_a_window_stays_transformers_own(result):
    assert result("without_a_window")["same"]
    assert "no window and no sink" in result("without_a_window")["detail"]


def test_what_the_operator_cannot_do_is_an_error_with_a_way_out(result):
    errors = result("what_the_operator_cannot_do")
    assert len(errors) == 5
    for cause, error in errors.items():
        assert error.startswith("PatchError")
        assert cause in error
        assert "attn_implementation='eager'" in error


def test_a_learnt_bias_agrees_with_eager_attention(result):
    assert max(result("biases").values()) < FP32


@pytest.mark.parametrize(
    ("mask", "fused", "error"),
    [
        ("minimum", 2, FP32),
        ("-10,000", 2, FP32),
        ("bias", 0, FP32),
        ("changed in place", 0, FP32),
        ("autocast", 0, BF16),
    ],
)
def test_an_additive_mask_is_looked_at_once_and_fused_unless_it_has_a_bias(
    result, mask, fused, error
):
    run = result("additive_masks")[mask]
    assert (run["fused"], run["looks"]) == (fused, 1)
    assert run["error"] < error


def test_a_mask_that_is_refilled_behind_torchs_back_hides_its_new_keys(result):
    assert result("additive_masks")["refilled"]["fused"] == 2
    assert result("additive_masks")["refilled"]["error"] < FP32


def test_npu_transformers_includes_the_profile(monkeypatch):
    monkeypatch.setenv("PATCH_REGISTRY_DEVICE", "npu")
    alone = list(registry.plan(profile="npu-attention"))
    assert alone == ["npu-flash-attention", "npu-sdpa-bias"]
    assert set(alone) < set(registry.plan(profile="npu-transformers"))
