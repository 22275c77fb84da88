"""The profile fp8-torchao on real Accelerate, Transformers and torchao, on a CPU."""

import logging
import os
from types import SimpleNamespace

import pytest
import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from accelerate.utils import AORecipeKwargs, AutocastKwargs, TorchDynamoPlugin
from torch import nn
from torchao.float8 import Float8LinearConfig, convert_to_float8_training
from torchao.float8.float8_linear import Float8Linear
from transformers import BertConfig, BertForSequenceClassification

import registry
from registry import ConflictError, PatchWarning
from registry.patches._fp8_accelerator import why_no_fp8
from registry.patches.fp8_check import FP8Error, check_conversion
from registry.patches.fp8_torchao import build_recipe
from tests.support import fp8, stack

pytestmark = pytest.mark.filterwarnings("ignore:.*has no FP8 hardware")


@pytest.fixture(autouse=True)
def _fresh():
    with fp8.fresh_accelerate():
        yield


def apply(**options):
    return registry.apply(profile="fp8-torchao", options=options)


def apply_auto(**options):
    return registry.apply(profile="fp8", options=options)


def mlp():
    return nn.Sequential(nn.Linear(16, 32), nn.Linear(32, 32), nn.Linear(32, 16))


def sgd(module):
    return torch.optim.SGD(module.parameters(), lr=0.1)


def converted(model):
    return set(fp8.layers_of(Float8Linear, model))


def gathering():
    config = Float8LinearConfig(enable_fsdp_float8_all_gather=True, emulate=True)
    return AORecipeKwargs(config=config)


def test_without_the_profile_bf16_beats_the_environment(monkeypatch):
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "fp8")
    model = fp8.llama()
    fp8.trainer(model, fp8.arguments(bf16=True, use_cpu=True)).train()
    assert converted(model) == set()


@pytest.mark.parametrize(
    ("options", "weight_scaling", "dtype"),
    [
        ({}, "axiswise", torch.float32),
        ({"fp8_recipe": "tensorwise", "fp8_all_gather": "false"}, "tensorwise", torch.float32),
        ({"fp8_recipe": "rowwise_with_gw_hp"}, "axiswise", torch.bfloat16),
        ({"fp8_recipe": "rowwise_with_gw_hp"}, "axiswise", torch.float32),
    ],
)
def test_a_trainer_whose_arguments_came_first_trains_in_fp8(options, weight_scaling, dtype, caplog):
    caplog.set_level(logging.INFO, "registry.fp8")
    arguments, model = fp8.arguments(bf16=True, use_cpu=True), fp8.llama().to(dtype)
    apply(**options)
    trainer = fp8.trainer(model, arguments, length=11)
    losses, unchanged = fp8.train(trainer)

    assert converted(model) == fp8.PROJECTIONS
    assert not fp8.PROJECTIONS & set(unchanged)
    assert losses[-1] < losses[0]
    config = model.model.layers[0].mlp.up_proj.config
    assert config.cast_config_weight.scaling_granularity.value == weight_scaling
    assert [record.message for record in caplog.records if record.name == "registry.fp8"] == [
        "FP8: converted 7 of 8 linear layers of LlamaForCausalLM; "
        "left lm_head: '*lm_head*' in fp8_skip"
    ]


def test_torchao_alone_cannot_keep_the_weight_gradient_in_high_precision_off_cuda():
    options = {"fp8_recipe": "rowwise_with_gw_hp"}
    registry.apply(profile="fp8-torchao", options=options, disable=["fp8-torchao-autocast"])
    loss = Accelerator().prepare(mlp())(torch.randn(16, 16)).sum()
    with pytest.raises(RuntimeError, match="same dtype"):
        loss.backward()


def test_a_trainer_can_evaluate_first_and_train_twice():
    apply()
    trainer = fp8.trainer(fp8.llama(), fp8.arguments(use_cpu=True))
    start = trainer.evaluate(trainer.train_dataset)["eval_loss"]
    trainer.train()
    _, unchanged = fp8.train(trainer)
    assert converted(trainer.model) == fp8.PROJECTIONS
    assert unchanged == []
    assert trainer.evaluate(trainer.train_dataset)["eval_loss"] < start


def test_a_device_without_fp8_hardware_warns_and_still_rounds_to_fp8():
    apply()
    with pytest.warns(PatchWarning, match="'cpu' has no FP8 hardware"):
        accelerator = Accelerator()
    model, inputs = mlp(), torch.randn(5, 16)
    exact = model[0](inputs)
    accelerator.prepare(model)
    error = (model[0](inputs) - exact).norm() / exact.norm()
    assert 0.01 < error < 0.1  # e4m3 has three bits of mantissa; bf16 would give about 0.003


