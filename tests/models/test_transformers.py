"""`on=`, on a real Transformers model that other libraries change too."""

import copy
import io
import sys
from unittest import mock

import pytest

import registry

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

LLAMA = "transformers.models.llama.modeling_llama"
TOKENS = torch.tensor([[1, 2, 3]])


@pytest.fixture
def models(project):
    """A model, and a twin whose weights are scaled as the patches scale the first's results."""
    project.modules(
        fixes="""
            def doubled(original):
                return lambda self, *args, **kwargs: original(self, *args, **kwargs) * 2
            calls = []
            def passing(original):
                def forward(self, *args, **kwargs):
                    calls.append(original)
                    return original(self, *args, **kwargs)
                return forward
        """
    )
    project.targets(
        f"'transformers.models.*.modeling_*.*RMSNorm.forward': "
        f"{{wrap: fixes.doubled, like: {LLAMA}.LlamaRMSNorm.forward}}",
        f"{LLAMA}.LlamaDecoderLayer.forward: {{wrap: fixes.passing}}",
        f"{LLAMA}.LlamaForCausalLM.forward: {{wrap: fixes.passing}}",
    )
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "vocab_size": 8}
    config = transformers.LlamaConfig(num_hidden_layers=2, use_cache=False, **sizes)
    model = transformers.LlamaForCausalLM(config).eval()
    scaled = copy.deepcopy(model)
    for name, parameter in scaled.named_parameters():
        if "norm" in name:
            parameter.data *= 2
    return model, scaled


def logits(model):
    return model(TOKENS).logits.detach()


def shape_of(model):
    """The class of each layer with its bases, and the attributes that the layer has."""
    return [([c.__name__ for c in type(m).__mro__], sorted(vars(m))) for m in model.modules()]


def with_hooks(model, folder):
    from accelerate import dispatch_model

    places = dict.fromkeys(("model.embed_tokens", "model.rotary_emb", "lm_head"), "cpu")
    places |= dict.fromkeys(("model.layers", "model.norm"), "disk")
    return dispatch_model(model, places, offload_dir=folder)


def with_autocast(model, folder):
    """What `Accelerator.prepare` does for mixed precision, with an autocast that is off."""
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True)
    accelerator.native_amp = True
    with mock.patch("accelerate.accelerator.get_mixed_precision_context_manager") as context:
        context.return_value = torch.autocast("cpu", enabled=False)
        return accelerator.prepare_model(model)


def with_lora(model, folder):
    peft = pytest.importorskip("peft")
    return peft.get_peft_model(model, peft.LoraConfig(target_modules=["q_proj"])).eval()


def with_fsdp2(model, folder):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    mesh = init_device_mesh("cpu", (1,))
    for layer in (*model.model.layers, model.model.norm, model):
        fully_shard(layer, mesh=mesh)
    return model


def compiled(model, folder):
    model = torch.compile(model, backend="aot_eager", fullgraph=True)
    logits(model)
    return model


