"""For test_npu_attention.py: Transformers' attention on an NPU, against its eager attention."""

from contextlib import nullcontext
from functools import partial
from unittest import mock

import torch
import transformers
from torch.autograd import forward_ad

import registry
from tests.support import scenarios
from tests.support.launches import Launches
from tests.support.standins import raised
from tests.support.tiny_models import TOKENS, build, error, step

PROFILE = "npu-attention"
FLASH = "flash_attention_2"
WINDOW = {"sliding_window": 5}
MODELS = {
    "mistral": WINDOW,
    "gemma3_text": WINDOW | {"layer_types": ["sliding_attention", "full_attention"]},
    "gpt_oss": WINDOW,  # it has sinks, with a window in one layer and without in the other
}


def plain(model):
    return step(model)


def padded(model):
    """One row is padded on the left, and one on the right. Their padding may hold anything."""
    mask = torch.ones_like(TOKENS).npu()
    mask[0, :3] = mask[1, -4:] = 0
    labels = TOKENS.npu().masked_fill(mask * mask.roll(1, 1) == 0, -100)
    results = step(model, attention_mask=mask, labels=labels)
    return results | {"logits": results["logits"][mask.bool()]}


def packed(model):
    """Eager attention gets each sequence on its own."""
    sequences = TOKENS.npu().view(1, -1).split((13, 3, 16), 1)
    model.zero_grad()
    if model.config._attn_implementation == "eager":
        logits = torch.cat([model(tokens).logits for tokens in sequences], 1)
    else:
        positions = torch.cat([torch.arange(tokens.shape[1]) for tokens in sequences])
        logits = model(torch.cat(sequences, 1), position_ids=positions[None].npu()).logits
    logits.sin().sum().backward()
    return {"logits": logits} | {name: p.grad for name, p in model.named_parameters()}


@torch.no_grad()
def decoding(model, padding=0):
    """A prompt, further tokens at once, and single ones. This cache keeps every key."""
    mask = torch.ones_like(TOKENS).npu()
    mask[0, :padding] = 0
    cache, logits = transformers.DynamicCache(), {}
    for start, end in ((0, 8), (8, 14), (14, 15), (15, 16)):
        tokens = TOKENS[:, start:end].npu()
        output = model(tokens, mask[:, :end], past_key_values=cache, use_cache=True)
        logits[end] = output.logits[:, -6:]
    return logits


@torch.no_grad()
def generating(model):
    """The model's own cache drops the keys that have left the window."""
    settings = {"output_logits": True, "return_dict_in_generate": True, "use_cache": True}
    tokens = TOKENS.npu()
    mask = torch.ones_like(tokens)
    output = model.generate(tokens, attention_mask=mask, max_new_tokens=3, **settings)
    return dict(enumerate(output.logits))


WAYS = {
    "plain": plain,
    "padded": padded,
    "packed": packed,
    "decoding": decoding,
    "padded decoding": partial(decoding, padding=2),
    "generating": generating,
}


def unpatched():
    """The faults. Transformers has then loaded its flash attention, and keeps what it found."""
    expected = step(build("mistral", **WINDOW))
    doge = step(build("doge"))
    found = step(build("doge", attention="sdpa"))
    return {
        "window": error(expected, step(build("mistral", attention=FLASH, **WINDOW))),
        "bias": error({"logits": doge["logits"]}, {"logits": found["logits"]}),
    }


def windows_and_sinks():
    results = {}
    with registry.apply(PROFILE):
        for family, settings in MODELS.items():
            eager, flash = (build(family, attention=a, **settings) for a in ("eager", FLASH))
            for name, way in WAYS.items():
                with Launches() as launched:
                    found = way(flash)
                assert launched["npu_fusion_attention"]
                results[f"{family}, {name}"] = error(way(eager), found)
    return results


def window_on_both_sides():
    """ModernBERT is an encoder. It is evaluated first, and then runs with gradients."""

    def work(attention):
        torch.manual_seed(0)
        sizes = {"hidden_size": 64, "intermediate_size": 32, "num_attention_heads": 2}
        config = transformers.ModernBertConfig(num_hidden_layers=2, local_attention=6, **sizes)
        model = transformers.AutoModel.from_config(config, attn_implementation=attention)
        for parameter in model.parameters():
            parameter.data.normal_(std=0.3)
        model.npu()
        with torch.inference_mode():
            model(TOKENS.npu())
        return {"states": model(TOKENS.npu()).last_hidden_state}

    if transformers.__version__ < "5":
        return None
    from transformers.integrations.npu_flash_attention import ATTN_MASK_NPU_CACHE

    ATTN_MASK_NPU_CACHE.clear()  # as in a new process
    with registry.apply(PROFILE):
        return error(work("eager"), work(FLASH))