@pytest.mark.parametrize(
    ("hip", "capability", "expected"),
    [(None, (8, 0), False), (None, (8, 9), True), ("6.3", (9, 0), False), ("6.3", (9, 4), True)],
)
def test_fp8_hardware_is_judged_by_the_reported_capability(monkeypatch, hip, capability, expected):
    monkeypatch.setattr(torch.version, "hip", hip)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    assert (why_no_fp8(torch.device("cuda")) is None) is expected


@pytest.mark.parametrize(
    ("chip", "has_kernel", "why"),
    [
        ("Ascend910B4", True, "has no FP8 hardware"),
        ("Ascend910_9391", True, "has no FP8 hardware"),
        ("Ascend950PR_9599", False, "has FP8 hardware, but this torch_npu has no _scaled_mm"),
        ("Ascend950DT_9582", True, "is an Ascend 950DT"),
        ("Ascend950PR_9599", True, None),
        ("Ascend910_9589", True, None),
    ],
)
def test_an_ascend_chip_is_judged_by_its_name_and_its_kernel(monkeypatch, chip, has_kernel, why):
    npu = SimpleNamespace(get_device_name=lambda device: chip)
    monkeypatch.setattr(torch, "npu", npu, raising=False)
    with torch.library._scoped_library("aten", "IMPL") as library:
        if has_kernel:
            library.impl("_scaled_mm", torch.mm, "PrivateUse1")
        answer = why_no_fp8(SimpleNamespace(type="npu"))
    assert why in answer if why else answer is None


@pytest.mark.parametrize(("disable", "precision"), [([], "fp8"), (["fp8-torchao-no-fp16"], "fp16")])
def test_a_card_that_reports_an_a100s_capability_does_not_get_fp16(monkeypatch, disable, precision):
    registry.apply(profile="fp8-torchao", disable=disable)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device=None: (8, 0))
    state = AcceleratorState("fp8", True, TorchDynamoPlugin(), _from_accelerator=True)
    assert state.mixed_precision == precision


def generate(model, mode):
    with mode():
        output = model.eval().generate(
            torch.arange(10).view(2, 5),
            max_new_tokens=3,
            do_sample=False,
            output_logits=True,
            return_dict_in_generate=True,
        )
    return torch.stack(output.logits)


@pytest.mark.parametrize("scaling", ["rowwise", "rowwise_with_gw_hp", "tensorwise"])
def test_generate_under_inference_mode_gives_what_no_grad_gives(scaling):
    apply(fp8_recipe=scaling)
    model = Accelerator().prepare(fp8.llama())
    assert torch.equal(generate(model, torch.inference_mode), generate(model, torch.no_grad))


def test_torchao_alone_fails_under_inference_mode():
    registry.apply(profile="fp8-torchao", disable=["fp8-torchao-inference-mode"])
    with pytest.raises(AssertionError, match="axiswise scaling is not supported"):
        generate(Accelerator().prepare(fp8.llama()), torch.inference_mode)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_a_converted_layer_still_compiles_to_one_graph(mode):
    apply()
    layer, inputs = Accelerator().prepare(mlp())[0], torch.randn(2, 8, 16)
    with mode():
        compiled = torch.compile(layer, backend="aot_eager", fullgraph=True)
        torch.testing.assert_close(compiled(inputs), layer(inputs))


def test_positional_arguments_and_other_handlers_are_kept():
    apply()
    handlers = [AutocastKwargs(cache_enabled=False)]
    with pytest.warns(PatchWarning, match="replaces fp16"):
        accelerator = Accelerator(False, False, "fp16", 3, kwargs_handlers=handlers)
    assert accelerator.mixed_precision == "fp8"
    assert (accelerator.device_placement, accelerator.gradient_accumulation_steps) == (False, 3)
    assert handlers == [accelerator.autocast_handler]


def test_the_users_own_recipe_wins():
    apply()
    recipe = AORecipeKwargs(Float8LinearConfig(), module_filter_func=lambda _, name: name == "2")
    model = Accelerator(kwargs_handlers=[recipe]).prepare(mlp())
    assert converted(model) == {"2"}
    assert model[2].config == Float8LinearConfig()


def test_revert_restores_the_environment_and_the_accelerator(monkeypatch):
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "bf16")
    before = dict(os.environ)
    with apply():
        assert os.environ["ACCELERATE_MIXED_PRECISION"] == "fp8"
        assert os.environ["ACCELERATE_FP8_BACKEND"] == "AO"
    assert dict(os.environ) == before
    assert Accelerator().mixed_precision == "bf16"


