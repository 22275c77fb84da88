"""Where torch would run other code than what is bound, or run a patch twice."""

import shutil
import sys

import pytest

import registry

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit")

FIXES = """
    import functools
    from torch.nn.functional import silu as saved

    def plus(original):
        @functools.wraps(original)
        def wrapper(*args, **kwargs):
            return original(*args, **kwargs) + 100
        return wrapper

    def plain_plus(original):
        @functools.wraps(original)
        def wrapper(x):
            return original(x) + 100
        return wrapper

    def calls_saved(x, inplace=False): return saved(x) + 100
    def new(x): return x + 100
"""


@pytest.fixture
def layers(project):
    project.modules(
        fixes=FIXES,
        up="""
            import torch
            def helper(x): return x
            def model(x): return helper(x)
            class Layer(torch.nn.Module):
                def forward(self, x): return helper(x)
        """,
    )
    return project


@pytest.mark.parametrize(
    ("target", "call"),
    [
        ("torch.nn.functional.silu: {wrap: fixes.plus}", lambda x: torch.nn.functional.silu(x)),
        ("torch.nn.functional.silu: fixes.calls_saved", lambda x: torch.nn.functional.silu(x)),
        ("torch.nn.functional.gelu: {wrap: fixes.plus}", lambda x: torch.nn.functional.gelu(x)),
        ("torch.Tensor.sin: {wrap: fixes.plus}", lambda x: x.sin()),
        ("torch.Tensor.norm: {wrap: fixes.plus}", lambda x: x.norm()),
        ("torch.sin: {wrap: fixes.plus}", lambda x: torch.sin(x)),
    ],
)
def test_patch_runs_once_under_torch_function(layers, target, call):
    layers.targets(target)
    registry.apply()
    x = torch.zeros(1)
    seen = [call(x), call(x.as_subclass(type("Sub", (torch.Tensor,), {})))]
    with torch.device("cpu"):
        seen.append(call(x))
    assert [value.item() for value in seen] == [100] * 3


def test_replacement_that_has_no_original_to_call_is_bound_as_it_is(layers):
    layers.targets("torch.nn.functional.silu: fixes.new")
    registry.apply()
    import fixes

    assert torch.nn.functional.silu is fixes.new


def test_wrapped_constructor_follows_the_default_device(layers):
    from torch.utils._device import _device_constructors

    _device_constructors.cache_clear()
    layers.targets("torch.zeros: {wrap: fixes.plus}")
    registry.apply()
    with torch.device("meta"):
        assert torch.zeros(1).is_meta


@pytest.mark.parametrize(
    "target",
    ["up.helper: fixes.new", "up.helper: {wrap: fixes.plain_plus}"],
)
def test_torchscript_compiles_what_is_bound_at_the_time(layers, target):
    layers.targets(target)
    import up

    def scripted():
        return [torch.jit.script(code)(torch.zeros(1)).item() for code in (up.model, up.Layer())]

    assert scripted() == [0, 0]
    with registry.apply():
        assert scripted() == [100, 100]
    assert scripted() == [0, 0]


def test_torchscript_runs_a_wrapped_method_and_refuses_what_it_cannot_compile(layers):
    import up

    layers.targets("up.Layer.forward: {wrap: fixes.plus}")
    with registry.apply():
        assert torch.jit.script(up.Layer())(torch.zeros(1)).item() == 100
    layers.targets("up.helper: {wrap: fixes.plus}")
    with registry.apply(), pytest.raises(Exception, match="variable number of arguments"):
        torch.jit.script(up.model)


def test_only_a_change_of_code_clears_compiled_code(layers, monkeypatch):
    import torch._dynamo
    import up  # noqa: F401

    resets = []
    monkeypatch.setattr(torch._dynamo, "reset_code_caches", lambda: resets.append(1))
    layers.manifest("patches: {variables: {env: {SOME_FLAG: '1'}}}", "env.yaml")
    registry.apply(manifest="env.yaml").revert()
    assert not resets
    layers.targets("up.helper: fixes.new")
    registry.apply()
    registry.apply()
    assert len(resets) == 1


# A stand-in for torch that loads its backend as the real one does, since four imports of the real
# one would take a minute.
TORCH = """
    import os
    from torch.nn import to
    if os.environ.get("AUTOLOAD", "1") == "1":
        import backend
"""
BACKEND = """
    import os
    os.environ["AUTOLOAD"] = "0"
    import torch
    torch.nn.to = (lambda inner: lambda: f"backend({inner()})")(torch.nn.to)
    assert not os.environ.get("BROKEN")
"""


