"""`run --compare` on tensors. A process with torch starts slowly, so one job has all cases."""

import json
from importlib.util import find_spec

import pytest

from tests.conftest import Project
from tests.workers.test_compare import compare, declare

pytestmark = pytest.mark.skipif(not find_spec("torch"), reason="needs torch")

PRODUCTS = "x * y + y * y", "(x.float() * y + y.float() * y).to(x.dtype)"
# The original, its replacement, the arguments, and whether they agree.
TENSORS = {
    "rounded": (*PRODUCTS, "*wide.bfloat16()", True),
    "rounded_fp16": (*PRODUCTS, "*wide.half()", True),
    "promoted": ("y * (x * 1.1)", "y * (x.float() * 1.1)", "wide.bfloat16(), wide", True),
    "summed": ("x.sum(-1)", "x.flip(-1).cumsum(-1)[..., -1]", "wide", True),
    "wrong_fp32": ("x * 2", "x * 2.001", "wide", False),
    "wrong_bf16": ("x * 2", "x * 2.1", "wide.bfloat16()", False),
    "wrong_and_tiny": ("x * 2e-12", "x * 3e-12", "wide", False),
    "wrong_beside_a_mask": (
        "x.masked_fill(x > 0, -1e9)",
        "(x * 2).masked_fill(x > 0, -1e9)",
        "wide",
        False,
    ),
    "zeros_beside_a_channel": ("x * 2", "x * 2 * (torch.arange(64) == 0)", "channel", False),
    "zeros_beside_outliers": ("x * 2", "x * 2 * (x.abs() > 99)", "scattered", False),
    "rounded_beside_outliers": (*PRODUCTS, "channel, scattered", True),
    "wrong_for_a_slice": (
        "x * 2",
        "x.as_strided(x.shape, (16, 1)) * 2",
        "wide[0, :, :16]",
        False,
    ),
    "expanded": ("x * 2", "x + x", "wide[:1].clone().requires_grad_().expand(3, 64, 64)", True),
    "no_small_step": ("x.add_(y, alpha=1e-4)", "x", "wide.clone(), wide.bfloat16()", False),
    "small_step": (
        "x.add_(y, alpha=1e-4)",
        "x.add_(y * 1e-4)",
        "wide.clone(), wide.bfloat16()",
        True,
    ),
    "wrong_small_step": (
        "x.add_(y, alpha=1e-4)",
        "x.add_(y, alpha=1.1e-4)",
        "wide.clone(), wide.bfloat16()",
        False,
    ),
    "writes_to_a_view": ("y.mul_(2) + x", "x + y.mul_(2) / 2", "views, views[:]", None),
    "writes_beside_a_view": ("y.mul_(2) + x", "x + y.add_(y)", "*views.chunk(2, -1)", True),
    "chaotic": ("(x * 1e4).sin()", "(x * 1e4).cos()", "wide.bfloat16()", False),
    "left_the_graph": ("x * 2", "x.detach() * 2", "trained", False),
    "joined_the_graph": ("x.detach() * 2", "x * 2", "trained", False),
    "half_a_gradient": ("x * x", "x * x.detach()", "trained", False),
    "other_arguments_gradient": ("x * y", "x * y.detach()", "trained, trained + 1", False),
    "same_nans": ("x.log() / x.round()", "x.log() * (1 / x.round())", "wide", True),
    "new_nan": ("x", "x.where(x < 3, torch.nan)", "wide", False),
    "other_infinity": ("x / 0", "-x / 0", "wide", False),
    "other_shape": ("x", "x[None]", "wide", False),
    "other_dtype": ("x", "x.double()", "wide", False),
    "integers": ("x", "x + 1", "torch.tensor(2**60)", False),
    "booleans": ("x > 0", "x > 1", "wide", False),
    "complex_numbers": ("x * 3 / 7", "x / 7 * 3", "wide * (1 + 2j)", True),
    "fp8_by_a_tenth": (
        "x.to(torch.float8_e4m3fn)",
        "(x * 1.1).to(torch.float8_e4m3fn)",
        "wide",
        False,
    ),
    "fp8_rounded": (
        "(x * 1.1).to(torch.float8_e4m3fn)",
        "(x.float() * 1.1).to(torch.float8_e4m3fn)",
        "wide.bfloat16()",
        True,
    ),
    "from_fp8": (
        "x.float() / 3",
        "(x.bfloat16() / 3).float()",
        "wide.to(torch.float8_e4m3fn)",
        True,
    ),
    "wrong_from_fp8": ("x.float()", "x.float() * 1.1", "wide.to(torch.float8_e4m3fn)", False),
    "no_gradient_but_rounding": ("x * 0 + y", "x * 1e-7 + y", "trained, trained + 1", True),
    "a_gradient_for_none": ("x * 0 + y", "x - x.detach() + y", "trained, trained + 1", False),
    "sparse": ("x * 2", "x + x", "wide.to_sparse()", True),
    "empty": ("x", "x + 1", "wide[:0]", True),
    "named": ("x.max(0)", "(x + 1).max(0)", "wide", False),
    "argument_for_a_copy": ("x.clone()", "x", "wide", False),
    "view_for_a_copy": ("x[0].clone()", "x[0]", "trained", False),
    "view_for_a_view": ("x[0]", "x.select(0, 0)", "wide", True),
    "copy_for_the_argument": ("x", "x.clone()", "wide", True),
    "original_in_place": ("x.mul_(2)", "x * 2", "wide", False),
    "replacement_in_place": ("x * 2", "x.mul_(2)", "wide.clone().requires_grad_() * 1", False),
    "both_in_place": ("x.mul_(2)", "x.add_(x)", "wide.clone().requires_grad_() * 1", True),
    "generator": (
        "torch.rand(3, generator=x)",
        "torch.rand(3, generator=x)",
        "torch.Generator()",
        True,
    ),
    "arrays": ("x * 3 / 7", "x / 7 * 3", "wide.numpy()", True),
    "wrong_arrays": ("x * 2", "x * 2.001", "wide.numpy()", False),
    "text_arrays": ("x.astype(str)", "(x + 1).astype(str)", "wide[0, 0].numpy()", False),
}
INPUTS = """
wide = torch.randn(2, 64, 64)
views = wide.clone()
trained = wide.clone().requires_grad_()
channel = wide.index_fill(-1, torch.tensor(0), 5000).bfloat16()
scattered = (wide + 5000 * torch.eye(64)).bfloat16()
"""
LAYERS = """
import torch
from torch import nn
class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm, self.calls = nn.Linear(8, 8), nn.BatchNorm1d(8), 0
    def forward(self, x):
        self.calls += 1
        return nn.functional.dropout(self.norm(self.linear(x)), 0.3) * x.sigmoid() * x
class Double(nn.Module):
    def forward(self, x): return x * 2
layer = Double()
def compiled(x): return x + x
"""
FUSED = """
import torch, up
def Block(self, x):
    self.calls += 1
    return torch.dropout(self.norm(self.linear(x)), 0.3, True) * torch.nn.functional.silu(x)
def compiled(x): return x * 2
"""
TRAINING = """
import functools, json, torch, fixes, up
from torch.utils import checkpoint as cp
def selective():
    return cp.create_selective_checkpoint_contexts([torch.ops.aten.addmm.default])
ways = [
    lambda block, x: block(x),
    functools.partial(cp.checkpoint, use_reentrant=True),
    functools.partial(cp.checkpoint, use_reentrant=False),
    functools.partial(cp.checkpoint, use_reentrant=False, context_fn=selective),
]
def train(cls):
    torch.manual_seed(0)
    seen, states, rows = [], [], 4
    for hooked in (False, True):
        block = cls()
        block.linear.weight.register_hook(lambda grad: seen.append("gradient"))
        if hooked:
            block.linear.register_forward_hook(lambda *call: seen.append("forward") or call[2] + 1)
        optimizer = torch.optim.AdamW(block.parameters())
        for way in ways:
            for casting in (False, True):
                rows += 1  # each call has a new shape
                with torch.autocast("cpu", enabled=casting):
                    y = way(block, torch.randn(rows, 8, requires_grad=True))
                y.square().sum().backward()
                optimizer.step()
        states += block.calls, {name: t.tolist() for name, t in block.state_dict().items()}
    return seen, states, torch.rand(1).item()
class Unobserved(up.Block):
    forward = fixes.Block  # what is bound without the flag
with open("ends.json", "w") as stream:
    json.dump([train(up.Block), train(Unobserved)], stream)
"""


