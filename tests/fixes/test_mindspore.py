"""The `mindspore` declarations, on stand-in packages that have only the names involved."""

import os
import subprocess
import sys

import pytest

import registry
from tests.support import standins

L = "mindspeed_llm"
ROPE = "core.models.common.embeddings.rotary_pos_embedding"
MANAGER = "tasks.dataset.shared_memory_manager"

# Each stand-in function returns the name of the module that defines it.
MODULES = {
    f"{L}.tasks.common.yarn_rope": (
        "class YarnRotaryPositionEmbedding:\n"
        "    @staticmethod\n"
        "    def yarn_linear_ramp_mask(min_, max_, dim): return __name__"
    ),
    f"{L}.mindspore.tasks.common.yarn_rope": (
        "def yarn_linear_ramp_mask(min_, max_, dim): return __name__"
    ),
    f"{L}.{ROPE}": "def apply_llama3_scaling(freqs): return __name__",
    f"{L}.mindspore.{ROPE}": "def apply_llama3_scaling(freqs): return __name__",
    f"{L}.{MANAGER}": "class SharedMemoryManager: pass",
    f"{L}.mindspore.{MANAGER}": "class SharedMemoryManager: pass",
    f"{L}.training.utils": (
        f"from {L}.{MANAGER} import SharedMemoryManager\n"
        "def _compute_actual_seq_len(origin_seq): return __name__\n"
        "def get_batch_on_this_tp_rank(data_iterator): return __name__"
    ),
    f"{L}.mindspore.training.utils": (
        f"import megatron.training, {L}.training.utils\n"
        "def _compute_actual_seq_len(origin_seq): return __name__\n"
        "def get_batch_on_this_tp_rank(data_iterator): return __name__"
    ),
    "megatron.training.utils": "def get_batch_on_this_tp_rank(data_iterator): return __name__",
    "megatron.core.tensor_parallel.layers": "_grad_accum_fusion_available = False",
    "megatron.core.transformer.module": "fp32_to_float16 = float16_to_fp32 = None",
    "mindspeed.mindspore.ops.npu_matmul_add": "def npu_matmul_add_fp32(*tensors): return __name__",
    "mindspeed.ops.npu_apply_fused_adamw_v2": "def npu_apply_fused_adamw_v2(): return __name__",
    "torch": "Tensor = object\ndef npu_apply_fused_adamw_v2(): return __name__",
}

LAUNCHER = f"""
import registry
{{before}}
import {L}.training.utils as utils
from {L}.tasks.common.yarn_rope import YarnRotaryPositionEmbedding
from {L}.{ROPE} import apply_llama3_scaling
from megatron.training.utils import get_batch_on_this_tp_rank
from mindspeed.ops.npu_apply_fused_adamw_v2 import npu_apply_fused_adamw_v2
{{after}}
print(YarnRotaryPositionEmbedding().yarn_linear_ramp_mask(0, 1, 2))
print(apply_llama3_scaling(None))
print(utils.SharedMemoryManager.__module__)
print(utils._compute_actual_seq_len(None))
print(npu_apply_fused_adamw_v2())
print(get_batch_on_this_tp_rank(None))
"""
ORIGINAL = [
    f"{L}.tasks.common.yarn_rope",
    f"{L}.{ROPE}",
    f"{L}.{MANAGER}",
    f"{L}.training.utils",
    "mindspeed.ops.npu_apply_fused_adamw_v2",
    "megatron.training.utils",
]
REPLACED = [
    f"{L}.mindspore.tasks.common.yarn_rope",
    f"{L}.mindspore.{ROPE}",
    f"{L}.mindspore.{MANAGER}",
    f"{L}.mindspore.training.utils",
    "torch",
    f"{L}.mindspore.training.utils",
]
APPLY = "registry.apply('mindspore', options={'enable_share_memory': True})"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    for name, source in MODULES.items():
        folder = site
        for part in name.split("."):
            folder /= part
            folder.mkdir(exist_ok=True)
            (folder / "__init__.py").touch()
        (folder / "__init__.py").write_text(source)
    for name, version in ((L, "2.3.0"), ("mindspeed", "0.12.1")):
        metadata = site / f"{name}-{version}.dist-info/METADATA"
        metadata.parent.mkdir()
        metadata.write_text(f"Name: {name}\nVersion: {version}")

    def run(code):
        env = os.environ | standins.environment(site)
        command = [sys.executable, "-W", "error", "-c", code]
        return subprocess.check_output(command, env=env, text=True, timeout=60).split()

    return run


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("", "", ORIGINAL),
        (APPLY, "", REPLACED),
        ("", APPLY, REPLACED),
        (APPLY, "registry.revert()", ORIGINAL),
        ("registry.apply('mindspore')", "", REPLACED[:2] + ORIGINAL[2:4] + REPLACED[4:]),
    ],
    ids=["unpatched", "before import", "after import", "reverted", "no shared memory"],
)
def test_each_name_leads_to_its_mindspore_version(run, before, after, expected):
    assert run(LAUNCHER.format(before=before, after=after)) == expected


def test_a_launcher_follows_though_mindspeed_llm_had_bound_its_own_get_batch(run):
    theirs = (
        f"import megatron.training.utils as target, {L}.training.utils as source\n"
        "target.get_batch_on_this_tp_rank = source.get_batch_on_this_tp_rank"
    )
    assert run(LAUNCHER.format(before=theirs, after=APPLY)) == REPLACED


@pytest.mark.parametrize(
    "calls",
    [
        "registry.apply('mindspore')",
        "registry.apply(['mindspore', 'megatron-portable'])",
        "registry.apply(['megatron-portable', 'mindspore'])",
        "registry.apply('megatron-portable'); registry.apply('mindspore')",
    ],
)
def test_the_weight_gradient_is_mindspores_also_beside_the_portable_one(run, calls):
    code = (
        f"import registry; {calls}\n"
        "import fused_weight_gradient_mlp_cuda as extension\n"
        "print(extension.wgrad_gemm_accum_fp32(None, None, None))"
    )
    assert run(code) == ["mindspeed.mindspore.ops.npu_matmul_add"]


def test_without_mindspeed_llm_every_patch_is_skipped_with_the_reason():
    report = registry.plan("mindspore", options={"enable_share_memory": True})
    patches = report.to_dict()["patches"]
    assert [patch["state"] for patch in patches] == ["skipped"] * 6
    assert all("mindspeed" in patch["detail"] for patch in patches)
