"""For test_npu_transformers.py: the kernels' guards, on real Transformers and one NPU."""

import copy
import gc
import importlib.util
import io
import os
import sys
import weakref
from collections import Counter
from functools import partial
from pathlib import Path
from unittest import mock

import torch
import transformers
from npu_steps import PROFILE, against_unpatched, counting, posing_as
from torch import nn
from torch.autograd import forward_ad
from torch.utils import checkpoint

import registry
from registry.patches.npu_transformers import fuse_rotary, memory
from registry.patches.npu_transformers.pickling import save_held_functions
from tests.support import scenarios, tiny_models
from tests.support.launches import Launches
from tests.support.standins import raised
from tests.support.tiny_models import TOKENS, step

HAS_EXPERTS = transformers.__version__ >= "5"
build = partial(tiny_models.build, family="llama", num_hidden_layers=1, hidden_size=32)


def llama():
    return importlib.import_module("transformers.models.llama.modeling_llama")


def settings():
    cases = {
        "fp16": {"dtype": torch.float16},
        "cpu": {"device": "cpu"},
        "gelu": {"hidden_act": "gelu"},
        "swish": {"hidden_act": "swish"},
    }
    return {n: against_unpatched(lambda c=case: step(build(**c))) for n, case in cases.items()}


def switched_off():
    """The operators that are left, in a model that has most kinds of layer."""
    model = build(family="qwen3_next", num_hidden_layers=2)
    left = {}
    for patch in ("npu-rms-norm", "npu-rotary", "npu-swiglu", "npu-experts"):
        with registry.apply(PROFILE, disable=[patch]), counting() as left[patch], torch.no_grad():
            model(TOKENS.npu())
    return left


def ones(*shape, dtype=torch.float32):
    return torch.linspace(-1, 1, torch.Size(shape).numel()).view(shape).to("npu", dtype)


def norm(x, weight):
    layer = llama().LlamaRMSNorm(1)
    layer.weight = nn.Parameter(weight)
    return layer(x)


def rotate(x, table, *args, **kwargs):
    return torch.cat(llama().apply_rotary_pos_emb(x, x * 2, table, table / 2, *args, **kwargs))


def mlp(x, **members):
    layer = build().model.layers[0].mlp
    for name, member in members.items():
        setattr(layer, name, member)
    return layer(x)


def refused_calls():
    """Each has an operand that the operator refuses, or would take for something else."""
    x, table = ones(2, 3, 3, 8), ones(1, 3, 8)
    fifth = (2,) if transformers.__version__ >= "5" else (None, 2)
    cases = {
        "norm of one dimension": lambda: norm(ones(8), ones(8)),
        "norm of nine": lambda: norm(ones(*[1] * 8, 8), ones(8)),
        "norm of nothing": lambda: norm(ones(0, 8), ones(8)),
        "norm with a weight for each head": lambda: norm(x, ones(3, 8)),
        "norm with one weight": lambda: norm(x, ones(1)),
        "rotary odd": lambda: rotate(ones(1, 1, 3, 7), ones(1, 3, 7)),
        "rotary wide": lambda: rotate(ones(1, 1, 3, 896), ones(1, 3, 896)),
        "rotary large batch": lambda: rotate(ones(1000, 1, 3, 8), table),
        "rotary many heads": lambda: rotate(ones(1, 1000, 3, 8), table),
        "rotary learnt": lambda: rotate(x, ones(1, 3, 8).requires_grad_()),
        "rotary one position": lambda: rotate(x, ones(1, 1, 8)),
        "rotary heads third, by position": lambda: rotate(x, table, *fifth),
        "mlp on the host": lambda: build(device="cpu").model.layers[0].mlp(torch.ones(2, 32)),
        "mlp of nothing": lambda: mlp(ones(0, 32)),
        "mlp of nine dimensions": lambda: mlp(ones(*[1] * 8, 32)),
        "mlp with one gate": lambda: mlp(ones(2, 32), gate_proj=nn.AdaptiveAvgPool1d(1)),
    }
    return {n: against_unpatched(lambda c=case: {"result": c()}) for n, case in cases.items()}


def angles_that_need_preparing():
    """GLM repeats its angles. What else each of three calls launches, and what stays in memory."""
    module = importlib.import_module("transformers.models.glm4.modeling_glm4")
    x, repeats, references = ones(1, 2, 3, 8), [], []

    def work():
        cos, sin = ones(1, 3, 8), ones(1, 3, 8).cos()
        results = {}
        with torch.inference_mode():
            module.apply_rotary_pos_emb(x, x, cos, sin)
        for name in ("first", "again", "changed"):
            if name == "changed":
                cos.mul_(2)
            with Launches() as launched:
                results[name], _ = module.apply_rotary_pos_emb(x.requires_grad_(), x, cos, sin)
            repeats.append(launched.total() - launched["npu_rotary_mul"])
        references.append(weakref.ref(cos))
        return {name: result.detach() for name, result in results.items()}

    run = against_unpatched(work)
    gc.collect()
    is_alive = references[-1]() is not None
    return run | {"others": repeats[3:], "kept": len(memory._derived), "alive": is_alive}