@stack.needs("accelerate", ">=1.13", "Accelerate's default recipe gathers in float8 from 1.13")
def test_a_bare_recipe_does_not_gather_in_float8():
    with apply():
        assert not AORecipeKwargs().config.enable_fsdp_float8_all_gather
    assert AORecipeKwargs().config.enable_fsdp_float8_all_gather


@pytest.mark.parametrize("refuse", [apply, apply_auto, build_recipe])
@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"fp8_all_gather": True}, ["fp8_all_gather", "fp8_recipe", "tensorwise"]),
        ({"fp8_all_gather": "true"}, ["fp8_all_gather", "fp8_recipe", "tensorwise"]),
        ({"fp8_all_gather": "maybe"}, ["fp8_all_gather", "maybe"]),
        ({"fp8_recipe": "rowise"}, ["fp8_recipe", "rowise", "rowwise"]),
        ({"fp8_skip": 3}, ["fp8_skip", "list of layer names"]),
        ({"fp8_also_skip": [3]}, ["fp8_also_skip", "list of layer names"]),
    ],
)
def test_bad_options_are_named_and_change_nothing(refuse, options, words):
    before = Accelerator.__init__
    with pytest.raises((registry.PatchError, ValueError)) as caught:
        refuse(**options)
    assert [word for word in words if word not in str(caught.value)] == []
    assert Accelerator.__init__ is before
    assert "ACCELERATE_FP8_BACKEND" not in os.environ


@pytest.mark.parametrize("profile", ["fp8", "fp8-torchao"])
@pytest.mark.parametrize("option", ["fp8_recipe=rowise", "fp8_all_gather=true"])
def test_the_plan_of_either_profile_refuses_a_bad_option(project, profile, option):
    result = project.cli("plan", "--check", "-p", profile, "-o", option)
    assert result.returncode
    assert option.partition("=")[0] in result.stdout + result.stderr


def test_a_backend_that_does_not_fit_is_an_error_with_the_install_command(monkeypatch):
    monkeypatch.setenv("PATCH_REGISTRY_VERSIONS", "torchao=0.6.1")
    with pytest.raises(registry.PatchError, match="pip install 'torchao"):
        apply()


@pytest.mark.parametrize(
    "pair", [("fp8-torchao", "fp8-te"), ("fp8", "fp8-te"), ("fp8", "fp8-torchao")]
)
def test_the_profiles_conflict(pair):
    with pytest.raises(ConflictError, match=pair[1]):
        registry.apply(profile=pair)


def test_all_gather_without_fsdp2_is_refused():
    apply(fp8_recipe="tensorwise", fp8_all_gather=True)
    with pytest.raises(FP8Error, match="fp8_all_gather=true needs FSDP2"):
        Accelerator()
    registry.revert()
    assert Accelerator(mixed_precision="bf16").mixed_precision == "bf16"


def test_an_accelerator_built_before_the_profile_is_refused():
    accelerator = Accelerator()
    apply()
    with pytest.raises(FP8Error, match="before the Accelerator or the Trainer is built"):
        accelerator.prepare(mlp())


def test_without_the_profile_all_gather_freezes_a_weight_and_the_plain_check_finds_it():
    model = mlp()
    accelerator = Accelerator(mixed_precision="fp8", kwargs_handlers=[gathering()])
    model, optimizer = accelerator.prepare(model, sgd(model))
    before = fp8.weights(model)
    model(torch.randn(16, 16)).square().mean().backward()
    optimizer.step()
    after = fp8.weights(model)
    assert [name for name in before if torch.equal(before[name], after[name])] == ["1"]
    with pytest.raises(FP8Error, match="no longer holds the weight of 1,"):
        check_conversion(model, optimizer)


@pytest.mark.parametrize("calls", [["mo"], ["m", "o"], ["o", "m"]])
@pytest.mark.filterwarnings("ignore:.*has converted no model so far")
def test_a_weight_that_left_its_optimizer_is_an_error_in_any_order(calls):
    apply()
    accelerator, model = Accelerator(kwargs_handlers=[gathering()]), mlp()
    objects = {"m": model, "o": sgd(model)}
    with pytest.raises(FP8Error, match="no longer holds"):
        for call in calls:
            accelerator.prepare(*map(objects.get, call))


def test_an_optimizer_may_leave_weights_out_on_purpose():
    apply()
    model = mlp()
    Accelerator().prepare(model, sgd(model[0]))
    assert check_conversion(model, sgd(model[0])).converted == ("0", "1", "2")


