"""The profile fp8-te on real Accelerate and Transformers, with a stand-in Transformer Engine."""

import os
import shutil
import sys
from importlib import import_module

import pytest
import torch
from accelerate import Accelerator
from accelerate.utils import TERecipeKwargs
from torch import nn

import registry
from registry.patches.fp8_check import FP8Error
from tests.support import fp8

pytestmark = pytest.mark.filterwarnings("ignore:.*has no FP8 hardware")


@pytest.fixture
def standin(tmp_path, monkeypatch):
    """A copy of the stand-in on the path. Returns the file that has `check_mxfp8_support`."""
    folder = shutil.copytree(fp8.STANDIN_TE, tmp_path / "site")
    monkeypatch.syspath_prepend(folder)
    with fp8.fresh_accelerate():
        yield folder / "transformer_engine/pytorch/fp8.py"
    for name in [name for name in sys.modules if name.partition(".")[0] == "transformer_engine"]:
        del sys.modules[name]


def recipe_in_forward(**kwargs):
    model = nn.Sequential(nn.Linear(16, 16))
    Accelerator(**kwargs).prepare(model, torch.optim.SGD(model.parameters()))
    model(torch.ones(16))
    recipe = model[0].last_recipe
    return recipe.fp8_format.name, recipe.amax_history_len


def state_of_mxfp8_check():
    patches = registry.status().to_dict()["patches"]
    return next(patch["state"] for patch in patches if patch["id"] == "fp8-te-mxfp8-check")


def test_a_trainer_runs_its_layers_under_the_hybrid_recipe(standin):
    arguments, model = fp8.arguments(bf16=True, use_cpu=True), fp8.llama()
    registry.apply(profile="fp8-te")
    trainer = fp8.trainer(model, arguments)
    losses, unchanged = fp8.train(trainer)

    layers = fp8.layers_of(import_module("transformer_engine.pytorch").Linear, model)
    assert set(layers) == fp8.PROJECTIONS | {"lm_head"}
    assert {layer.last_recipe.amax_history_len for layer in layers.values()} == {16}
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


@pytest.mark.parametrize("lacking", ["module", "function"])
def test_a_missing_mxfp8_check_is_supplied(standin, monkeypatch, lacking):
    standin.unlink() if lacking == "module" else standin.write_text("")
    te = import_module("transformer_engine.pytorch")
    with registry.apply(profile="fp8-te"):
        assert state_of_mxfp8_check() == "skipped"
        with pytest.raises(ImportError, match="fp8"):
            recipe_in_forward()

    monkeypatch.setenv("PATCH_REGISTRY_VERSIONS", "accelerate=1.12.0")
    with registry.apply(profile="fp8-te"):
        registry.apply(profile="fp8-te")  # must not take the supplied check for the real one
        assert te.fp8.check_mxfp8_support()[0] is False
        assert recipe_in_forward() == ("HYBRID", 16)
    with pytest.raises(AttributeError):
        te.fp8.check_mxfp8_support()


def test_an_mxfp8_check_that_exists_is_made_reachable_and_kept(standin, monkeypatch):
    monkeypatch.setenv("PATCH_REGISTRY_VERSIONS", "accelerate=1.11.0")
    te = import_module("transformer_engine.pytorch")
    assert not hasattr(te, "fp8")
    registry.apply(profile="fp8-te")
    assert state_of_mxfp8_check() == "skipped"
    assert te.fp8.check_mxfp8_support() == (False, "the stand-in has no MXFP8")
