"""Edited functions under PyTorch's compilers, and behind its ecosystem's decorators."""

import importlib

import pytest

from registry._source.edit.edits import EditError
from registry._source.edit.recompile import edited, mangled_name
from registry._source.edit.unwrapping import function_behind

torch = pytest.importorskip("torch")


@pytest.fixture
def up(project):
    project.modules(
        up="""
            import torch
            def triple(x): return x * 3
            def f(x):
                return x * 2
            class Model(torch.nn.Module):
                def forward(self, x):
                    y = x * 2
                    return y + 1
        """
    )
    return importlib.import_module("up")


def make_triple(function, up, with_="mine($X)"):
    using = {"mine": mangled_name("mine", "fix")}
    function.__code__ = edited(function.__code__, vars(up), [("$X * 2", with_, 1)], using)
    vars(up)[using["mine"]] = up.triple


def test_torch_compile_runs_the_edit(up):
    compiled = torch.compile(up.Model(), backend="eager", fullgraph=True)
    assert compiled(torch.ones(())) == 3
    make_triple(up.Model.forward, up)
    torch._dynamo.reset_code_caches()
    assert compiled(torch.ones(())) == 4


def test_a_function_that_was_compiled_is_edited_behind_its_wrapper(up):
    compiled = torch.compile(up.f, backend="eager")
    assert compiled(torch.ones(())) == 2
    make_triple(function_behind(compiled, "f"), up, "torch._dynamo.graph_break() or mine($X)")
    assert compiled(torch.ones(())) == 3


@pytest.mark.filterwarnings("ignore:`torch.jit")
def test_torchscript_compiles_the_edit(up):
    make_triple(up.f, up)
    make_triple(up.Model.forward, up)
    assert torch.jit.script(up.f)(torch.ones(())) == 3
    assert torch.jit.script(up.Model())(torch.ones(())) == 4


@pytest.mark.filterwarnings("ignore:`torch.jit")
def test_torchscript_follows_an_edit_and_its_revert_once_its_caches_are_dropped(up):
    def scripted():
        torch.jit._state._jit_caching_layer.clear()
        torch.jit._recursive.concrete_type_store.type_store.clear()
        return [torch.jit.script(one)(torch.ones(())) for one in (up.f, up.Model())]

    originals = up.f.__code__, up.Model.forward.__code__
    assert scripted() == [2, 3]
    make_triple(up.f, up)
    make_triple(up.Model.forward, up)
    assert scripted() == [3, 4]
    up.f.__code__, up.Model.forward.__code__ = originals
    assert scripted() == [2, 3]


@pytest.mark.filterwarnings("ignore:`torch.jit")
def test_a_function_that_is_already_scripted_is_refused(up):
    with pytest.raises(EditError, match="ScriptFunction"):
        function_behind(torch.jit.script(up.f), "f")


def test_a_module_that_kernels_made_from_a_function(up):
    layer = pytest.importorskip("kernels").use_kernel_forward_from_hub("f")(up.f)
    assert isinstance(layer, torch.nn.Module)
    make_triple(function_behind(layer, "f"), up)
    assert layer(torch.ones(())) == 3
