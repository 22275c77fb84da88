"""For test_npu_training.py: the ways in which people train, and the experts, on one NPU."""

import os
from functools import partial

import torch
import transformers
from npu_steps import PROFILE, adapted, against_unpatched, counting, model_of, posing_as

import registry
from tests.support import scenarios
from tests.support.launches import Launches
from tests.support.tiny_models import build, error, step


def under_autocast(kind):
    with torch.autocast("npu", torch.bfloat16):
        return step(model_of(kind))


def with_fp32_norms(kind):
    """As PEFT prepares a model."""
    model = model_of(kind, torch.bfloat16)
    for name, layer in model.named_modules():
        if name.endswith("norm"):
            layer.float()
    with torch.autocast("npu", torch.bfloat16):
        return step(model)


MODES = {
    "bf16": lambda kind: step(model_of(kind, torch.bfloat16)),
    "autocast": under_autocast,
    "fp32 norms": with_fp32_norms,
    "LoRA and checkpointing": lambda kind: step(adapted(model_of(kind))),
    "LoRA and reentrant checkpointing": lambda kind: step(adapted(model_of(kind), True)),
}


def modes():
    kinds = os.environ["KINDS"].split()
    runs = {f"{kind}, {name}": partial(MODES[name], kind) for kind in kinds for name in MODES}
    return {name: against_unpatched(run) for name, run in runs.items()}


def compiled():
    """As one graph, against the same model unpatched and not compiled."""
    results = {}
    for kind in os.environ["COMPILED_KINDS"].split():
        model = model_of(kind)
        expected = step(model)
        model.model.compile(backend="aot_eager", fullgraph=True)
        with registry.apply(PROFILE), counting() as calls:
            found = step(model)
        results[kind] = {"calls": calls, "error": error(expected, found)}
    return results


# The experts alone

IDS = torch.tensor([[0, 2], [2, 7], [7, 0], [2, 0], [7, 2], [0, 7]])  # five experts get no token


def experts_of(family="qwen3_moe", **settings):
    model = build(family, num_hidden_layers=2, **settings)
    return next(layer for layer in model.modules() if hasattr(layer, "is_transposed"))


def run_experts(layer, implementation="grouped_mm", ids=IDS):
    layer.zero_grad()
    layer.config._experts_implementation = implementation
    torch.manual_seed(0)
    tokens = torch.randn(len(ids), layer.config.hidden_size).npu().requires_grad_()
    weights = torch.rand(ids.shape).npu().requires_grad_()
    result = layer(tokens, ids.npu(), weights)
    result.sin().sum().backward()
    gradients = {name: p.grad for name, p in layer.named_parameters() if p.requires_grad}
    return {"result": result, "tokens": tokens.grad, "weights": weights.grad, **gradients}


def layouts():
    """Against the loop in the class's own `forward`. Square weights do not show their layout."""
    layers = {
        "square gate_up_proj": experts_of(moe_intermediate_size=32),
        "square down_proj": experts_of(moe_intermediate_size=64),
        "GELU": experts_of(hidden_act="gelu"),
        "transposed, with biases and a gate of its own": experts_of(
            "gpt_oss", intermediate_size=64
        ),
    }
    results = {}
    with registry.apply(PROFILE):
        for name, layer in layers.items():
            with Launches() as eager:
                expected = run_experts(layer, "eager")
            with Launches() as fused:
                found = run_experts(layer)
            matmuls = [launched["npu_grouped_matmul"] for launched in (eager, fused)]
            results[name] = {"error": error(expected, found), "matmuls": matmuls}
    return results


def other_forms():
    """Nemotron-H's experts have no gate, and Muse Spark's end in a norm."""
    if not hasattr(experts_of(), "has_post_expert_norm"):
        return None

    def without_a_gate():
        layer = experts_of()
        layer.has_gate = False
        layer.up_proj = torch.nn.Parameter(layer.gate_up_proj[:, :32].detach().clone())
        del layer.gate_up_proj
        return run_experts(layer)

    def with_a_norm():
        layer = experts_of()
        layer.has_post_expert_norm = True
        layer._apply_post_expert_norm = lambda rows, ids: rows.tanh() * (1 + ids[:, None])
        return run_experts(layer)

    return [against_unpatched(work) for work in (without_a_gate, with_a_norm)]


def frozen():
    layer = experts_of().requires_grad_(False)
    expected = run_experts(layer, "eager")
    with registry.apply(PROFILE), Launches() as launched:
        found = run_experts(layer)
    return {"error": error(expected, found), "matmuls": launched["npu_grouped_matmul"]}


def compiled_experts():
    """The second number of tokens makes torch.compile keep that number open."""
    layer = experts_of()
    batches = [IDS, IDS[:4], IDS[:5]]
    expected = [run_experts(layer, "eager", ids) for ids in batches]
    layer.compile(backend="aot_eager", fullgraph=True)
    with registry.apply(PROFILE), Launches() as launched:
        found = [run_experts(layer, ids=ids) for ids in batches]
    return {"errors": list(map(error, expected, found)), "matmuls": launched["npu_grouped_matmul"]}


def passed_on():
    def split_over_ranks():
        layer = experts_of()
        if hasattr(layer, "_is_expert_parallel"):
            layer._is_expert_parallel = True
            return run_experts(layer, ids=IDS.masked_fill(IDS == 7, 8))
        layer._hf_tp_plan = "moe_tp_experts"
        return run_experts(layer)

    def older_release():
        with posing_as("8.2.RC1"):
            return run_experts(experts_of())

    def one_expert():
        return run_experts(experts_of(num_experts=1, num_local_experts=1), ids=IDS[:, :1] * 0)

    ways = {"parallelism": split_over_ranks, "CANN 8.3": older_release, "1,024": one_expert}
    return {
        reason: against_unpatched(work, disable=["npu-swiglu"]) for reason, work in ways.items()
    }


if __name__ == "__main__":
    of_experts = []
    if transformers.__version__ >= "5":
        of_experts = [layouts, other_forms, frozen, compiled_experts, passed_on]
    scenarios.serve(*of_experts, modes, compiled)
