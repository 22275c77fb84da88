"""Stand-in: those patches of `--ai-framework mindspore` that the profile declares too."""

import sys

from mindspeed.mindspore.ops.npu_matmul_add import npu_matmul_add_fp32
from torch import npu_apply_fused_adamw_v2

from .core.models.common.embeddings.rotary_pos_embedding import apply_llama3_scaling
from .core.pipeline_parallel.seq1f1b.seq1f1b_batch import get_batch_wrapper
from .tasks.common.yarn_rope import yarn_linear_ramp_mask
from .tasks.dataset.shared_memory_manager import SharedMemoryManager
from .training.utils import _compute_actual_seq_len, get_batch_on_this_tp_rank


def patches():
    chosen = {
        "mindspeed_llm.tasks.common.yarn_rope.YarnRotaryPositionEmbedding": yarn_linear_ramp_mask,
        "mindspeed_llm.core.models.common.embeddings.rotary_pos_embedding": apply_llama3_scaling,
        "megatron.training.utils": get_batch_on_this_tp_rank,
        "mindspeed.ops.npu_apply_fused_adamw_v2": npu_apply_fused_adamw_v2,
    }
    if "--enable-share-memory" in sys.argv:
        chosen["mindspeed_llm.tasks.dataset.shared_memory_manager"] = SharedMemoryManager
        chosen["mindspeed_llm.training.utils"] = _compute_actual_seq_len
    for owner, replacement in chosen.items():
        yield f"{owner}.{replacement.__name__}", replacement
    yield "fused_weight_gradient_mlp_cuda.wgrad_gemm_accum_fp32", npu_matmul_add_fp32
    if "--enable-seq1f1b" in sys.argv:
        yield "megatron.training.utils.get_batch_on_this_tp_rank", get_batch_wrapper
