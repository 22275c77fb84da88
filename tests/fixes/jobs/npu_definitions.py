"""For test_npu_families.py: each kind of code that has a kernel, in every mix of dtypes."""

import importlib
import inspect
import warnings
from functools import partial
from itertools import product
from types import SimpleNamespace

import torch
from torch import nn

import registry
from tests.support import scenarios
from tests.support.launches import Launches
from tests.support.tiny_models import error

SIZE = 32
CONFIG = SimpleNamespace(
    **dict.fromkeys(("hidden_size", "intermediate_size", "shared_intermediate_size"), SIZE),
    **dict.fromkeys(("hidden_act", "hidden_activation"), "silu"),
    **dict.fromkeys(("dropout_rate", "residual_dropout"), 0.3),
    moe_intermediate_size=SIZE,
    num_local_experts=2,
    mlp_bias=True,
    block_auto_adjust_ff_dim=False,
    swiglu_limit=0.5,
)
# A constructor gets those that it names.
ARGUMENTS = {
    **dict.fromkeys(("hidden_size", "dim", "intermediate_size", "context_dim", "group_size"), SIZE),
    "eps": 0.3,
    "config": CONFIG,
    "hidden_act": "silu",
}


def random(*shape, dtype, learnt=True):
    return torch.randn(shape).to("npu", dtype).requires_grad_(learnt)


def layer(kind, x_dtype, weight_dtype, gated=False, **arguments):
    names = inspect.signature(kind.__init__).parameters
    module = kind(
        **{name: value for name, value in (ARGUMENTS | arguments).items() if name in names}
    )
    for parameter in module.parameters():
        nn.init.uniform_(parameter, -0.5, 0.5)
    module.to("npu", weight_dtype)
    inputs = [random(2, 6, SIZE, dtype=x_dtype) for _ in range(1 + gated)]
    first_name = list(inspect.signature(inspect.unwrap(kind.forward)).parameters)[1]
    named = dict(zip((first_name, "gate"), inputs, strict=False))
    return [module(**named)], [*inputs, *module.parameters()]


def mlp(kind, x_dtype, weight_dtype):
    with torch.autocast("npu", torch.bfloat16, enabled=x_dtype != weight_dtype):
        return layer(kind, x_dtype, weight_dtype)


def rotary(
    function, x_dtype, angle_dtype, shape=(2, 4, 6, SIZE), angles=(2, 6, SIZE), inputs=2, **keywords
):
    """The angles are arbitrary, so a kernel may not count on their halves being equal."""
    tensors = [random(*shape, dtype=x_dtype) for _ in range(inputs)]
    cos, sin = (random(*angles, dtype=angle_dtype, learnt=False) for _ in range(2))
    results = function(*tensors, cos=cos, sin=sin, **keywords)
    return ([results] if inputs == 1 else results), tensors


def by_complex(function, x_dtype, _, shape, angles):
    tensors = [random(*shape, dtype=x_dtype) for _ in range(2)]
    return function(*tensors, torch.randn(angles, dtype=torch.complex64).npu()), tensors


