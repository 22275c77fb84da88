"""Mixture-of-experts models under fp8-torchao, on real Accelerate, Transformers and torchao."""

import logging

import pytest
import torch
from accelerate import Accelerator
from accelerate.utils import AORecipeKwargs
from torch import nn
from torchao.float8 import Float8LinearConfig
from torchao.float8.float8_linear import Float8Linear
from transformers import CONFIG_MAPPING, AutoConfig, AutoModel

import registry
from registry.patches._fp8_experts import find_routers
from registry.patches.fp8_torchao import build_recipe
from tests.support import fp8

pytestmark = pytest.mark.filterwarnings("ignore:.*has no FP8 hardware")

# How the names of a family's routers end. Transformers 5 has made many of them plain parameters.
ROUTERS = {
    "aria_text": "mlp.router",
    "dbrx": "router.layer",
    "granitemoe": "router.layer",
    "hunyuan_v1_moe": "gate.wg",
    "jamba": "feed_forward.router",
    "jetmoe": "router.layer",
    "llama4_text": "feed_forward.router",
    "mixtral": "block_sparse_moe.gate",
    "olmoe": "mlp.gate",
    "phimoe": ("block_sparse_moe.gate", "mlp.router"),
    "qwen3_moe": "mlp.gate",
    "qwen3_next": "mlp.gate",
    "switch_transformers": "router.classifier",
}


@pytest.fixture(autouse=True)
def _fresh():
    with fp8.fresh_accelerate():
        yield


def converted(model):
    return set(fp8.layers_of(Float8Linear, model))


@pytest.mark.parametrize("family", ROUTERS)
def test_exactly_the_routers_of_a_family_are_found(family):
    if family not in CONFIG_MAPPING:
        pytest.skip("this Transformers lacks the family")
    config = AutoConfig.for_model(family, **sizes(family))
    with torch.device("meta"):
        model = AutoModel.from_config(config)
    layers = fp8.layers_of(nn.Linear, model)
    routers = find_routers(model)
    found = {name for name, layer in layers.items() if layer in routers}
    assert found == {name for name in layers if name.endswith(ROUTERS[family])}


def sizes(family):
    """Two layers, with the family's own widths and number of experts."""
    if family == "hunyuan_v1_moe":
        return {"num_hidden_layers": 2, "num_experts": 16, "head_dim": 128}
    if family == "dbrx":
        return {"n_layers": 2, "attn_config": {"rope_theta": 10000.0}}
    return {"num_hidden_layers": 2}


@pytest.mark.parametrize("options", [{}, {"fp8_skip": []}])
@pytest.mark.parametrize("name", ["gate", "router", "switch"])
def test_a_router_of_any_name_chooses_as_in_bf16_and_the_rest_is_converted(name, options, caplog):
    caplog.set_level(logging.INFO, "registry.fp8")
    model, tokens = fp8.Mixture(name), torch.randn(256, 64)
    expected = model.choose(tokens).indices
    registry.apply("fp8", options=options)
    Accelerator().prepare(model)
    assert model.choose(tokens).indices.equal(expected)
    assert converted(model) == set(fp8.layers_of(nn.Linear, model)) - {name}
    assert f"left {name}: a router of experts" in caplog.text


def test_a_router_beside_experts_that_share_one_weight_is_found():
    experts = nn.ParameterDict({"up": torch.zeros(16, 32, 32)})
    fused = nn.Module()
    fused.weights = experts
    block = nn.ModuleDict({"pick": nn.Linear(32, 16), "mix": nn.Linear(32, 32), "experts": fused})
    assert find_routers(block) == {block.pick}


def test_the_gate_of_a_dense_block_is_converted():
    registry.apply("fp8")
    block = nn.ModuleDict({"gate": nn.Linear(32, 64), "down": nn.Linear(64, 32)})
    assert converted(Accelerator().prepare(block)) == {"gate", "down"}


def test_the_plain_recipe_leaves_a_router_of_a_usual_name():
    accelerator = Accelerator(mixed_precision="fp8", kwargs_handlers=[build_recipe()])
    model = accelerator.prepare(fp8.Mixture("gate"))
    assert "gate" not in converted(model)
    assert "experts.0.gate" in converted(model)


def test_a_recipe_of_the_users_that_converts_a_router_changes_choices_and_is_a_warning():
    model, tokens = fp8.Mixture("gate"), torch.randn(256, 64)
    expected = model.choose(tokens).indices
    registry.apply("fp8")
    recipe = AORecipeKwargs(Float8LinearConfig(emulate=True), module_filter_func=lambda *_: True)
    with pytest.warns(registry.PatchWarning, match="converted the router gate"):
        Accelerator(kwargs_handlers=[recipe]).prepare(model)
    assert not model.choose(tokens).indices.equal(expected)


@pytest.mark.parametrize("scaling", ["rowwise", "rowwise_with_gw_hp", "tensorwise"])
def test_an_expert_without_tokens_gets_a_gradient_of_zero(scaling):
    registry.apply("fp8", options={"fp8_recipe": scaling})
    model, tokens = Accelerator().prepare(fp8.Mixture("gate")), torch.randn(4, 64)
    model(tokens).square().mean().backward()
    gradients = [expert.gate.weight.grad for expert in model.experts]
    assert all(gradient.isfinite().all() for gradient in gradients)
    trained = {index for index, gradient in enumerate(gradients) if gradient.any()}
    assert trained == set(model.choose(tokens).indices.tolist())


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("shape", [(0,), (2, 0), (0, 5)])
def test_an_empty_input_keeps_its_shape(shape, mode):
    registry.apply("fp8")
    model = Accelerator().prepare(nn.Sequential(nn.Linear(32, 16)))
    with mode():
        assert model(torch.ones(*shape, 32)).shape == (*shape, 16)


def test_torchao_alone_fails_on_an_expert_without_tokens():
    registry.apply("fp8", disable=["fp8-torchao-no-tokens"])
    model = Accelerator().prepare(fp8.Mixture("gate"))
    with pytest.raises(IndexError, match="amax"):
        model(torch.randn(4, 64)).sum().backward()
