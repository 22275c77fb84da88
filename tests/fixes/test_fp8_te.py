"""The profile fp8-te on real Accelerate and Transformers, with a stand-in Transformer Engine."""

import os
import shutil
import sys
from functools import partial
from importlib import import_module

import pytest
import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState
from accelerate.utils import TERecipeKwargs
from torch import nn
from torch.utils.checkpoint import checkpoint

import registry
from registry.patches.fp8_check import FP8Error
from tests.support import fp8, stack

has_mxfp8 = stack.needs("accelerate", ">=1.11", "Accelerate knows MXFP8 from 1.11")
MXFP8 = "ACCELERATE_FP8_USE_MXFP8_BLOCK_SCALING"


@pytest.fixture
def standin(tmp_path, monkeypatch):
    """A copy of the stand-in on the path. Returns the file that has `check_mxfp8_support`."""
    folder = shutil.copytree(fp8.STANDIN_TE, tmp_path / "site")
    monkeypatch.syspath_prepend(folder)
    with fp8.fresh_accelerate():
        yield folder / "transformer_engine/pytorch/fp8.py"
    for name in [name for name in sys.modules if name.partition(".")[0] == "transformer_engine"]:
        del sys.modules[name]


def card(*capability):
    import_module("transformer_engine.pytorch.quantization").compute_capability = capability


def prepared(model=None, **kwargs):
    model = model or nn.Sequential(nn.Linear(32, 32))
    return Accelerator(**kwargs).prepare(model, torch.optim.SGD(model.parameters()))[0]


def recipe_in_forward(**kwargs):
    model = prepared(**kwargs)
    model(torch.ones(32, 32))
    (recipe,) = model[0].recipes
    return recipe.fp8_format.name, getattr(recipe, "amax_history_len", type(recipe).__name__)


def te_layers(model):
    return fp8.layers_of(import_module("transformer_engine.pytorch").Linear, model)


def backward(model):
    tokens = torch.arange(16)[None]
    model(input_ids=tokens, labels=tokens).loss.backward()


def state_of_mxfp8_check():
    patches = registry.status().to_dict()["patches"]
    return next(patch["state"] for patch in patches if patch["id"] == "fp8-te-mxfp8-check")


def test_a_trainer_runs_its_layers_under_the_hybrid_recipe(standin):
    arguments, model = fp8.arguments(bf16=True, use_cpu=True), fp8.llama()
    registry.apply(profile="fp8-te")
    trainer = fp8.trainer(model, arguments)
    losses, unchanged = fp8.train(trainer)

    layers = te_layers(model)
    assert set(layers) == fp8.PROJECTIONS | {"lm_head"}
    assert all(fp8.histories(layer) == [16] * 3 for layer in layers.values())
    handler = trainer.accelerator.te_recipe_handler
    assert (handler.fp8_format, handler.amax_compute_algo) == ("HYBRID", "max")
    assert unchanged == []
    assert losses[-1] < losses[0]
    assert os.environ["ACCELERATE_FP8_BACKEND"] == "TE"
    registry.revert()
    assert "ACCELERATE_FP8_BACKEND" not in os.environ


def test_the_users_own_recipe_wins(standin):
    registry.apply(profile="fp8-te")
    recipe = TERecipeKwargs(fp8_format="E4M3", amax_history_len=4)
    assert recipe_in_forward(kwargs_handlers=[recipe]) == ("E4M3", 4)


def test_so_does_a_setting_from_the_users_accelerate_config(standin, monkeypatch):
    monkeypatch.setenv("ACCELERATE_FP8_FORMAT", "E4M3")
    registry.apply(profile="fp8-te")
    assert recipe_in_forward() == ("E4M3", 16)


def test_a_tied_head_would_freeze_and_is_an_error(standin):
    def prepare(accelerator):
        model = fp8.llama(tie_word_embeddings=True)
        return accelerator.prepare(model, torch.optim.SGD(model.parameters()))

    import_module("transformer_engine.pytorch.fp8")  # for Accelerate 1.11 and 1.12
    model, optimizer = prepare(
        Accelerator(mixed_precision="fp8", kwargs_handlers=[TERecipeKwargs()])
    )
    assert model.lm_head.weight not in set(optimizer.param_groups[0]["params"])

    registry.apply(profile="fp8-te")
    with pytest.raises(FP8Error, match="untied the weight of lm_head"):
        prepare(Accelerator())


def test_a_missing_backend_is_an_error_with_the_install_command():
    with pytest.raises(registry.PatchError, match=r"pip install .*transformer-engine\[pytorch\]"):
        registry.apply(profile="fp8-te")
    assert "ACCELERATE_FP8_BACKEND" not in os.environ


@pytest.mark.parametrize(("disable", "again"), [([], 16), (["fp8-te-recompute"], None)])
@pytest.mark.parametrize("reentrant", [True, False])
def test_checkpointing_recomputes_in_fp8_though_it_is_turned_on_after_prepare(
    standin, reentrant, disable, again
):
    registry.apply(profile="fp8-te", disable=disable)
    model = prepared(fp8.llama())
    model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    backward(model)
    layer = model.model.layers[0].mlp.up_proj
    assert fp8.histories(layer) == [16, again]
    assert layer.weight.grad.any()


