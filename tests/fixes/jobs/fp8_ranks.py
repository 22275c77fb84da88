"""What each rank runs for test_fp8_fsdp2.py, on real Accelerate and an NPU."""

import io
import os
from contextlib import redirect_stderr

import torch
import transformer_engine.pytorch as te
from torchao.float8.float8_linear import Float8Linear

import registry
from registry.patches import fp8_te
from tests.support import fp8, npu, scenarios

DEVICE = "npu" if npu.AVAILABLE else "cpu"
ALL_GATHER = {"fp8_recipe": "tensorwise", "fp8_all_gather": True}


def fsdp2_trainer(model, **settings):
    """Set up through the variables of `accelerate launch`, which every release reads."""
    settings |= {"version": 2, "auto_wrap_policy": "TRANSFORMER_BASED_WRAP"}
    os.environ.update({f"FSDP_{name.upper()}": str(value) for name, value in settings.items()})
    os.environ["ACCELERATE_USE_FSDP"] = "true"
    model.config.use_cache = False  # a recomputed pass would add to the cache again
    return fp8.trainer(model, fp8.arguments())


def run(model, **config):
    trainer = fsdp2_trainer(model, **config)
    with redirect_stderr(io.StringIO()) as stderr:
        losses, unchanged = fp8.train(trainer)
    layers = fp8.layers_of(Float8Linear, model)
    shards = [layer.weight.to_local() for layer in layers.values()]
    head = str(model.lm_head.weight.dtype)  # now, as it stays gathered after the next passes
    tokens = torch.arange(16, device=DEVICE)[None]
    with torch.no_grad():
        logits = model.eval()(tokens).logits
    with torch.inference_mode():
        infers = torch.equal(model(tokens).logits, logits)
    return {
        "head": head,
        "infers": infers,
        "losses": losses,
        "unchanged": unchanged,
        "converted": sorted(layers),
        "shards": sorted({type(shard).__name__ for shard in shards}),
        "masters": sorted({str(getattr(shard, "_tensor", shard).dtype) for shard in shards}),
        "said": [line for line in stderr.getvalue().splitlines() if line.startswith("FP8:")],
    }


def all_gather():
    registry.apply(profile="fp8-torchao", options=ALL_GATHER)
    return run(fp8.llama())


def all_gather_from_bf16():
    registry.apply(profile="fp8-torchao", options=ALL_GATHER)
    return run(fp8.llama().to(DEVICE, torch.bfloat16))


def all_gather_from_bf16_without_the_upcast():
    registry.apply(profile="fp8-torchao", options=ALL_GATHER, disable=["fp8-torchao-upcast"])
    try:
        run(fp8.llama().to(DEVICE, torch.bfloat16))
    except AssertionError as error:
        return str(error)


def all_gather_with_the_npu_cast():
    registry.apply(profile=["npu-fsdp2", "fp8-torchao"], options=ALL_GATHER)
    model = fp8.llama(tie_word_embeddings=True).to(DEVICE)
    model.lm_head.bfloat16().requires_grad_(False)
    return run(model)


def rowwise_with_checkpointing():
    registry.apply(profile="fp8-torchao")
    return run(fp8.llama(), activation_checkpointing=True)


def te_histories(model=None, **settings):
    """What a layer inside a block saw in each of its forward passes."""
    model = model or fp8.llama()
    fsdp2_trainer(model, **settings).train()
    return fp8.histories(fp8.layers_of(te.Linear, model)["model.layers.0.mlp.up_proj"])


def te_recipe_alone():
    registry.register_patch("accelerate.Accelerator.__init__", fp8_te.add_recipe, wrap=True)
    registry.apply()
    registry.clear()
    return te_histories()


def te_profile():
    registry.apply(profile="fp8-te")
    return te_histories()


def te_with_accelerates_checkpointing():
    registry.apply(profile="fp8-te")
    return te_histories(activation_checkpointing=True)


def te_with_the_models_checkpointing():
    registry.apply(profile="fp8-te")
    model = fp8.llama()
    model.gradient_checkpointing_enable()
    return te_histories(model)


def te_checkpointing_without_the_fix():
    registry.apply(profile="fp8-te", disable=["fp8-te-recompute"])
    return te_histories(activation_checkpointing=True)


if __name__ == "__main__":
    scenarios.serve(
        all_gather,
        all_gather_from_bf16,
        all_gather_from_bf16_without_the_upcast,
        all_gather_with_the_npu_cast,
        rowwise_with_checkpointing,
        te_recipe_alone,
        te_profile,
        te_with_accelerates_checkpointing,
        te_with_the_models_checkpointing,
        te_checkpointing_without_the_fix,
    )