@pytest.fixture
def one_rank():
    torch.distributed.init_process_group(
        "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    yield
    torch.distributed.destroy_process_group()


@pytest.mark.filterwarnings("error::registry.PatchWarning")
@pytest.mark.usefixtures("one_rank")
@pytest.mark.parametrize("patch_comes", ["first", "last"])
@pytest.mark.parametrize("change", [with_hooks, with_autocast, with_lora, with_fsdp2, compiled])
def test_patch_holds_and_reverts_whichever_comes_first(models, tmp_path, change, patch_comes):
    model, scaled = models
    unpatched, twin = logits(model), change(copy.deepcopy(model), tmp_path / "twin")
    if patch_comes == "first":
        registry.apply(on=model)
    model = change(model, tmp_path / "model")
    if patch_comes == "last":
        registry.apply(on=model)
    calls = sys.modules["fixes"].calls
    calls.clear()
    torch.testing.assert_close(logits(model), logits(scaled))
    torch.testing.assert_close(logits(twin), unpatched)
    assert len(calls) == 3  # two layers and the model
    assert registry.status(on=model).summary() == "1 applied"
    registry.revert()
    torch.testing.assert_close(logits(model), unpatched)
    assert (len(calls), shape_of(model)) == (3, shape_of(twin))


@pytest.mark.parametrize("is_for_the_class", [False, True])
def test_patched_layer_is_still_checkpointed(models, is_for_the_class):
    model, _ = models
    model.gradient_checkpointing_enable()
    runs = []
    model.train().model.layers[0].self_attn.register_forward_pre_hook(lambda *_: runs.append(1))
    registry.apply(on=None if is_for_the_class else model)
    model(TOKENS, labels=TOKENS).loss.backward()
    assert (len(runs), len(sys.modules["fixes"].calls)) == (2, 5)


@pytest.mark.usefixtures("one_rank")
@pytest.mark.parametrize("patch_comes", ["first", "last"])
def test_patch_of_a_layers_class_comes_and_goes_under_fsdp2(models, tmp_path, patch_comes):
    if patch_comes == "first":
        registry.apply()
    model = with_fsdp2(models[0], tmp_path)
    registry.apply()
    logits(model)
    registry.revert()
    logits(model)
    assert len(sys.modules["fixes"].calls) == 3


def test_block_around_a_preparation_leaves_nothing_in_the_model(models):
    model, calls = models[0], []

    def traced(original):
        return lambda *args, **kwargs: calls.append(1) or original(*args, **kwargs)

    with registry.patched((type(model), "forward"), traced, wrap=True):
        logits(with_autocast(model, None))
    logits(model)
    assert calls == [1]


def test_model_that_has_gained_layers_is_the_same_model(models, tmp_path):
    model, _ = models
    registry.apply(on=model)
    with_lora(model, tmp_path)
    registry.apply(on=model)
    logits(model)
    registry.apply(on=model, disable="fix")
    logits(model)
    assert len(sys.modules["fixes"].calls) == 3


def test_parametrizations_come_and_go(project):
    from torch.nn.utils import parametrizations, parametrize

    layer = parametrizations.weight_norm(torch.nn.Linear(2, 2))
    registry.register_patch("torch.nn.Linear.forward", lambda self, x: "new")
    with registry.apply(on=layer):
        assert layer(None) == "new"
        parametrize.remove_parametrizations(layer, "weight")
        assert layer(None) == "new"
    assert type(layer) is torch.nn.Linear


@pytest.mark.parametrize("has_hooks", [False, True])
def test_copies_and_files_are_those_of_an_unpatched_model(models, tmp_path, has_hooks):
    from accelerate.hooks import ModelHook, add_hook_to_module

    model, _ = models
    unpatched, names = logits(model), list(model.state_dict())
    model.save_pretrained(tmp_path / "before")
    if has_hooks:
        add_hook_to_module(model.model.norm, ModelHook())
    registry.apply(on=model)
    model.save_pretrained(tmp_path / "after")
    copies = [copy.deepcopy(model), type(model).from_pretrained(tmp_path / "after")]
    if not has_hooks:  # which cannot be pickled
        torch.save(model, file := io.BytesIO())
        assert b"registry" not in file.getvalue()
        copies.append(torch.load(io.BytesIO(file.getvalue()), weights_only=False))
    model.model.norm.weight.data.zero_()
    for one in copies:
        torch.testing.assert_close(logits(one), unpatched)
    assert list(model.state_dict()) == names
    for name in ("config.json", "model.safetensors"):
        assert (tmp_path / "after" / name).read_bytes() == (tmp_path / "before" / name).read_bytes()


def test_status_says_that_hooks_keep_a_patch_of_the_class_from_a_model(models, tmp_path):
    model = with_hooks(models[0], tmp_path)
    registry.apply()
    patch = registry.status(on=model)["fix"]
    assert (patch.state, "RMSNorm.forward does not reach 5" in patch.detail) == ("displaced", True)
