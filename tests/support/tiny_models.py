"""Tiny random models of Transformers' families, and a training step for any of them."""

import torch
import transformers

# The popular families, in every layer of which `npu-transformers` must reach Ascend's operators.
FAMILIES = (
    *("llama", "llama4", "mistral", "mixtral", "phi3", "olmo3", "seed_oss", "gpt_oss", "internvl"),
    *("minimax_m2", "hunyuan_v1_moe", "ernie4_5", "ernie4_5_moe"),
    *("qwen2", "qwen2_moe", "qwen2_vl", "qwen2_5_vl", "qwen2_5_omni"),
    *("qwen3", "qwen3_moe", "qwen3_next", "qwen3_vl", "qwen3_vl_moe", "qwen3_omni_moe"),
    *("qwen3_5", "qwen3_5_moe"),
    *("deepseek_v2", "deepseek_v3", "deepseek_v32", "deepseek_v4"),
    *("glm4", "glm4_moe", "glm4_moe_lite", "glm_moe_dsa", "glm4v", "glm4v_moe"),
    *("gemma", "gemma2", "gemma3", "gemma4"),
)
TOKENS = torch.randint(3, 64, (2, 16), generator=torch.Generator().manual_seed(0))

# A config gets those of these settings that it has.
_EVERY_PART = {"hidden_size": 64, "intermediate_size": 48, "initializer_range": 0.1}
_TEXT = _EVERY_PART | {
    "vocab_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "use_cache": False,
    "attention_dropout": 0.0,
    "residual_dropout": 0.0,
    # Experts:
    **dict.fromkeys(("num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts"), 8),
    **dict.fromkeys(("num_experts_per_tok", "moe_k", "moe_topk", "top_k_experts"), 2),
    **dict.fromkeys(("moe_intermediate_size", "shared_expert_intermediate_size"), 32),
    **dict.fromkeys(("n_group", "topk_group", "first_k_dense_replace"), 1),
    "intermediate_size_mlp": 48,
    # Latent, sparse and linear attention:
    **dict.fromkeys(("kv_lora_rank", "q_lora_rank", "o_lora_rank"), 16),
    **dict.fromkeys(("qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim"), 32),
    **dict.fromkeys(("index_n_heads", "linear_num_key_heads", "linear_num_value_heads"), 2),
    **dict.fromkeys(("linear_key_head_dim", "linear_value_head_dim"), 16),
    "index_head_dim": 64,
}
_TOWER = _EVERY_PART | {
    **dict.fromkeys(("depth", "num_hidden_layers", "encoder_layers"), 1),
    **dict.fromkeys(("num_heads", "num_attention_heads", "num_key_value_heads"), 2),
    **dict.fromkeys(("embed_dim", "out_hidden_size", "projection_dim"), 64),
    **dict.fromkeys(("vision_output_dim", "projector_input_dim", "projector_output_dim"), 64),
    "head_dim": 32,
    "patch_size": 4,
    "image_size": 16,
    "position_embedding_size": 16,
    "deepstack_visual_indexes": [0],
    "fullatt_block_indexes": [0],
    # Audio:
    **dict.fromkeys(("d_model", "output_dim", "encoder_ffn_dim", "downsample_hidden_size"), 16),
    "encoder_attention_heads": 2,
}


def _rope(sections, **more):
    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": sections, **more}
    return {"rope_parameters" if transformers.__version__ >= "5" else "rope_scaling": rope}


_HYBRID = {"layer_types": ["linear_attention", "full_attention"], "head_dim": 128}
_OWN_TEXT = {
    "qwen3_next": _HYBRID,
    **dict.fromkeys(
        ("qwen3_5", "qwen3_5_text", "qwen3_5_moe", "qwen3_5_moe_text"),
        _HYBRID | _rope([6, 5, 5], partial_rotary_factor=0.25),
    ),
    **{name: _rope([4, 6, 6]) for name in ("qwen3_vl", "qwen3_vl_moe", "qwen3_omni_moe")},
    **{
        name: _rope([2, 3, 3]) | {"head_dim": 16}
        for name in ("qwen2_vl", "qwen2_5_vl", "qwen2_5_omni")
    },
    "glm4v": _rope([1, 1, 2], partial_rotary_factor=0.5) | {"head_dim": 16},
    "glm4v_moe": _rope([2, 3, 3], partial_rotary_factor=0.5),
    "minimax_m2": {"partial_rotary_factor": 0.5},
    "phi3": {"partial_rotary_factor": 0.5},
    "deepseek_v4": {
        "num_hidden_layers": 3,
        "num_key_value_heads": 1,
        "head_dim": 64,
        "partial_rotary_factor": 0.5,
        "o_groups": 2,
        "swiglu_limit": 1.0,
        "layer_types": [
            "sliding_attention",
            "compressed_sparse_attention",
            "heavily_compressed_attention",
        ],
        "mlp_layer_types": ["moe"] * 3,
        "compress_rates": {"compressed_sparse_attention": 4, "heavily_compressed_attention": 8},
    },
    "gemma4": {
        "enable_moe_block": True,
        "global_head_dim": 32,
        "vocab_size_per_layer_input": 64,
        "hidden_size_per_layer_input": 16,
    },
}
_OWN_TOWER = {
    "internvl": {"norm_type": "rms_norm", "use_qk_norm": True},
    "llama4": {"intermediate_size": 256},
    "gemma4": {"pooling_kernel_size": 2},
}