def test_converting_nothing_is_a_warning_with_the_reason():
    apply()
    with pytest.warns(
        PatchWarning, match="0 of 1 .* not divisible by 16. It will not train in FP8"
    ):
        Accelerator().prepare(nn.Sequential(nn.Linear(16, 10)))


def test_the_ways_around_prepare_are_warnings():
    apply()
    accelerator, model = Accelerator(), mlp()
    with pytest.warns(PatchWarning, match=r"prepare_model\(\) does not convert"):
        accelerator.prepare_model(model)
    with pytest.warns(PatchWarning, match="has converted no model so far"):
        accelerator.prepare(sgd(model))


def test_a_skipped_name_that_matches_nothing_is_a_warning():
    apply(fp8_skip="1, heda")
    with pytest.warns(PatchWarning, match="'heda' in fp8_skip matches no linear layer"):
        assert converted(Accelerator().prepare(mlp())) == {"0", "2"}


def convert(model, **options):
    recipe = build_recipe(**options)
    convert_to_float8_training(
        model, module_filter_fn=recipe.module_filter_func, config=recipe.config
    )
    return check_conversion(model, recipe=recipe)


@pytest.mark.parametrize(
    ("options", "left"),
    [
        ({}, {"classifier"}),
        ({"fp8_skip": []}, set()),
        ({"fp8_skip": ["output"]}, {"attention.output.dense", "output.dense"}),
        ({"fp8_skip": ["attention.output"]}, {"attention.output.dense"}),
        ({"fp8_skip": "*ery,pooler"}, {"attention.self.query", "bert.pooler.dense"}),
        ({"fp8_skip": "QUERY,Classifier"}, {"attention.self.query", "classifier"}),
        ({"fp8_also_skip": "query"}, {"attention.self.query", "classifier"}),
    ],
)
def test_skipped_names_match_whole_parts_of_berts_names(options, left):
    sizes = {"hidden_size": 16, "intermediate_size": 32, "vocab_size": 16, "num_labels": 16}
    config = BertConfig(num_hidden_layers=1, num_attention_heads=1, **sizes)
    conversion = convert(BertForSequenceClassification(config), **options)
    assert {name.removeprefix("bert.encoder.layer.0.") for name in conversion.skipped} == left
    assert len(conversion.converted) == 8 - len(left)


def test_the_default_names_match_in_any_letter_case():
    model = nn.ModuleDict({name: nn.Linear(16, 16) for name in ("PatchEmbed", "LM_Head", "Dense")})
    assert convert(model).converted == ("Dense",)


@pytest.mark.parametrize("rank", [8, 16])
def test_adapters_of_any_rank_are_left_alone_and_train(rank):
    apply()
    trainer = fp8.trainer(fp8.with_lora(fp8.llama(), rank), fp8.arguments(use_cpu=True))
    _, unchanged = fp8.train(trainer)
    assert len(converted(trainer.model)) == len(fp8.PROJECTIONS)
    assert [name for name in (*converted(trainer.model), *unchanged) if "lora" in name] == []


def test_more_names_to_skip_keep_a_tied_head_out(caplog):
    caplog.set_level(logging.INFO, "registry.fp8")
    apply(fp8_also_skip="mlp")
    model = Accelerator().prepare(fp8.llama(tie_word_embeddings=True))
    assert converted(model) == {name for name in fp8.PROJECTIONS if "mlp" not in name}
    assert "'mlp' in fp8_also_skip" in caplog.text


def test_layers_that_a_swap_would_damage_are_left_with_the_reason():
    model = nn.ModuleDict({name: nn.Linear(16, 16) for name in ("plain", "hooked", "output_layer")})
    model.hooked.register_forward_hook(lambda *args: None)
    model["attention"] = nn.MultiheadAttention(16, 1)
    subclass = type(model.attention.out_proj).__name__
    conversion = convert(model)
    assert conversion.converted == ("plain",)
    assert conversion.skipped == {
        "hooked": "hooks that would be lost",
        "output_layer": "'*output*.weight' in fp8_skip",
        "attention.out_proj": f"a {subclass}, whose own behaviour would be lost",
    }


@stack.needs("torch", ">=2.13", "the older CPU builds have no row-wise _scaled_mm")
def test_the_plain_recipe_trains_through_the_scaled_matmul_with_any_token_count():
    model = mlp()
    accelerator = Accelerator(mixed_precision="fp8", kwargs_handlers=[build_recipe()])
    model, optimizer = accelerator.prepare(model, sgd(model))
    model(torch.randn(5, 16)).square().mean().backward()
    assert model[0].config.pad_inner_dim
    assert not model[0].config.emulate
    assert model[0].weight.grad.any()
    assert check_conversion(model, optimizer).converted == ("0", "1", "2")