def selective_checkpointing():
    """The block uses the operators that prepare the angles and the ones, and saves them."""
    gpt_oss = importlib.import_module("transformers.models.gpt_oss.modeling_gpt_oss")
    gemma = importlib.import_module("transformers.models.gemma.modeling_gemma")
    layer = gemma.GemmaRMSNorm(8).npu()
    saved = [torch.ops.aten.cat.default, torch.ops.aten.ones.default]
    contexts = partial(checkpoint.create_selective_checkpoint_contexts, saved)

    def block(x, cos, sin):
        q, k = gpt_oss.apply_rotary_pos_emb(layer(x), x, cos, sin)
        return (torch.cat((q, k)) * torch.ones(2, 2, 3, 8, device="npu").cumsum(-1)).sin()

    def work():
        memory._ones.cache_clear()
        x, cos = ones(1, 2, 3, 8).requires_grad_(), ones(1, 3, 4)
        result = checkpoint.checkpoint(
            block, x, cos, cos / 2, use_reentrant=False, context_fn=contexts
        )
        result.sum().backward()
        return {"result": result, "gradient": x.grad}

    return against_unpatched(work)


def residual_added_in_place():
    """Transformers' norm saves an fp32 copy of a bf16 input, so a block may change the input."""
    layer = llama().LlamaRMSNorm(8).to("npu", torch.bfloat16)

    def work(add):
        def block(x):
            hidden = x * 2
            return add(hidden, layer(hidden).exp()).sin()

        x = ones(3, 8, dtype=torch.bfloat16).requires_grad_()
        checkpoint.checkpoint(block, x, use_reentrant=False).sum().backward()
        return {"gradient": x.grad}

    with registry.apply(PROFILE):
        patched = raised(work, torch.Tensor.add_)
    return {
        "unpatched": raised(work, torch.Tensor.add_),
        "patched": patched,
        "out of place": against_unpatched(partial(work, torch.add)),
    }


def small_weights():
    """In bf16, 1 + 0.003 is 1. The share of results that differ from the original's."""
    gemma = importlib.import_module("transformers.models.gemma.modeling_gemma")
    layer = gemma.GemmaRMSNorm(32).to("npu", torch.bfloat16)
    nn.init.constant_(layer.weight, 0.003)
    x = torch.randn(64, 32).to("npu", torch.bfloat16)
    expected, shares = layer(x), {}
    for cann in ("9.1.0", "8.5.0"):
        with registry.apply(PROFILE), posing_as(cann), counting() as calls:
            share = float((layer(x) != expected).float().mean())
        shares[cann] = {"calls": calls, "share": share}
    return shares


def awkward_rotary_shapes():
    """With the heads second, the card refuses each in the forward or in the backward pass."""

    def work(shape, rows_of_angles):
        x = ones(*shape).requires_grad_()
        table = ones(rows_of_angles, *shape[2:])
        q, k = llama().apply_rotary_pos_emb(x, x[:, :2], table, table / 2)
        (q.square().sum() + k.sum()).backward()
        return {"q": q.view(-1), "k": k, "gradient": x.grad}

    cases = {
        "many short rows": ((16, 32, 48, 128), 1),
        "one token in each of two rows": ((2, 32, 1, 128), 1),
        "a narrow head": ((2, 4, 12, 8), 1),
        "more rows than tokens, each with its angles": ((8, 4, 4, 64), 8),
        "as many rows as tokens, each with its angles": ((4, 4, 4, 64), 4),
    }
    return {name: against_unpatched(partial(work, *case)) for name, case in cases.items()}


def compiled():
    """Qwen3 rotates transposed queries, and the norm gets them too, as in Gemma 3."""

    def work():
        torch.compiler.reset()
        model = build(family="qwen3")
        model.model.compile(backend="aot_eager", fullgraph=True)
        layer = model.model.layers[0].self_attn.q_norm

        @torch.compile(backend="aot_eager", fullgraph=True)
        def normalise_transposed(x):
            return layer(x.transpose(1, 2)).transpose(1, 2).reshape(-1, 32)

        x = ones(2, 3, 4, 32).requires_grad_()
        normalised = normalise_transposed(x * 2)
        normalised.square().sum().backward()
        return step(model) | {"normalised": normalised, "gradient": x.grad}

    return against_unpatched(work)


