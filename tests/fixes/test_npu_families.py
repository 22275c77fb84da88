"""npu-transformers reaches Ascend's operators in every layer of a family, and changes no result."""

import runpy

import pytest

from tests.support import npu_jobs, scenarios, stack
from tests.support.tiny_models import FAMILIES

# Between them, these have experts, a vision tower, a gated norm and most forms of the rotary.
SOME = ("llama4", "gpt_oss", "qwen3_5_moe", "deepseek_v4", "glm4v", "gemma4")
if stack.has("transformers", ">=5.27"):
    CHOSEN = FAMILIES if npu_jobs.SWEEP else SOME
else:  # many families are missing there, or are set up in other ways
    CHOSEN = ("llama", "phi3", "qwen3_moe", "deepseek_v3", "glm4", "gemma2")


@pytest.fixture(scope="module")
def families(tmp_path_factory):
    folder = tmp_path_factory.mktemp("families")
    return npu_jobs.collect("npu_families.py", folder, FAMILIES=" ".join(CHOSEN))("families")


@pytest.mark.parametrize("family", CHOSEN)
def test_a_family_launches_an_operator_for_each_layer_and_agrees_with_itself(families, family):
    due, launched = families[family]["due"], families[family]["launched"]
    assert {"npu_rms_norm", "npu_rotary_mul"} <= due.keys()
    assert {name: launched.get(name) for name in due} == due
    assert launched["npu_rms_norm_backward"]
    assert families[family]["error"] < 5e-5


def test_each_kind_of_code_agrees_with_its_original_in_every_mix_of_dtypes(tmp_path):
    """The dtypes of the results are the original's, and the errors are rounding."""
    results = npu_jobs.collect("npu_definitions.py", tmp_path)("definitions")
    assert len(results) >= (54 if stack.has("transformers", ">=5.27") else 39)
    for definition, result in results.items():
        assert result["unfused"] == 0, definition
        assert max(result["fp32"]) < 2e-6, definition
        assert max(result["bf16"]) < 0.012, definition


@pytest.mark.skipif(not npu_jobs.SWEEP, reason="it reads all of Transformers: make test-families")
@stack.needs("transformers", "==5.27.1", "the table is for that release")
def test_the_manuals_table_is_in_step_with_the_manifest():
    """`make generated` rewrites it."""
    generator = runpy.run_path(scenarios.ROOT / "docs/family_table.py")
    assert generator["PAGE"].read_text() == generator["render"]()