class OwnCheckpoint(nn.Module):
    """Checkpoints in its own code, as much remote code does."""

    def __init__(self, checkpoint, reentrant=False):
        super().__init__()
        self.block = nn.Sequential(nn.Linear(32, 32), nn.Tanh())
        self.call = partial(checkpoint, use_reentrant=reentrant)

    def forward(self, inputs):
        return self.call(self.block, inputs)

    def step(self):
        self(torch.ones(16, 32, requires_grad=True)).sum().backward()
        return fp8.histories(self.block[0])


@pytest.mark.parametrize("reentrant", [True, False])
def test_a_model_that_calls_torchs_checkpoint_itself_is_stopped(standin, reentrant):
    with registry.apply(profile="fp8-te", disable=["fp8-te-recompute"]):
        assert prepared(OwnCheckpoint(checkpoint, reentrant)).step() == [16, None]
    registry.apply(profile="fp8-te")
    with pytest.raises(
        FP8Error, match=r"block\.0 ran in FP8.*transformer_engine.pytorch.checkpoint"
    ):
        prepared(OwnCheckpoint(checkpoint, reentrant)).step()


def test_so_is_a_block_that_was_given_another_checkpoint_function(standin):
    registry.apply(profile="fp8-te")
    model = prepared(fp8.llama())
    model.gradient_checkpointing_enable()
    model.model.layers[0]._gradient_checkpointing_func = lambda function, *args: checkpoint(
        function, *args, use_reentrant=False
    )
    with pytest.raises(FP8Error, match="q_proj ran in FP8"):
        backward(model)


def test_a_model_that_calls_transformer_engines_checkpoint_recomputes_in_fp8(standin):
    registry.apply(profile="fp8-te")
    model = OwnCheckpoint(import_module("transformer_engine.pytorch").checkpoint)
    assert prepared(model).step() == [16, 16]


def test_the_recomputation_of_earlier_releases_which_enters_no_autocast_is_not_stopped(standin):
    registry.apply(profile="fp8-te")
    import_module("transformer_engine.pytorch.distributed").recomputes = True
    assert len(prepared(OwnCheckpoint(checkpoint)).step()) == 2


def test_a_model_in_evaluation_mode_may_recompute_outside_fp8(standin):
    registry.apply(profile="fp8-te")
    assert prepared(OwnCheckpoint(checkpoint)).eval().step() == [None, None]


@pytest.mark.parametrize("experts", [8, 16])
def test_routers_and_routed_experts_are_left_and_the_rest_trains(standin, experts, caplog):
    caplog.set_level("INFO", "registry.fp8")
    registry.apply(profile="fp8-te")
    model = prepared(fp8.Mixture("switch", experts))
    assert set(te_layers(model)) == {"shared_experts.gate_proj"}
    assert "left switch: a router of experts" in caplog.text
    assert f"experts.0.gate and {experts - 1} more: in a routed expert" in caplog.text
    model(torch.randn(16, 64)).sum().backward()
    assert fp8.histories(model.shared_experts.gate_proj) == [16]


def test_accelerate_alone_converts_a_router_and_experts_that_then_refuse_their_tokens(standin):
    registry.apply(profile="fp8-te", disable=["fp8-te-experts"])
    with pytest.warns(registry.PatchWarning, match="converted the router switch"):
        model = prepared(fp8.Mixture("switch"))
    with pytest.raises(FP8Error, match="refused a shape"):
        model(torch.randn(16, 64))


@pytest.mark.parametrize(
    ("disable", "error", "words"),
    [
        ([], FP8Error, r"(?s)token count.*pad_to_multiple_of=16.*\[3, 11, 32\]"),
        (["fp8-te-token-count"], ValueError, "^FP8 execution requires"),
    ],
)
def test_a_batch_of_33_tokens_is_an_error_that_says_how_to_pad(standin, disable, error, words):
    registry.apply(profile="fp8-te", disable=disable)
    with pytest.raises(error, match=words):
        fp8.trainer(fp8.llama(), fp8.arguments(use_cpu=True), length=11).train()


def test_other_errors_of_the_forward_pass_stay_as_they_are(standin):
    registry.apply(profile="fp8-te")
    with pytest.raises(RuntimeError, match=r"^mat1 and mat2 shapes"):
        prepared()(torch.ones(8, 16))


def test_a_card_without_fp8_is_refused_before_accelerate_is_set_up(standin):
    card(8, 0)
    with registry.apply(profile="fp8-te"):
        with pytest.raises(FP8Error, match=r"compute capability 8\.9.*fp8-torchao"):
            Accelerator()
        assert not AcceleratorState._shared_state
    with pytest.raises(AssertionError, match=r"compute capability 8\.9"):
        recipe_in_forward(mixed_precision="fp8", kwargs_handlers=[TERecipeKwargs()])