def in_bf16_and_compiled():
    with registry.apply(PROFILE):
        eager, flash = (
            build("mistral", torch.bfloat16, attention=a, **WINDOW) for a in ("eager", FLASH)
        )
        bf16 = error(step(eager), step(flash))

        from transformers.integrations.npu_flash_attention import npu_flash_attn_func

        def work(attend):
            x, sinks = operand().requires_grad_(), torch.ones(2).npu().requires_grad_()
            result = attend(x, x * 2, x * 3, causal=True, window_size=(2, 2), s_aux=sinks)
            result.sin().sum().backward()
            return {"result": result, "x": x.grad, "sinks": sinks.grad}

        compiled = torch.compile(npu_flash_attn_func, backend="aot_eager", fullgraph=True)
        return {"bf16": bf16, "compiled": error(work(npu_flash_attn_func), work(compiled))}


def operand():
    return torch.linspace(-1, 1, 2 * 6 * 2 * 8).view(2, 6, 2, 8).npu()


def without_a_window():
    """The operators that are launched, and what `status` says."""
    model = build("llama", attention=FLASH)
    with Launches() as before:
        step(model)
    with registry.apply(PROFILE), Launches() as after:
        step(model)
        detail = registry.status()["npu-flash-attention"].targets[0].detail
    return {"same": before == after, "detail": detail}


def what_the_operator_cannot_do():
    from transformers.integrations import npu_flash_attention

    from registry.patches.npu_transformers import card

    def windowed(x, **features):
        return npu_flash_attention.npu_flash_attn_func(x, x, x, window_size=(2, 2), **features)

    def second_derivative():
        x = operand().requires_grad_()
        torch.autograd.grad(windowed(x).sum(), x, create_graph=True)

    def forward_mode():
        with forward_ad.dual_level():
            windowed(forward_ad.make_dual(operand(), operand()))

    def sinks(asked, answer):
        with mock.patch(asked, lambda: answer), mock.patch.dict(card._answers, clear=True):
            windowed(operand(), s_aux=torch.ones(2).npu())

    with registry.apply(PROFILE):
        return {
            "softcap": raised(step, build("gemma2", attention=FLASH)),
            "second derivative": raised(second_derivative),
            "forward mode": raised(forward_mode),
            "CANN 8.5": raised(sinks, "torch_npu.utils.get_cann_version", "8.3.RC1"),
            "on a 950": raised(sinks, "torch.npu.get_device_name", "Ascend950PR"),
        }


def biases():
    """Doge adds a learnt bias to its mask. The conversion is made for a model on the CPU too."""
    results = {}
    with registry.apply(PROFILE):
        for device in ("npu", "cpu"):
            eager, sdpa = (build("doge", device=device, attention=a) for a in ("eager", "sdpa"))
            # Without padding, some releases give Doge no causal mask at all with sdpa.
            mask = torch.ones_like(TOKENS, device=device)
            mask[1, -1] = 0
            results[device] = error(*(step(m, attention_mask=mask) for m in (eager, sdpa)))
            with torch.no_grad():
                logits = [{"logits": m(TOKENS.to(device), mask).logits} for m in (eager, sdpa)]
            results[f"{device}, without gradients"] = error(*logits)
    return results


def additive_masks():
    """A user's own mask. For each: the error, the fused calls, and the looks at its values."""
    hidden = torch.ones(2, 1, 16, 16, dtype=torch.bool).triu(1)
    bias = torch.rand(2, 1, 16, 16)
    masks = {
        "minimum": torch.zeros_like(bias).masked_fill(hidden, torch.finfo().min),
        "-10,000": hidden * -1e4,
        "bias": bias.masked_fill(hidden, -torch.inf),
    }
    eager, sdpa = build("llama"), build("llama", attention="sdpa")

    def run(mask, context=nullcontext):
        with context():
            expected = step(eager, attention_mask=mask)
            with Launches() as launched:
                found = step(sdpa, attention_mask=mask)
        fused = launched["npu_fusion_attention"] + launched["npu_fusion_attention_v3"]
        return {"error": error(expected, found), "fused": fused, "looks": launched["all"]}

    with registry.apply(PROFILE):
        results = {name: run(mask.npu()) for name, mask in masks.items()}
        reused = masks["minimum"].npu()
        run(reused)
        reused.data[..., 1] = -torch.inf  # torch counts no change, as when a collective fills it
        results["refilled"] = run(reused)
        results["changed in place"] = run(reused.add_(bias.npu()))
        results["autocast"] = run(
            masks["bias"].npu(), partial(torch.autocast, "npu", torch.bfloat16)
        )
    return results


def reverted():
    return unpatched()


if __name__ == "__main__":
    scenarios.serve(
        unpatched,
        windows_and_sinks,
        window_on_both_sides,
        in_bf16_and_compiled,
        without_a_window,
        what_the_operator_cannot_do,
        biases,
        additive_masks,
        reverted,
    )