@pytest.fixture(scope="module")
def with_torch(tmp_path_factory):
    """The comparisons of one job, and how its training ended with the flag and without."""
    project = Project(tmp_path_factory.mktemp("compare"))
    up, fixes = (
        head + "".join(f"def {n}(x, y=0): return {case[side]}\n" for n, case in TENSORS.items())
        for side, head in enumerate((LAYERS, FUSED))
    )
    declare(project, up, fixes)
    with (project.root / "patches.yaml").open("a") as stream:
        stream.write("      up.layer: {replace: fixes.layer, compare: true}\n")
    project.write("fixes.py", f"{fixes}layer = up.Double()")
    calls = "".join(f"up.{name}({case[2]})\n" for name, case in TENSORS.items())
    others = (
        f"{INPUTS}before = wide.clone()\n{calls}"
        "assert wide.equal(before) and trained.grad is None\n"
        "assert up.layer(1) == type(up.layer)()(1) == 2\n"
        "assert torch.compile(lambda x: up.compiled(x), backend='eager')(wide).equal(wide * 2)\n"
    )
    found = compare(project, TRAINING + others)
    return found, *json.loads((project.root / "ends.json").read_text())


@pytest.mark.parametrize("name", TENSORS)
def test_rounding_agrees_and_a_wrong_kernel_does_not(with_torch, name):
    result = with_torch[0][name]
    assert result["agrees"] is TENSORS[name][3], result


def test_training_ends_as_without_the_flag(with_torch):
    """With dropout, running statistics, hooks, autocast and each kind of checkpointing."""
    found, flagged, plain = with_torch
    assert flagged == plain
    assert (found["Block"]["agrees"], found["Block"]["detail"]) == (True, "")
    assert found["Block"]["calls"] >= found["Block"]["backward_calls"] >= 16


def test_a_layer_stays_a_layer_and_compiled_code_is_left_alone(with_torch):
    found = with_torch[0]
    assert (found["layer"]["agrees"], found["layer"]["calls"]) == (True, 1)
    assert (found["compiled"]["agrees"], found["compiled"]["counted"]) == (None, 1)