@pytest.mark.parametrize("rank", [8, 16])
def test_adapters_are_left_alone_and_their_base_stays_frozen(standin, rank, caplog):
    caplog.set_level("INFO", "registry.fp8")
    registry.apply(profile="fp8-te")
    model = fp8.with_lora(fp8.llama(), rank)
    trainable = [name for name, p in model.named_parameters() if p.requires_grad]
    backward(prepared(model))
    assert [name for name in te_layers(model) if "lora" in name] == []
    assert [name for name, p in model.named_parameters() if p.grad is not None] == trainable
    assert "converted 8 of 10" in caplog.text
    assert "lora_A.default and 1 more: an adapter" in caplog.text


def test_accelerate_alone_converts_adapters_and_thaws_their_base(standin):
    registry.apply(profile="fp8-te", disable=["fp8-te-adapters"])
    layers = te_layers(prepared(fp8.with_lora(fp8.llama(), 16)))
    assert len(layers) == 10
    assert all(layer.weight.requires_grad for layer in layers.values())


@has_mxfp8
def test_accelerates_variable_selects_mxfp8(standin, monkeypatch):
    monkeypatch.setenv(MXFP8, "true")
    card(10, 0)
    registry.apply(profile="fp8-te")
    assert recipe_in_forward()[1] == "MXFP8BlockScaling"
    with pytest.raises(FP8Error, match="pad_to_multiple_of=32"):
        prepared()(torch.ones(16, 32))


@stack.needs("accelerate", "<1.11", "Accelerate knows MXFP8 from 1.11")
def test_that_variable_is_a_warning_where_accelerate_ignores_it(standin, monkeypatch):
    monkeypatch.setenv(MXFP8, "true")
    registry.apply(profile="fp8-te")
    with pytest.warns(registry.PatchWarning, match="needs Accelerate 1.11"):
        assert recipe_in_forward() == ("HYBRID", 16)


@has_mxfp8
@pytest.mark.parametrize("profile", ["fp8-te", "fp8"])
def test_the_mxfp8_check_that_transformer_engine_1_lacks_is_supplied(standin, monkeypatch, profile):
    standin.write_text("from .quantization import FP8GlobalStateManager, check_fp8_support")
    monkeypatch.setenv("PATCH_REGISTRY_VERSIONS", "transformer-engine=1.13.0,torchao=absent")
    with registry.apply(profile=profile):
        registry.apply(profile=profile)  # must not take the supplied check for the real one
        assert recipe_in_forward() == ("HYBRID", 16)
    with pytest.raises((AttributeError, ImportError), match="check_mxfp8_support"):
        recipe_in_forward(mixed_precision="fp8", kwargs_handlers=[TERecipeKwargs()])


def test_an_mxfp8_check_that_exists_is_made_reachable_and_kept(standin, monkeypatch):
    monkeypatch.setenv("PATCH_REGISTRY_VERSIONS", "accelerate=1.11.0")
    te = import_module("transformer_engine.pytorch")
    assert not hasattr(te, "fp8")
    registry.apply(profile="fp8-te")
    assert state_of_mxfp8_check() == "skipped"
    assert te.fp8.check_mxfp8_support() == (False, "MXFP8 needs compute capability 10.0")


def test_apply_imports_no_transformer_engine_where_accelerate_finds_the_check(standin, monkeypatch):
    monkeypatch.setenv("PATCH_REGISTRY_VERSIONS", "accelerate=1.13.0")
    registry.apply(profile="fp8-te")
    assert "transformer_engine" not in sys.modules


@pytest.mark.filterwarnings("ignore:.*has no FP8 hardware")
@pytest.mark.parametrize(
    ("versions", "backend"), [("", "torchao"), ("torchao=absent", "transformer_engine")]
)
def test_the_profile_fp8_prefers_torchao(standin, monkeypatch, versions, backend):
    monkeypatch.setenv("PATCH_REGISTRY_VERSIONS", versions)
    registry.apply(profile="fp8")
    trainer = fp8.trainer(fp8.llama(), fp8.arguments(use_cpu=True))
    losses, unchanged = fp8.train(trainer)
    assert type(trainer.model.model.layers[0].mlp.up_proj).__module__.startswith(backend)
    assert unchanged == []
    assert losses[-1] < losses[0]


def test_the_profile_fp8_without_a_backend_gives_the_install_command(monkeypatch):
    monkeypatch.setenv("PATCH_REGISTRY_VERSIONS", "torchao=absent")
    before = dict(os.environ)
    with pytest.raises(registry.ConstraintError, match="pip install 'torchao"):
        registry.apply(profile="fp8")
    assert dict(os.environ) == before


@pytest.mark.parametrize("option", ["fp8_skip", "fp8_also_skip"])
def test_names_to_skip_are_a_warning_as_only_torchao_follows_them(standin, monkeypatch, option):
    monkeypatch.setenv("PATCH_REGISTRY_VERSIONS", "torchao=absent")
    registry.apply(profile="fp8", options={option: "q_proj"})
    with pytest.warns(registry.PatchWarning, match="no effect on Transformer Engine"):
        Accelerator()