def layers_by_patch():
    """For each patch, a function of one tensor that goes through it alone."""
    block = build().model.layers[0]
    table = ones(1, 3, 32)
    layers = {
        "npu-rms-norm": block.input_layernorm,
        "npu-rotary": lambda x: rotate(x, table)[:2].sin(),
        "npu-swiglu": block.mlp,
    }
    if HAS_EXPERTS:
        experts = build(family="mixtral", hidden_act="gelu").model.layers[0].mlp.experts
        ids, weights = torch.arange(24).view(12, 2).npu() % 8, ones(12, 2)
        layers["npu-experts"] = lambda x: experts(x.view(12, 32), ids, weights)
    return layers


def second_derivative(function):
    x = ones(2, 2, 3, 32).requires_grad_()
    (first,) = torch.autograd.grad(function(x).cos().sum(), x, create_graph=True)
    return {"second": torch.autograd.grad(first.square().sum(), x)[0]}


def second_derivatives():
    """For each patch: its error, the same when compiled, and the run with it switched off."""
    results = {}
    for patch, function in layers_by_patch().items():
        with registry.apply(PROFILE):
            errors = [
                raised(second_derivative, function),
                raised(second_derivative, torch.compile(function, backend="eager")),
            ]
        switched_off = against_unpatched(partial(second_derivative, function), disable=[patch])
        results[patch] = switched_off | {"errors": errors}
    return results


def other_derivatives():
    x, direction = ones(2, 2, 3, 32), ones(2, 2, 3, 32).cos()

    def work(function):
        def gradient(x):
            return torch.func.grad(lambda x: function(x).cos().sum())(x)

        with forward_ad.dual_level():
            dual = forward_ad.unpack_dual(function(forward_ad.make_dual(x, direction)))
        return {
            "dual": dual.tangent,
            "jvp": torch.func.jvp(function, (x,), (direction,))[1],
            "second": torch.func.grad(lambda x: gradient(x).square().sum())(x),
        }

    functions = layers_by_patch()
    results = {}
    for patch, function in functions.items():
        if refusal := raised(work, function):  # torch's own grouped matmul has none of them
            with registry.apply(PROFILE):
                results[patch] = {"refused alike": raised(work, function) == refusal}
        else:
            results[patch] = against_unpatched(partial(work, function))
    return results


def hooks():
    def work(register):
        model, seen = build(), Counter()
        handles = register(model, lambda module, *_: seen.update([type(module).__name__]))
        result = step(model)
        for handle in handles:
            handle.remove()
        assert seen
        return result | {name: torch.tensor(count) for name, count in seen.items()}

    def activation(model):
        return model.model.layers[0].mlp.act_fn

    cases = {
        "others": lambda model, hook: [
            layer.register_forward_hook(hook)
            for name, layer in model.named_modules()
            if not name.endswith(("act_fn", "rotary_fn"))
        ],
        "forward": lambda model, hook: [activation(model).register_forward_hook(hook)],
        "backward": lambda model, hook: [activation(model).register_full_backward_hook(hook)],
        "global": lambda model, hook: [nn.modules.module.register_module_forward_hook(hook)],
    }
    return {name: against_unpatched(partial(work, case)) for name, case in cases.items()}


def under_zero_3():
    """A stand-in for ZeRO-3's hooks. The fused calls, and the activation's that they saw."""
    layer, recorded = build().model.layers[0].mlp, []

    def hook(*_):
        recorded.append(1)

    hook.__module__ = "deepspeed.runtime.zero.parameter_offload"
    layer.act_fn.ds_id = 7
    layer.act_fn.register_forward_pre_hook(hook)
    with registry.apply(PROFILE), counting() as calls:
        layer(ones(2, 32))
        layer(ones(0, 32))  # another rank may have tokens here
        layer.act_fn.register_forward_hook(lambda *_: None)
        recorded_before = len(recorded)
        layer(ones(2, 32))
    return {"swiglu": calls[2], "recorded": [recorded_before, len(recorded)]}


def saved_and_loaded(model):
    file = io.BytesIO()
    torch.save(model, file)
    file.seek(0)
    return torch.load(file, weights_only=False)


def copied_models():
    """In some releases of Transformers 5, each attention block holds the rotary function."""

    def work():
        model = saved_and_loaded(copy.deepcopy(build(device="cpu")))
        return {"on the cpu": model(TOKENS).logits, **step(model.to("npu"))}

    return against_unpatched(work)


