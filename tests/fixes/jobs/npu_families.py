"""For test_npu_families.py: tiny models, unpatched on the CPU and patched on an NPU.

$FAMILIES names them.
"""

import os
import re
import sys
import warnings
from collections import Counter
from contextlib import contextmanager
from functools import partial

import registry
from tests.support import scenarios
from tests.support.launches import Launches
from tests.support.tiny_models import build, error, step


@contextmanager
def counting_layers():
    """How often each operator is due, going by the code that an unpatched model runs."""
    due = Counter()

    def on_return(frame, event, result):
        if event != "return" or ".modeling_" not in frame.f_globals.get("__name__", ""):
            return
        name, layer = frame.f_code.co_name, frame.f_locals.get("self")
        if re.match("(vision_)?apply_.*rotary", name):
            due["npu_rotary_mul"] += len(result) if isinstance(result, tuple) else 1
        elif name == "forward":
            due.update(operators_for(layer))

    sys.setprofile(on_return)
    try:
        yield due
    finally:
        sys.setprofile(None)


def operators_for(layer):
    if "RMSNorm" in type(layer).__name__:
        return ["npu_rms_norm"]
    operators = []
    if hasattr(layer, "is_transposed"):
        operators += ["npu_moe_token_permute", "npu_moe_token_unpermute"]
        if layer._apply_gate.__name__ != "_default_apply_gate":
            return operators
    is_gated = hasattr(layer, "up_proj") or hasattr(layer, "gate_up_proj")
    activations = [getattr(layer, name, None) for name in ("act_fn", "activation_fn")]
    if is_gated and "silu" in str(activations).lower():
        operators.append("npu_swiglu")
    return operators


def unpatched(family):
    model = build(family, device="cpu")
    if hasattr(model, "set_experts_implementation"):
        model.set_experts_implementation("eager")
    with counting_layers() as due:
        return step(model), due


def patched(family, expected, due):
    model = build(family)
    with Launches() as launched:
        found = step(model)
    ascends = {name.lstrip("_"): count for name, count in launched.items() if "npu_" in name}
    return {"due": due, "launched": ascends, "error": error(expected, found)}


def families():
    """All are run unpatched first, as each `apply` reads the families that are imported."""
    runs = {}
    for family in os.environ["FAMILIES"].split():
        runs[family] = partial(patched, family, *unpatched(family))
    warnings.simplefilter("error", registry.PatchWarning)
    registry.apply("npu-transformers")
    return {family: run() for family, run in runs.items()}


if __name__ == "__main__":
    scenarios.serve(families)
