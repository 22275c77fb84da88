"""Tiny real models and Trainers for the FP8 tests."""

import os
import tempfile
from collections import OrderedDict
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import torch
from accelerate.state import AcceleratorState
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

import registry

STANDIN_TE = Path(__file__).parent / "standin_te"

PROJECTIONS = {
    f"model.layers.0.{name}_proj"
    for name in (*(f"self_attn.{x}" for x in "qkvo"), "mlp.gate", "mlp.up", "mlp.down")
}


def llama(**config):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "vocab_size": 64}
    return LlamaForCausalLM(
        LlamaConfig(num_hidden_layers=1, num_attention_heads=2, **sizes | config)
    )


class Mixture(torch.nn.Module):
    """A mixture of experts as remote code writes it: it calls each expert, if only on no tokens.

    Its other layers are easy to take for the router: they are called `gate`, or `gate_proj`, and
    have as many outputs as 16 experts need.
    """

    def __init__(self, router_name, experts=16):
        super().__init__()
        torch.manual_seed(0)
        self.router_name = router_name
        self.add_module(router_name, torch.nn.Linear(64, experts, bias=False))
        self.experts = torch.nn.ModuleList(_projection("gate") for _ in range(experts))
        self.shared_experts = _projection("gate_proj")

    def choose(self, tokens):
        return self.get_submodule(self.router_name)(tokens).softmax(-1).max(-1)

    def forward(self, tokens):
        weights, choices = self.choose(tokens)
        output = self.shared_experts(tokens).float()
        for index, expert in enumerate(self.experts):
            (rows,) = torch.where(choices == index)
            output = output.index_add(0, rows, (weights[rows, None] * expert(tokens[rows])).float())
        return output


def _projection(name):
    return torch.nn.Sequential(OrderedDict({name: torch.nn.Linear(64, 16)}))


def arguments(**kwargs):
    """No weight decay, so that a weight changes only through its gradient."""
    return TrainingArguments(
        tempfile.gettempdir(),  # nothing is saved
        max_steps=3,
        learning_rate=0.01,
        weight_decay=0,
        optim="adamw_torch",
        per_device_train_batch_size=3,
        logging_steps=1,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
        **kwargs,
    )


def with_lora(model, rank):
    from peft import LoraConfig, get_peft_model

    return get_peft_model(model, LoraConfig(r=rank, target_modules=["q_proj"]))


def trainer(model, args, length=16):
    rows = [{"input_ids": list(range(length)), "labels": list(range(length))}] * 6
    return Trainer(model=model, args=args, train_dataset=rows)


def weights(model):
    """Whole copies on the CPU, by layer name."""
    found = {}
    for name, weight in model.named_parameters():
        weight = weight.detach()
        weight = weight.full_tensor() if hasattr(weight, "full_tensor") else weight
        name = name.replace("._checkpoint_wrapped_module", "").removesuffix(".weight")
        found[name] = getattr(weight, "_tensor", weight).cpu().float().clone()
    return found


def histories(layer):
    """For each forward pass of a stand-in TE layer, its recipe's history length, or None."""
    return [recipe and recipe.amax_history_len for recipe in layer.recipes]


def layers_of(kind, model):
    return {
        name.replace("._checkpoint_wrapped_module", ""): layer
        for name, layer in model.named_modules()
        if isinstance(layer, kind)
    }


def train(trainer):
    """Train, and return the losses and the names of the layers whose weight never changed."""
    before = weights(trainer.model)
    trainer.train()
    after = weights(trainer.model)
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    return losses, sorted(name for name in before if torch.equal(before[name], after[name]))


@contextmanager
def fresh_accelerate():
    """Accelerate keeps its precision in a singleton, and the patches are the process's."""
    with mock.patch.dict(os.environ):  # Transformers 4 leaves its precision there
        try:
            yield
        finally:
            registry.revert()
            AcceleratorState._reset_state(reset_partial_state=True)