gated = partial(layer, gated=True)
narrow = partial(rotary, angles=(2, 6, 16))
HEADS_THIRD = {"shape": (2, 6, 4, SIZE), "unsqueeze_dim": 2}
ROTARY = "apply_rotary_pos_emb"
# By operator: one definition for each digest of the manifest, and the ways to call it.
DEFINITIONS = {
    "npu_rms_norm": {
        "llama.LlamaRMSNorm": [layer],
        "llama4.Llama4TextRMSNorm": [layer],
        "olmo2.Olmo2RMSNorm": [layer],
        "helium.HeliumRMSNorm": [layer],
        "moshi.MoshiRMSNorm": [layer],
        "ergo.ErgoRMSNorm": [layer],
        "mt5.MT5LayerNorm": [layer],
        "gemma.GemmaRMSNorm": [layer],
        "qwen4.Qwen4TextRMSNorm": [layer],
        "llama4.Llama4TextWeightlessRMSNorm": [layer],
        "nanochat.NanoChatRMSNorm": [layer],
        "deepseek_v4.DeepseekV4UnweightedRMSNorm": [layer],
        "inkling2.Inkling2UnweightedRMSNorm": [layer],
        "gemma3n.Gemma3nRMSNorm": [layer],
        "gemma4.Gemma4RMSNorm": [partial(layer, with_scale=False)],
        "qwen3_next.Qwen3NextRMSNormGated": [gated],
        "kimi_linear.KimiLinearRMSNormGated": [gated],
        "bamba.BambaRMSNormGated": [layer, gated],
    },
    "npu_rotary_mul": {
        f"llama.{ROTARY}": [
            rotary,
            partial(rotary, **HEADS_THIRD),
            partial(rotary, angles=(6, SIZE), unsqueeze_dim=0),
        ],
        f"olmo2.{ROTARY}": [rotary],
        f"modernbert.{ROTARY}": [rotary],
        f"hunyuan_vl.{ROTARY}": [rotary],
        f"gpt_neox.{ROTARY}": [rotary, narrow],
        f"glmasr.{ROTARY}": [narrow],
        f"nemotron.{ROTARY}": [narrow],
        f"phi3.{ROTARY}": [narrow],
        f"gpt_oss.{ROTARY}": [narrow],
        f"cohere.{ROTARY}": [
            rotary,
            partial(rotary, angles=(1, 6, SIZE)),
            partial(rotary, shape=(40, 30, 2, 2), angles=(1, 2, 2)),
        ],
        f"ernie4_5_vl_moe.{ROTARY}": [rotary],
        f"ernie4_5.{ROTARY}": [rotary],
        f"glm4.{ROTARY}": [narrow],
        f"glm4v.{ROTARY}": [narrow],
        f"deepseek_v3.{ROTARY}_interleave": [rotary],
        f"deepseek_v32.{ROTARY}_interleave": [partial(rotary, **HEADS_THIRD)],
        f"deepseek_v4.{ROTARY}": [partial(narrow, inputs=1, **HEADS_THIRD)],
        f"gemma3n.{ROTARY}": [partial(rotary, inputs=1, **HEADS_THIRD)],
        f"qwen4.{ROTARY}": [narrow, partial(narrow, inputs=1)],
        f"qwen2_vl.{ROTARY}_vision": [
            partial(rotary, shape=(6, 4, SIZE), angles=(6, SIZE)),
            partial(rotary, shape=(2, 6, 4, SIZE), angles=(1, 6, SIZE)),
        ],
        "qwen2_vl.apply_multimodal_rotary_pos_emb": [
            partial(rotary, angles=(3, 2, 6, SIZE), mrope_section=[4, 6, 6])
        ],
        "deepseek_v2.apply_rotary_emb": [
            partial(by_complex, shape=(2, 4, 6, SIZE), angles=(2, 6, 16))
        ],
        "llama4.apply_rotary_emb": [partial(by_complex, shape=(2, 6, 4, SIZE), angles=(1, 6, 16))],
        "llama4.vision_apply_rotary_emb": [
            partial(by_complex, shape=(2, 6, 4, SIZE), angles=(6, 1, 16))
        ],
    },
    "npu_swiglu": {
        "llama.LlamaMLP": [mlp],
        "qwen2_5_vl.Qwen2_5_VLMLP": [mlp],
        "idefics.IdeficsMLP": [mlp],
        "recurrent_gemma.RecurrentGemmaMlp": [mlp],
        "phi3.Phi3MLP": [mlp],
        "granitemoeshared.GraniteMoeSharedMLP": [mlp],
        "lfm2.Lfm2MLP": [mlp],
        "llama4.Llama4TextMLP": [mlp],
        "llama4.Llama4TextExperts": [mlp],
        "t5gemma.T5GemmaMLP": [mlp],
        "seed_oss.SeedOssMLP": [mlp],
        "deepseek_v4.DeepseekV4MLP": [mlp],
        "glm4v.Glm4vVisionPatchMerger": [mlp],
    },
}


def find(path):
    """None if this release lacks it."""
    family, name = path.split(".")
    module = f"transformers.models.{family}"
    if not importlib.util.find_spec(module):
        return None
    return getattr(importlib.import_module(f"{module}.modeling_{family}"), name, None)


def run(path, way, dtypes):
    torch.manual_seed(0)
    results, operands = way(find(path), *dtypes)
    sum((result.float() * torch.randn(result.shape).npu()).sum() for result in results).backward()
    return dict(enumerate([*results, *(operand.grad for operand in operands)]))


def definitions():
    """For each: the runs that missed the operator, and the errors in fp32 and with bf16."""
    runs = []
    for operator, listed in DEFINITIONS.items():
        for path in filter(find, listed):
            for way, *dtypes in product(listed[path], *[(torch.float32, torch.bfloat16)] * 2):
                work = partial(run, path, way, dtypes)
                runs.append((operator, path, work, torch.bfloat16 in dtypes, work()))

    warnings.simplefilter("error", registry.PatchWarning)  # as of code that this release lacks
    registry.apply("npu-transformers")
    results = {}
    for operator, path, work, has_bf16, expected in runs:
        with Launches() as launched:
            found = work()
        result = results.setdefault(path, {"unfused": 0, "fp32": [], "bf16": []})
        result["unfused"] += not launched[operator]
        result["bf16" if has_bf16 else "fp32"].append(error(expected, found))
    return results


if __name__ == "__main__":
    scenarios.serve(definitions)
