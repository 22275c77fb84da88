"""The scenarios of test_mindspeed_attention.py, each in a fork that has not seen MindSpeed."""

import json
import multiprocessing
import sys
from argparse import Namespace
from importlib import import_module
from pathlib import Path

from megatron.core.extensions import transformer_engine
from megatron.core.transformer import dot_product_attention

import registry
from tests.support.standins import raised

HOME = "mindspeed.te.pytorch.attention.dot_product_attention.dot_product_attention"
RING = {"context_parallel_size": 2, "context_parallel_algo": "megatron_cp_algo"}
GATHER = {"context_parallel_size": 2, "context_parallel_algo": "kvallgather_cp_algo"}


def apply(options):
    registry.apply("npu-megatron", options=options)


def adaptor():
    return import_module("mindspeed.megatron_adaptor")


def look():
    patches = {patch["id"]: patch for patch in registry.status().to_dict()["patches"]}
    return {
        "mindspeed": import_module(HOME).MindSpeedTEDotProductAttention.__name__,
        "megatron": transformer_engine.TEDotProductAttention.__name__,
        "local": dot_product_attention.DotProductAttention.__name__,
        "ring": raised(transformer_engine.TEDotProductAttention, Namespace(**RING)),
        "patch": patches.get("mindspeed-cp-attention"),
    }


def life(apply_first):
    seen = {}
    if apply_first:
        apply(RING)
    adaptor().repatch(RING)
    if not apply_first:
        seen["unpatched"] = look()
        apply(RING)
    for moment, action in {
        "applied": lambda: None,
        "repatched": lambda: adaptor().repatch(RING),
        "switched off": lambda: apply(GATHER),
        "switched on": lambda: apply(RING),
        "reverted": registry.revert,
        "reverted, repatched": lambda: adaptor().repatch(RING),
    }.items():
        action()
        seen[moment] = look()
    return seen


def options():
    adaptor()
    seen = {}
    for name, given in {
        "none": None,
        "a string": {"context_parallel_size": "2"},
        "one": {"context_parallel_size": "1", "context_parallel_algo": "ulysses_cp_algo"},
        "a namespace": Namespace(context_parallel_size=4, context_parallel_algo="ulysses_cp_algo"),
    }.items():
        apply(given)
        seen[name] = look()
    return seen


def without_the_class():
    adaptor()
    del import_module(HOME).MindSpeedTEDotProductAttention
    apply(RING)
    return {patch["id"]: patch for patch in registry.status().to_dict()["patches"]}


def in_a_fork(function, *args):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(function, args)


if __name__ == "__main__":
    seen = {
        "before": in_a_fork(life, True),
        "after": in_a_fork(life, False),
        "options": in_a_fork(options),
        "without the class": in_a_fork(without_the_class),
    }
    Path(sys.argv[1], "seen.json").write_text(json.dumps(seen))
