"""A stand-in for MindSpeed-LLM v2.3.0 and what it uses of Megatron, MindSpeed and MindSpore.

Paths, imports and signatures follow the upstream trees, not the manifest: keep it so. A function
returns the name of its module. The patch manager is that of the stand-in for MindSpeed.
"""

import sys
from types import ModuleType

from mindspeed.ops.npu_matmul_add import npu_matmul_add_fp32
from mindspeed.patch_utils import MindSpeedPatchesManager

from mindspeed_llm.training.utils import get_batch_on_this_tp_rank

_EXTENSION = "fused_weight_gradient_mlp_cuda"
sys.modules.setdefault(_EXTENSION, ModuleType(_EXTENSION))

_patches = [
    (f"{_EXTENSION}.wgrad_gemm_accum_fp32", npu_matmul_add_fp32),
    ("megatron.training.utils.get_batch_on_this_tp_rank", get_batch_on_this_tp_rank),
]
if "--ai-framework=mindspore" in sys.argv:
    from mindspeed_llm.mindspore.mindspore_adaptor_v2 import patches

    _patches = patches()
for _path, _function in _patches:
    MindSpeedPatchesManager.register_patch(_path, _function)
MindSpeedPatchesManager.apply_patches()