@pytest.mark.parametrize(
    ("imports", "variables"),
    [
        ("torch", {}),
        ("fixes, torch", {}),
        ("backend, torch", {}),
        ("torch, backend", {"AUTOLOAD": "0"}),
        (
            "torch\ntry: import backend\nexcept AssertionError: pass",
            {"AUTOLOAD": "0", "BROKEN": "1"},
        ),
    ],
)
def test_wrapper_lies_once_on_top_of_a_device_backend(project, imports, variables):
    project.modules(
        torch=TORCH,
        torch__nn="def to(): return 'to'",
        backend=BACKEND,
        fixes="def wrap(original): return lambda: f'patch({original()})'",
    )
    project.write("backend-1.dist-info/METADATA", "Name: backend\nVersion: 1\n")
    project.write("backend-1.dist-info/entry_points.txt", "[torch.backends]\nb = backend:load\n")
    project.targets("torch.nn.to: {wrap: fixes.wrap}")
    code = f"import registry; registry.apply()\nimport {imports}\nprint(torch.nn.to())"
    assert project.python(code, env=variables) == "patch(backend(to))"


COMPILED = """
    import functools, sys, registry, torch
    import torch.nn.functional as F
    from torch.nn.functional import softplus as saved
    if sys.argv[1] == "dynamo first":
        import torch._dynamo

    def doubled(original):
        @functools.wraps(original)
        def call(*args, **kwargs): return original(*args, **kwargs) * 2
        return call

    def bare(original): return lambda *args, **kwargs: original(*args, **kwargs) * 2

    for name in ("nn.functional.silu", "nn.functional.gelu", "sin", "Tensor.norm"):
        registry.register_patch(f"torch.{name}", doubled, wrap=True)
    for name in ("nn.functional.relu", "cos"):
        registry.register_patch(f"torch.{name}", bare, wrap=True)
    registry.register_patch("torch.nn.functional.softplus", lambda x: saved(x) * 2)

    def step(x):
        parts = F.silu(x), F.gelu(x), F.relu(x), F.softplus(x), torch.sin(x), torch.cos(x)
        return torch.cat([*parts, x.norm()[None]])

    x = torch.ones(1)
    unpatched = step(x)
    registry.apply()
    torch.testing.assert_close(step(x), unpatched * 2)
    torch.testing.assert_close(torch.compile(step, backend="aot_eager", fullgraph=True)(x), step(x))
"""


@pytest.mark.parametrize("order", ["dynamo first", "patches first"])
def test_patch_of_torch_runs_once_when_it_is_compiled(project, order):
    result = project.run(sys.executable, project.write("job.py", COMPILED), order)
    assert result.returncode == 0, result.stderr


@pytest.mark.skipif(not shutil.which("g++"), reason="Inductor needs a C++ compiler")
def test_cache_on_disk_mixes_up_no_patched_and_unpatched_function(project):
    change = "{find: torch._C._nn.silu(input), with: torch._C._nn.silu(input) * 2}"
    project.targets(f"torch.nn.functional.silu: {{edit: {change}}}")
    code = """
        import registry, torch

        def step(x): return torch.nn.functional.silu(x) + 1

        def check():
            torch._dynamo.reset()  # leaves what is on disk, as a new job finds it
            torch.testing.assert_close(torch.compile(step)(torch.ones(2)), step(torch.ones(2)))

        check()
        with registry.apply():
            check()
        check()
        print(torch._dynamo.utils.counters["aot_autograd"]["autograd_cache_hit"])
    """
    cache = {"TORCHINDUCTOR_CACHE_DIR": str(project.root / "cache")}
    assert (
        project.python(code, env=cache | {"TORCHINDUCTOR_COMPILE_THREADS": "1"}, timeout=230) == "1"
    )


def test_patch_lies_once_on_top_of_transfer_to_npu(project):
    project.modules(
        torch="""
            def load(): return "load"
            def sync(): return "sync"
            class Base:
                def to(self): return "to"
            class Tensor(Base): pass
        """,
        torch_npu="",
        torch_npu__contrib="",
        torch_npu__contrib__transfer_to_npu="""
            import torch
            torch.load = (lambda inner: lambda: f"npu({inner()})")(torch.load)
            torch.sync = lambda: "npu"
            torch.Tensor.to = (lambda inner: lambda self: f"npu({inner(self)})")(torch.Tensor.to)
        """,
        fixes="def wrap(original): return lambda *args: f'patch({original(*args)})'",
    )
    names = ("load", "sync", "Tensor.to")
    project.targets(*(f"torch.{name}: {{wrap: fixes.wrap}}" for name in names))
    code = """
        import registry, torch, torch_npu
        registry.apply()
        from torch_npu.contrib import transfer_to_npu
        print(torch.load(), torch.sync(), torch.Tensor().to())
        registry.revert()
        print(torch.Tensor().to())
    """
    assert project.python(code) == "patch(npu(load)) patch(npu) patch(npu(to))\nnpu(to)"
