"""`run --compare`. A process with torch takes seconds to start, so each job has many targets."""

import json
import re
import sys
import textwrap
from importlib.util import find_spec

import pytest

from tests.conftest import Project


def declare(project, up, fixes, **tolerances):
    """Each function of `fixes` replaces its namesake in `up`, or the `forward` of that class."""
    project.modules(up=up, fixes=fixes)
    names = re.findall(r"^def (\w+)", textwrap.dedent(fixes), re.MULTILINE)
    paths = {name: f"up.{name}.forward" if name.istitle() else f"up.{name}" for name in names}
    lines = (
        f"{path}: {{replace: fixes.{name}, compare: {tolerances.get(name, 'true')}}}"
        for name, path in paths.items()
    )
    project.targets(*lines)


def compare(project, code):
    project.write("job.py", code)
    done = project.cli("run", "--compare", "--json", "--", sys.executable, "job.py")
    assert done.returncode == 0, done.stderr
    audit = json.loads(done.stdout, parse_constant=pytest.fail)
    return {
        t["target"].split(".")[1]: t["compare"] | {"counted": t["calls"]} for t in audit["targets"]
    }


def test_plain_python_is_compared_without_importing_torch(project):
    declare(
        project,
        """
        import pathlib, random, time
        class Box:
            __slots__ = ("item",)
            def __init__(self, item): self.item = item
        def same(x): return {"a": [x, Box(0.1 + 0.2)], "b": float("nan")}
        def nested(): return {"a": [1, Box("x")]}
        def kind(): return [1]
        def loose(): return 1.0
        def strict(): return 0.1 + 0.2
        def popping(items, box): box.item += 1; return items.pop()
        def effect(items): items.append(1)
        def draw(): return random.random()
        def raising(): raise SystemExit("no card")
        def lazy(): yield 1
        def reading(items): return list(items)
        def slow(): time.sleep(0.2)
        def outer(): return same(1)["a"][0]
        def unused(): pass
        class Bare: pass
        def marking(bare): bare.marks = getattr(bare, 'marks', 0) + 1
        def path(): return pathlib.Path('a', 'b')
        """,
        """
        import pathlib, random, up
        def same(x): return {"a": [x, up.Box(0.3)], "b": float("nan")}
        def nested(): return {"a": [1, up.Box("y")]}
        def kind(): return (1,)
        def loose(): return 1.05
        def strict(): return 0.3
        def popping(items, box): return items[-1]
        def effect(items): items.append(2)
        def draw(): return random.random()
        def raising(): return 1
        def lazy(): yield 1
        def reading(items): return [*items]
        def slow(): pass
        def outer(): return 1
        def marking(bare): bare.marks = getattr(bare, 'marks', 0) + 1
        def path(): return pathlib.Path('a/b')
        def unused(): pass
        """,
        loose="{rtol: 0.1}",
        strict="{atol: 0}",
    )
    found = compare(
        project,
        """
        import random, sys, up
        for x in (*[1] * 5, "another shape"): up.same(x)
        up.nested(), up.kind(), up.loose(), up.strict(), up.slow(), up.outer()
        items, box = [1, 2], up.Box(0)
        assert (up.popping(items, box), items, box.item) == (2, [1, 2], 0)
        up.effect(items)
        assert items == [1, 2, 2]
        up.marking(bare := up.Bare()), up.path()
        assert bare.marks == 1
        random.seed(0)
        twin = random.Random(0)
        assert (up.draw(), random.random()) == (twin.random(), twin.random())
        assert (up.raising(), list(up.lazy()), up.reading(iter("ab"))) == (1, [1], ["a", "b"])
        assert not {"torch", "numpy"} & set(sys.modules)
        """,
    )
    assert {name: result["agrees"] for name, result in found.items()} == {
        **dict.fromkeys(("same", "loose", "popping", "draw", "slow", "outer"), True),
        **dict.fromkeys(("marking", "path"), True),
        **dict.fromkeys(("nested", "kind", "strict", "effect"), False),
        **dict.fromkeys(("raising", "lazy", "reading", "unused"), None),
    }
    assert (found["same"]["calls"], found["same"]["counted"]) == (4, 6)
    assert found["loose"]["max_error"] == pytest.approx(0.05)
    assert found["slow"]["speedup"] > 1
    assert found["nested"]["detail"].startswith("the result['a'][1].item has the value 'y'")
    assert found["raising"]["detail"] == "the original raised SystemExit: no card"