def layers_that_hold_the_rotary_function():
    """Both ways in which those releases hold it, whichever release is installed."""
    original = llama().rotate_half  # a plain function, even where `kernels` is installed
    layer = nn.Identity()
    layer.rotary_fn, layer._hidden_kernels = original, {"rotary": original}
    with mock.patch.object(llama(), "rotate_half", fuse_rotary(original)):
        without = raised(saved_and_loaded, layer)
        getstate = save_held_functions(nn.Module.__getstate__)
        with mock.patch.object(nn.Module, "__getstate__", getstate):
            shallow = copy.copy(layer)
            layers = [layer, saved_and_loaded(layer), copy.deepcopy(layer)]
    layers.append(saved_and_loaded(shallow))
    held = [one.rotary_fn is one._hidden_kernels["rotary"] is original for one in layers]
    return {"without": without, "held": held}


REMOTE_MANIFEST = """
version: 1
patches:
  remote:
    targets:
      "transformers_modules.**.*RMSNorm.forward":
        wrap: registry.patches.npu_transformers.fuse_rms_norm
        like: transformers.models.llama.modeling_llama.LlamaRMSNorm.forward
        optional: true
"""


def remote_code():
    """Llama's own file as a checkpoint's code. The calls as loaded, changed, and made unlike."""
    from transformers import dynamic_module_utils as dynamic

    root = Path(sys.argv[1], "remote")
    folder = root / "checkpoint"
    model = build(device="cpu")
    model.config.auto_map = {"AutoModelForCausalLM": "modeling_own.LlamaForCausalLM"}
    model.save_pretrained(folder)
    text = Path(llama().__file__).read_text().replace("from ...", "from transformers.")
    text = text.replace("from .conf", "from transformers.models.llama.conf")
    (folder / "modeling_own.py").write_text(text)
    (root / "patches.yaml").write_text(REMOTE_MANIFEST)

    if not importlib.util.find_spec("kernels"):
        os.environ["USE_HUB_KERNELS"] = "NO"  # else 5.27 refuses to load a model

    def calls_of(model):
        with counting() as calls:
            step(model.to("npu"))
        return calls[0]

    with (
        mock.patch.object(dynamic, "HF_MODULES_CACHE", str(root / "modules")),
        registry.apply(manifest=root / "patches.yaml"),
    ):
        first = transformers.AutoModelForCausalLM.from_pretrained(folder, trust_remote_code=True)
        module = sys.modules[type(first).__module__]
        file, calls = Path(module.__file__), [calls_of(first)]
        for changed in (
            f"{text}\n# changed\n",
            text.replace("self.weight *", "(1 + self.weight) *"),
        ):
            file.write_text(changed)
            cls = dynamic.get_class_in_module(
                "LlamaForCausalLM", file.relative_to(root / "modules")
            )
            assert cls is module.LlamaForCausalLM is not type(first)
            calls.append([calls_of(cls(first.config)), calls_of(first)])
    return {"module": module.__name__, "calls": calls, "after": calls_of(first)}


def decorated_elsewhere():
    """A model's own code may hand Llama's function, patched by then, to `kernels`."""
    from transformers import integrations

    layers = []

    def work():
        function = llama().apply_rotary_pos_emb
        layers.append(isinstance(function, nn.Module))

        class Block(nn.Module):
            def __init__(self):
                super().__init__()

            def forward(self, *operands):
                return function(*operands)[0]

        if hasattr(integrations, "use_kernelized_func"):
            integrations.use_kernelized_func(function)(Block)
        operands = *[ones(1, 2, 3, 8)] * 2, *[ones(1, 3, 8)] * 2
        results = {"result": Block()(*operands)}
        if layers[-1]:
            with function.register_forward_hook(lambda *call: (call[2][0] + 1,)):
                results["hooked"] = Block()(*operands)
        return results

    return against_unpatched(work) | dict(zip(("was_layer", "is_layer"), layers, strict=True))


def helper_assigned_later():
    """Where `kernels` is installed, Llama's rotary function is a layer."""

    def work():
        with mock.patch.object(llama(), "rotate_half", torch.neg):
            return {"result": rotate(ones(1, 2, 3, 8), ones(1, 3, 8))}

    return against_unpatched(work)


if __name__ == "__main__":
    scenarios.serve(
        settings,
        refused_calls,
        awkward_rotary_shapes,
        compiled,
        hooks,
        under_zero_3,
        copied_models,
        layers_that_hold_the_rotary_function,
        residual_added_in_place,
        remote_code,
        decorated_elsewhere,
        helper_assigned_later,
        # These come late, as each apply reads the source of the families that are imported.
        second_derivatives,
        other_derivatives,
        angles_that_need_preparing,
        selective_checkpointing,
        small_weights,
        switched_off,
    )