def build(family, dtype=torch.float32, device="npu", attention="eager", **settings):
    """`settings` go to the config of the text model. Of an omni model, this is the thinker."""
    torch.manual_seed(0)
    is_omni = family.endswith(("omni", "omni_moe"))
    config = _config(family, is_omni, settings)
    if is_omni:
        name = type(config).__name__.replace("Config", "ForConditionalGeneration")
        model = getattr(transformers, name)._from_config(config, attn_implementation=attention)
    elif hasattr(config, "vision_config"):
        auto = transformers.AutoModelForImageTextToText
        model = auto.from_config(config, attn_implementation=attention)
    else:
        model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention)

    # A weight of ones or a bias of zeros would hide a kernel that ignores it.
    for name, parameter in model.named_parameters():
        if parameter.dim() == 1 or "bias" in name or not parameter.any():
            parameter.data += torch.rand_like(parameter) - 0.5
    # `to(dtype)` would also cast the complex angles of Llama 4's vision tower.
    return model._apply(lambda t: t.to(device, dtype if t.is_floating_point() else t.dtype))


def _config(family, is_omni, settings):
    usual = transformers.AutoConfig.for_model(family)
    if is_omni:
        usual = usual.thinker_config
    text = getattr(usual, "text_config", usual)
    sizes = _known_to(text, _TEXT)
    if hasattr(text, "kv_lora_rank"):
        sizes["num_key_value_heads"] = sizes["num_attention_heads"]
    else:
        sizes["head_dim"] = 32
    sizes |= _OWN_TEXT.get(family, {}) | settings
    if text is usual:
        return type(usual)(**sizes)

    parts = {"text_config": type(text)(**sizes).to_dict()}
    for name in ("vision_config", "audio_config"):
        tower = getattr(usual, name, None)
        if tower is None and name == "vision_config":
            tower = transformers.AutoConfig.for_model(f"{family}_vision")
        if tower is not None:
            own = _known_to(tower, _TOWER) | _OWN_TOWER.get(family, {})
            parts[name] = type(tower)(**own).to_dict()
    return type(usual)(**parts, **_known_to(usual, {"mm_tokens_per_image": 4}))


def _known_to(config, settings):
    return {name: value for name, value in settings.items() if hasattr(config, name)}


def step(model, **inputs):
    """A forward and a backward pass, of a vision tower too. Gives the results and the gradients."""
    model.zero_grad()
    torch.manual_seed(1)
    tokens = TOKENS.to(model.device)
    output = model(**{"input_ids": tokens, "labels": tokens, "use_cache": False} | inputs)
    results, loss = {"logits": output.logits}, output.loss
    if hasattr(model.config, "vision_config"):
        results["image"] = _see(model)
        loss = loss + results["image"].float().sin().mean()
    loss.backward()
    for name, parameter in model.named_parameters():
        if parameter.grad is not None:
            results[f"{name}.grad"] = parameter.grad
    return results


def _see(model):
    """What the vision tower makes of an image of 4 by 4 patches."""
    (tower,) = (layer for name, layer in model.named_modules() if _is_tower(name))
    config = model.config.vision_config

    def pixels(*shape):
        return torch.rand(shape).to(model.device, model.dtype)

    if hasattr(config, "temporal_patch_size"):
        grid = torch.tensor([[1, 4, 4]], device=model.device)
        output = tower(pixels(16, 3 * config.temporal_patch_size * 16), grid)
    elif model.config.model_type == "gemma4":
        positions = torch.cartesian_prod(torch.arange(4), torch.arange(4))
        output = tower(pixels(1, 16, 48), positions[None].to(model.device))
    else:
        output = tower(pixels(2, 3, 16, 16))
    return output if isinstance(output, torch.Tensor) else output[0]


def _is_tower(name):
    return name.removeprefix("model.") in ("visual", "vision_tower", "vision_model")


def error(expected, found):
    """The largest relative error over tensors by name, whose shapes and dtypes must be the same.

    A tensor that is nearly nothing but rounding, as a key bias's gradient, is held to a floor.
    """
    layouts = [{n: (t.shape, t.dtype) for n, t in one.items()} for one in (expected, found)]
    assert layouts[0] == layouts[1], set(layouts[0].items()) ^ set(layouts[1].items())
    errors = []
    for name, tensor in expected.items():
        theirs, ours = tensor.detach().cpu().double(), found[name].detach().cpu().double()
        errors.append((theirs - ours).norm() / theirs.norm().clamp(min=1e-3))
    return float(torch.stack(errors).max())  # which is NaN if any is