def test_one_process_that_disagrees_counts_though_it_ends_by_os_exit(project):
    declare(project, "def f(x): return x", "def f(x): return abs(x)")
    job = "import os, up\nup.f(1)\nif not os.fork(): up.f(-1); os._exit(0)\nos.wait()\nos._exit(0)"
    found = compare(project, job)["f"]
    assert (found["calls"], found["agrees"], found["max_error"]) == (2, False, 2)


def test_the_replacements_error_reaches_the_job_and_the_status_is_the_jobs(project):
    declare(project, "def f(): pass", "def f(): raise KeyError('mine')")
    done = project.cli("run", "--compare", "--", sys.executable, "-c", "import up; up.f()")
    assert done.returncode == 1
    assert "KeyError: 'mine'" in done.stderr
    assert "not compared  fix: up.f" in done.stderr


@pytest.mark.parametrize(("flag", "key"), [("--audit", "true"), ("--compare", "false")])
def test_it_takes_both_the_flag_and_the_key(project, flag, key):
    declare(project, "def f(): print('original')", "def f(): pass", f=key)
    done = project.cli("run", flag, "--", sys.executable, "-c", "import up; up.f()")
    assert (done.returncode, done.stdout) == (0, "")
    assert ("no target has `compare: true`" in done.stderr) == (flag == "--compare")


def test_a_patterns_matches_are_counted_and_those_that_disagree_are_named(project):
    project.modules(
        up="".join(f"def f{n}(): return {n == 7}\n" for n in range(100)),
        fixes="def new(): return False",
    )
    project.targets("'up.f*': {replace: fixes.new, compare: true}")
    code = "import up\nfor n in range(60): getattr(up, f'f{n}')()"
    done = project.cli("run", "--compare", "--", sys.executable, "-c", code)
    _, calls, agreeing, wrong = done.stderr.splitlines()
    assert calls == "  60 calls      fix: up.f* (matches: 60 called, 40 never called)"
    assert agreeing.startswith("  agrees        fix: up.f* (59 matches, 59 compared, max error 0")
    assert wrong.startswith("  DISAGREES     fix: up.f7 (1 compared, max error 1")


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
    "same_nans": ("x.log() / x.round()", "x.log() * (1 / x.round())", "wide", True),
    "new_nan": ("x", "x.where(x < 3, torch.nan)", "wide", False),
    "other_infinity": ("x / 0", "-x / 0", "wide", False),
    "other_shape": ("x", "x[None]", "wide", False),
    "other_dtype": ("x", "x.double()", "wide", False),
    "integers": ("x", "x + 1", "torch.tensor(2**60)", False),
    "booleans": ("x > 0", "x > 1", "wide", False),
    "complex_numbers": ("x * 3 / 7", "x / 7 * 3", "wide * (1 + 2j)", True),
    "fp8": ("x.to(torch.float8_e4m3fn)", "(x * 2).to(torch.float8_e4m3fn)", "wide", False),
    "sparse": ("x * 2", "x + x", "wide.to_sparse()", True),
    "empty": ("x", "x + 1", "wide[:0]", True),
    "named": ("x.max(0)", "(x + 1).max(0)", "wide", False),
    "original_in_place": ("x.mul_(2)", "x * 2", "wide", True),
    "replacement_in_place": ("x * 2", "x.mul_(2)", "wide.clone().requires_grad_() * 1", True),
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
        f"wide = torch.randn(2, 64, 64)\nbefore = wide.clone()\n{calls}assert wide.equal(before)\n"
        "assert up.layer(1) == type(up.layer)()(1) == 2\n"
        "assert torch.compile(lambda x: up.compiled(x), backend='eager')(wide).equal(wide * 2)\n"
    )
    found = compare(project, TRAINING + others)
    return found, *json.loads((project.root / "ends.json").read_text())


needs_torch = pytest.mark.skipif(not find_spec("torch"), reason="needs torch")


@needs_torch
@pytest.mark.parametrize("name", TENSORS)
def test_rounding_agrees_and_a_wrong_kernel_does_not(with_torch, name):
    result = with_torch[0][name]
    assert result["agrees"] is TENSORS[name][3], result


@needs_torch
def test_training_ends_as_without_the_flag(with_torch):
    """With dropout, running statistics, hooks, autocast and each kind of checkpointing."""
    found, flagged, plain = with_torch
    assert flagged == plain
    assert (found["Block"]["agrees"], found["Block"]["detail"]) == (True, "")
    assert found["Block"]["calls"] >= 16


@needs_torch
def test_a_layer_stays_a_layer_and_compiled_code_is_left_alone(with_torch):
    found = with_torch[0]
    assert (found["layer"]["agrees"], found["layer"]["calls"]) == (True, 1)
    assert (found["compiled"]["agrees"], found["compiled"]["counted"]) == (None, 1)
