"""What each rank runs for test_npu_transformers.py, on real Transformers and the emulated NPU."""

import copy
import importlib.util
import os
import pickle
import sys
from collections import Counter
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest import mock

import accelerate
import torch
import torch_npu
import transformers
from torch import nn
from torch.distributed.tensor import Replicate, distribute_tensor, init_device_mesh

import registry
from registry._tools.audit import recorder
from tests.support import scenarios

PROFILE = "npu-transformers"
OPERATORS = ("npu_rms_norm", "npu_rotary_mul", "npu_swiglu")
FAMILIES = (
    *("llama", "mistral", "qwen2", "qwen3", "granite", "smollm3"),
    *("gemma", "gemma2", "olmo2", "cohere", "phi3", "glm", "helium", "gpt_neox"),
)
SIZES = {
    "vocab_size": 32,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "initializer_range": 0.2,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "use_cache": False,
}
TOKENS = torch.arange(3, 27).view(2, 12)


def build(family="llama", dtype=torch.float32, device="npu", **settings):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **SIZES | settings)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    for name, parameter in model.named_parameters():
        if "norm" in name:  # a weight of all ones would hide a norm that ignores it
            nn.init.uniform_(parameter, 0.5, 1.5)
    return model.to(device, dtype)


def llama():
    return importlib.import_module("transformers.models.llama.modeling_llama")


@contextmanager
def counting():
    """The calls of each operator, in the order of OPERATORS, once the block has ended."""
    spies = {name: mock.Mock(wraps=getattr(torch_npu, name)) for name in OPERATORS}
    counts = []
    with mock.patch.multiple(torch_npu, **spies):
        yield counts
    counts += (spy.call_count for spy in spies.values())


def step(model):
    torch.manual_seed(1)
    tokens = TOKENS.to(model.device)
    output = model(input_ids=tokens, labels=tokens)
    output.loss.backward()
    gradients = {f"{n}.grad": p.grad for n, p in model.named_parameters() if p.requires_grad}
    return {"logits": output.logits, **gradients, **model.state_dict()}


def against_unpatched(work, profile=PROFILE, **selection):
    """Run `work`, which returns tensors by name, without the profile and with it."""
    expected = work()
    with registry.apply(profile, **selection), counting() as calls:
        found = work()
    layouts = [{n: (t.shape, t.dtype) for n, t in one.items()} for one in (expected, found)]
    assert layouts[0] == layouts[1]
    pairs = [(t.detach().cpu().double(), found[n].detach().cpu()) for n, t in expected.items()]
    errors = [float((a - b).norm() / a.norm().clamp(min=1e-9)) for a, b in pairs]
    return {"calls": calls, "error": float(torch.tensor(errors).max())}


def families():
    """The ranks share them out."""
    own = FAMILIES[int(os.environ["RANK"]) :: 2]
    return {family: against_unpatched(lambda f=family: step(build(f))) for family in own}


def settings():
    cases = {
        "bf16": {"dtype": torch.bfloat16},
        "fp16": {"dtype": torch.float16},
        "fp64": {"dtype": torch.float64},
        "cpu": {"device": "cpu"},
        "gelu": {"hidden_act": "gelu"},
        "swish": {"hidden_act": "swish"},
    }
    return {n: against_unpatched(lambda c=case: step(build(**c))) for n, case in cases.items()}


def switched_off():
    ids = ("npu-rms-norm", "npu-rotary", "npu-swiglu")
    return [against_unpatched(lambda: step(build()), disable=[id_])["calls"] for id_ in ids]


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
    mesh = init_device_mesh("npu", (2,))
    spread = partial(distribute_tensor, device_mesh=mesh, placements=[Replicate()])
    x, table = ones(2, 3, 3, 8), ones(1, 3, 8)
    fifth = (2,) if transformers.__version__ >= "5" else (None, 2)
    cases = {
        "norm of one dimension": lambda: norm(ones(8), ones(8)),
        "norm of nine": lambda: norm(ones(*[1] * 8, 8), ones(8)),
        "norm of nothing": lambda: norm(ones(0, 8), ones(8)),
        "norm in two dtypes": lambda: norm(ones(2, 8, dtype=torch.bfloat16), ones(8)),
        "norm with a weight for each head": lambda: norm(x, ones(3, 8)),
        "norm with one weight": lambda: norm(x, ones(1)),
        "norm sharded": lambda: norm(spread(x), spread(ones(8))).to_local(),
        "rotary of three dimensions": lambda: rotate(ones(3, 3, 8), ones(3, 8)),
        "rotary in two dtypes": lambda: rotate(x.bfloat16(), table),
        "rotary odd": lambda: rotate(ones(1, 1, 3, 7), ones(1, 3, 7)),
        "rotary wide": lambda: rotate(ones(1, 1, 3, 896), ones(1, 3, 896)),
        "rotary large batch": lambda: rotate(ones(1000, 1, 3, 8), table),
        "rotary many heads": lambda: rotate(ones(1, 1000, 3, 8), table),
        "rotary learnt": lambda: rotate(ones(40, 40, 3, 8), ones(1, 3, 8).requires_grad_()),
        "rotary one position": lambda: rotate(x, ones(1, 1, 8)),
        "rotary heads third": lambda: rotate(x, table, unsqueeze_dim=2),
        "rotary heads third, by position": lambda: rotate(x, table, *fifth),
        "rotary sharded": lambda: rotate(spread(x), spread(table)).to_local(),
        "mlp of nothing": lambda: mlp(ones(0, 32)),
        "mlp of nine dimensions": lambda: mlp(ones(*[1] * 8, 32)),
        "mlp with one gate": lambda: mlp(ones(2, 32), gate_proj=nn.AdaptiveAvgPool1d(1)),
    }
    return {n: against_unpatched(lambda c=case: {"result": c()}) for n, case in cases.items()}


