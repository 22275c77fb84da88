"""What the jobs for npu-transformers share."""

import os
from contextlib import contextmanager
from unittest import mock

import torch

import registry
from registry.patches.npu_transformers import card
from tests.support.launches import Launches
from tests.support.tiny_models import build, error

PROFILE = "npu-transformers"
OPERATORS = ("npu_rms_norm", "npu_rotary_mul", "npu_swiglu", "npu_moe_token_permute")
MODELS = {"dense": "qwen3", "hybrid": "qwen3_5_text", "experts": "qwen3_moe"}


@contextmanager
def counting():
    """The calls of each operator, in the order of OPERATORS, once the block has ended."""
    counts = []
    with Launches() as launched:
        yield counts
    counts += (launched[name] for name in OPERATORS)


def against_unpatched(work, profile=PROFILE, **selection):
    """Run `work`, which returns tensors by name, without the profile and with it."""
    expected = work()
    with registry.apply(profile, **selection), counting() as calls:
        found = work()
        patches = registry.status().to_dict()["patches"]
    details = {target.get("detail", "") for patch in patches for target in patch["targets"]}
    passed_on = sorted(detail for detail in details if "passed calls on" in detail)
    return {"calls": calls, "error": error(expected, found), "passed on": passed_on}


@contextmanager
def posing_as(cann):
    """Let the patches and the bed's operators take CANN for this release."""
    with (
        mock.patch.dict(os.environ, NPU_BED_CANN=cann),
        mock.patch("torch_npu.utils.get_cann_version", lambda: cann),
        mock.patch.dict(card._answers, clear=True),
    ):
        yield


def model_of(kind, dtype=torch.float32, device="npu"):
    """A token goes to every expert, so that rounding cannot change its choice."""
    if kind == "experts":
        return build(MODELS[kind], dtype, device, num_experts_per_tok=8)
    return build(MODELS[kind], dtype, device)


def adapted(model, reentrant=False):
    """With LoRA on its linear layers and its experts, and with gradient checkpointing."""
    import peft

    if model.config.model_type == MODELS["experts"]:
        linear = ["q_proj", "v_proj"]
        settings = {"target_parameters": ["experts.gate_up_proj", "experts.down_proj"]}
    else:
        linear = ["q_proj", "v_proj", "gate_proj", "down_proj", "in_proj_z"]
        settings = {"lora_dropout": 0.2}
    model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    model.enable_input_require_grads()
    lora = peft.LoraConfig(target_modules=linear, init_lora_weights=False, **settings)
    return peft.get_peft_model(model, lora).train()
