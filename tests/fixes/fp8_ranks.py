"""What each rank runs for test_fp8_fsdp2.py, on real Accelerate and the emulated NPU."""

import io
from contextlib import redirect_stderr

import torch
import transformer_engine.pytorch as te
from torchao.float8.float8_linear import Float8Linear

import registry
from registry.patches import fp8_te
from tests.support import fp8, scenarios

ALL_GATHER = {"fp8_recipe": "tensorwise", "fp8_all_gather": True}


def fsdp2_trainer(model, **config):
    return fp8.trainer(model, fp8.arguments(fsdp=True, fsdp_config={"version": 2, **config}))


def run(model, **config):
    trainer = fsdp2_trainer(model, **config)
    with redirect_stderr(io.StringIO()) as stderr:
        losses, unchanged = fp8.train(trainer)
    layers = fp8.layers_of(Float8Linear, model)
    shards = [layer.weight.to_local() for layer in layers.values()]
    return {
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
    return run(fp8.llama().to("npu", torch.bfloat16))


def all_gather_from_bf16_without_the_upcast():
    registry.apply(profile="fp8-torchao", options=ALL_GATHER, disable=["fp8-torchao-upcast"])
    try:
        run(fp8.llama().to("npu", torch.bfloat16))
    except AssertionError as error:
        return str(error)


def all_gather_with_the_npu_cast():
    registry.apply(profile=["npu-fsdp2", "fp8-torchao"], options=ALL_GATHER)
    model = fp8.llama(tie_word_embeddings=True).to("npu")
    model.lm_head.bfloat16().requires_grad_(False)
    return run(model) | {"head": str(model.lm_head.weight.dtype)}


def rowwise_with_checkpointing():
    registry.apply(profile="fp8-torchao")
    return run(fp8.llama(), activation_checkpointing=True)


def te_histories():
    model = fp8.llama()
    fsdp2_trainer(model).train()
    recipes = [layer.last_recipe for layer in fp8.layers_of(te.Linear, model).values()]
    return [recipe and recipe.amax_history_len for recipe in recipes]


def te_recipe_alone():
    registry.register_patch("accelerate.Accelerator.__init__", fp8_te.add_recipe, wrap=True)
    registry.apply()
    registry.clear()
    return te_histories()


def te_profile():
    registry.apply(profile="fp8-te")
    return te_histories()


if __name__ == "__main__":
    scenarios.serve(
        all_gather,
        all_gather_from_bf16,
        all_gather_from_bf16_without_the_upcast,
        all_gather_with_the_npu_cast,
        rowwise_with_checkpointing,
        te_recipe_alone,
        te_profile,
    )
