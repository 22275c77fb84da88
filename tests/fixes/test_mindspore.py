"""The `mindspore` profile binds what the stand-in for MindSpeed-LLM binds under its own flag."""

import json
import os
import shutil
import subprocess
import sys

import pytest

import registry
from tests.support import standins

# Reaches each function the way its upstream caller does.
LAUNCHER = """
import json, registry
{before}
import mindspeed_llm.training.utils as utils
import fused_weight_gradient_mlp_cuda as extension
from megatron.training.utils import get_batch_on_this_tp_rank
from mindspeed.ops.npu_apply_fused_adamw_v2 import npu_apply_fused_adamw_v2
from mindspeed_llm.core.models.common.embeddings import rotary_pos_embedding
from mindspeed_llm.tasks.common.yarn_rope import YarnRotaryPositionEmbedding
{after}
print(json.dumps(dict(
    ramp=YarnRotaryPositionEmbedding.yarn_linear_ramp_mask(0, 1, 2),
    scaling=rotary_pos_embedding.apply_llama3_scaling(None),
    manager=utils.SharedMemoryManager.__module__,
    lengths=utils._compute_actual_seq_len(None),
    wgrad=extension.wgrad_gemm_accum_fp32(None, None, None),
    adamw=npu_apply_fused_adamw_v2(),
    batch=get_batch_on_this_tp_rank(None),
)))
"""
APPLY = "registry.apply('mindspore', options={'enable_share_memory': True})"
MINDSPORE = "--ai-framework=mindspore", "--enable-share-memory"
SEQ1F1B = *MINDSPORE, "--enable-seq1f1b"


def python(code, *flags, tree=standins.MINDSPEED_LLM, **variables):
    env = os.environ | standins.environment(tree, standins.MINDSPEED) | variables
    command = [sys.executable, "-c", code, *flags]
    return subprocess.check_output(command, env=env, text=True, timeout=60).strip()


def launch(*flags, before="", after=""):
    return json.loads(python(LAUNCHER.format(before=before, after=after), *flags))


@pytest.fixture(scope="module")
def on_torch():
    return launch()


@pytest.fixture(scope="module")
def on_mindspore(on_torch):
    homes = launch(*MINDSPORE)
    assert all(homes[name] != on_torch[name] for name in on_torch)
    return homes


@pytest.mark.parametrize("before", ["", APPLY], ids=["after the import", "before it and again"])
def test_the_profile_binds_what_the_flag_does(on_mindspore, before):
    assert launch(before=before, after=APPLY) == on_mindspore


def test_shared_memory_is_off_by_default():
    assert launch(after="registry.apply('mindspore')") == launch("--ai-framework=mindspore")


def test_revert_gives_mindspeed_llm_its_own_functions_back(on_torch):
    assert launch(after=f"{APPLY}; registry.revert()") == on_torch


@pytest.mark.parametrize("before", ["", APPLY], ids=["after the import", "before it and again"])
def test_the_wrapper_of_seq1f1b_stays_and_the_report_says_why(on_mindspore, before):
    check = "assert '--enable-seq1f1b' in registry.status()['mindspore-get-batch'].detail"
    homes = launch(*SEQ1F1B, before=before, after=f"{APPLY}; {check}")
    assert homes == on_mindspore | {"batch": f"spans:{on_mindspore['batch']}"}


def test_a_wrapper_of_the_users_does_not_switch_get_batch_off(on_mindspore):
    wrap = (
        "import functools\n"
        "registry.register_patch('megatron.training.utils.get_batch_on_this_tp_rank',"
        " lambda inner: functools.wraps(inner)(lambda data: 'mine:' + inner(data)), wrap=True)"
    )
    again = "from megatron.training.utils import get_batch_on_this_tp_rank"
    homes = launch(after=f"{wrap}\n{APPLY}; {APPLY}; {again}")
    assert homes["batch"] == f"mine:{on_mindspore['batch']}"


@pytest.mark.parametrize(
    "calls",
    [
        "registry.apply(['mindspore', 'megatron-portable'])",
        "registry.apply(['megatron-portable', 'mindspore'])",
        "registry.apply('megatron-portable'); registry.apply('mindspore')",
    ],
)
def test_the_weight_gradient_is_mindspores_also_beside_the_portable_one(on_mindspore, calls):
    code = (
        f"import registry; {calls}\n"
        "import fused_weight_gradient_mlp_cuda as extension\n"
        "print(extension.wgrad_gemm_accum_fp32(None, None, None))"
    )
    portable_applies = "mindspeed.ops.npu_matmul_add=absent"
    assert python(code, PATCH_REGISTRY_VERSIONS=portable_applies) == on_mindspore["wgrad"]


def test_an_older_release_of_the_same_version_gets_the_patches_that_it_ships(tmp_path):
    """v2.1.0 has no MindSpore versions of the rotary functions, and binds another AdamW."""
    tree = shutil.copytree(standins.MINDSPEED_LLM, tmp_path / "v2.1.0")
    shutil.rmtree(tree / "mindspeed_llm/mindspore/core")
    shutil.rmtree(tree / "mindspeed_llm/mindspore/tasks/common")
    (tree / "mindspeed/mindspore/ops/npu_apply_fused_adamw_v2.py").touch()
    code = (
        f"import registry, mindspeed_llm; report = {APPLY}.report\n"
        "print(*(patch.id for patch in report.patches if patch.state == 'applied'))"
    )
    assert python(code, tree=tree) == "mindspore-shared-memory mindspore-wgrad mindspore-get-batch"


def test_without_mindspeed_llm_every_patch_is_skipped_with_the_reason():
    report = registry.plan("mindspore", options={"enable_share_memory": True})
    patches = report.to_dict()["patches"]
    assert [patch["state"] for patch in patches] == ["skipped"] * 6
    assert all("mindspeed" in patch["detail"] for patch in patches)