def operators_refuse():
    x, table = ones(2, 3, 4, 8), ones(1, 1, 4, 8)
    calls = [
        ("npu_rms_norm", x.cpu(), ones(8).cpu()),
        ("npu_rms_norm", x.double(), ones(8).double()),
        ("npu_rms_norm", x.bfloat16(), ones(8)),
        ("npu_rms_norm", x, None),
        ("npu_rms_norm", x, ones(1)),
        ("npu_rms_norm", ones(8), ones(8)),
        ("npu_rotary_mul", x[0], table[0], table[0]),
        ("npu_rotary_mul", x[..., :7], table[..., :7], table[..., :7]),
        ("npu_rotary_mul", *[ones(1, 1, 1, 896)] * 3),
        ("npu_rotary_mul", ones(1000, 1, 4, 8), table, table),
        ("npu_rotary_mul", x, *[ones(1, 3, 4, 8)] * 2),
        ("npu_swiglu", ones(2, 7)),
        ("npu_swiglu", ones(0, 8)),
        ("npu_swiglu", x.transpose(0, 1)),
    ]
    refused = []
    for name, *operands in calls:
        try:
            getattr(torch_npu, name)(*operands)
            refused.append(False)
        except RuntimeError as error:
            refused.append(str(error).startswith(name))
    return refused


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
    results = {
        name: against_unpatched(partial(work, case))
        for name, case in cases.items()
        if name != "global"
    }
    with registry.apply(PROFILE), counting() as calls:
        work(cases["global"])
    return results | {"global": {"calls": calls, "error": 0}}


def adapted(reentrant, **settings):
    import peft

    model = build(**settings)
    model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    model.enable_input_require_grads()
    lora = peft.LoraConfig(target_modules="all-linear", lora_dropout=0.2, init_lora_weights=False)
    return peft.get_peft_model(model, lora).train()


def lora_and_checkpointing():
    return [against_unpatched(lambda r=reentrant: step(adapted(r))) for reentrant in (True, False)]


def train_sharded():
    plugin = accelerate.FullyShardedDataParallelPlugin(
        fsdp_version=2, auto_wrap_policy="transformer_based_wrap"
    )
    accelerator = accelerate.Accelerator(fsdp_plugin=plugin)
    model = adapted(False, dtype=torch.bfloat16, device="cpu")
    model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=0.1))
    rank = accelerator.process_index
    for count in range(2):  # only the second rank meets a new shape
        tokens = TOKENS[rank, None, rank * count :].to(accelerator.device)
        model(input_ids=tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return {name: p.full_tensor() for name, p in model.named_parameters()}


def sharded_training():
    with registry.apply("npu-fsdp2"):
        return against_unpatched(train_sharded, [PROFILE, "npu-fsdp2"])


def compared():
    """Whether the weights end the same once this process records as under `run --compare`."""
    with registry.apply([PROFILE, "npu-fsdp2"]):
        expected = train_sharded()
    recorder.start(sys.argv[1])
    with registry.apply([PROFILE, "npu-fsdp2"]):
        found = train_sharded()
        step(build(dtype=torch.bfloat16))
    return all(weight.equal(found[name]) for name, weight in expected.items())


def copied_models():
    """With the `kernels` package, each attention block holds a layer of the function's class."""

    def work():
        model = copy.deepcopy(build(device="cpu"))
        if not hasattr(model.model.layers[0].self_attn, "rotary_fn"):  # 5.2 keeps the original
            model = pickle.loads(pickle.dumps(model))
        return {"on the cpu": model(TOKENS).logits, **step(model.to("npu"))}

    return against_unpatched(work)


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

    root = Path(sys.argv[1], f"remote{os.environ['RANK']}")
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


if __name__ == "__main__":
    scenarios.serve(
        sharded_training,
        settings,
        switched_off,
        refused_calls,
        operators_refuse,
        hooks,
        lora_and_checkpointing,
        copied_models,
        remote_code,
        decorated_elsewhere,
        families,  # late, as each apply reads the source of the families that are imported
        compared,  # last, as recording cannot be stopped
    )
