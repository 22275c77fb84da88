"""Rules 11, 13 and 14: reloads, loaders, threads and compiled code."""

import importlib
import importlib.resources
import importlib.util
import sys
import threading
import zipfile
from importlib.machinery import SourceFileLoader

import pytest

import registry


@pytest.mark.parametrize(
    ("action", "expected"), [("fixes.new", "new"), ("{wrap: fixes.a}", "a(2)")]
)
def test_patch_holds_over_a_reload(lib, states, action, expected):
    lib.modules(m="def f(): return 1", user="from m import f")
    import m
    import user

    lib.targets(f"m.f: {action}")
    registry.apply()
    lib.modules(m="def f(): return 2")
    importlib.reload(m)
    assert (m.f(), user.f(), states()) == (expected, expected, {"fix": "applied"})
    registry.revert()
    assert (m.f(), user.f()) == (2, 1)


def test_member_holds_on_the_classes_from_before_and_after_a_reload(lib):
    lib.modules(m="class C:\n def f(self): return 'f'")
    import m

    old = m.C
    lib.targets("m.C.f: {wrap: fixes.a}")
    with registry.apply():
        importlib.reload(m)
        assert old().f() == m.C().f() == "a(f)"
    assert old().f() == m.C().f() == "f"


def test_patch_holds_when_the_module_is_imported_anew(lib):
    lib.targets("up.mod.f: {wrap: fixes.a}")
    registry.apply(lazy=False)
    del sys.modules["up.mod"]
    assert importlib.import_module("up.mod").f() == "a(f)"


def test_module_that_swaps_its_own_entry(lib):
    lib.modules(
        swap="""
            import sys, types
            def f(): return "f"
            class Lazy(types.ModuleType):
                def __getattr__(self, name):
                    if name != "f": raise AttributeError(name)
                    self.f = f
                    return f
            sys.modules[__name__] = Lazy(__name__)
        """
    )
    lib.targets("swap.f: {wrap: fixes.a}")
    with registry.apply():
        import swap

        assert swap.f() == "a(f)"
    assert swap.f() == "f"


def test_real_loader_and_resources_are_visible(lib):
    lib.modules(pkg="LOADER = __loader__, __spec__.loader\ndef f(): pass", pkg__child="")
    lib.write("pkg/data.txt", "data")
    lib.targets("pkg.f: fixes.new")
    registry.apply()
    assert type(importlib.util.find_spec("pkg").loader) is SourceFileLoader
    import pkg

    real = SourceFileLoader("pkg", pkg.__file__)
    assert (*pkg.LOADER, pkg.__loader__, pkg.__spec__.loader) == (real,) * 4
    assert importlib.resources.files("pkg").joinpath("data.txt").read_text() == "data"


def test_module_in_a_zip_file(lib, monkeypatch):
    with zipfile.ZipFile(lib.root / "zipped.zip", "w") as archive:
        archive.writestr("zipped.py", "def f(): pass")
    monkeypatch.syspath_prepend(lib.root / "zipped.zip")
    lib.targets("zipped.f: fixes.new")
    registry.apply()
    import zipped

    assert (zipped.f(), type(zipped.__loader__).__name__) == ("new", "zipimporter")


def test_watched_module_runs_as_main(lib):
    lib.modules(tool="def f(): pass\nprint(__name__)")
    lib.targets("tool.f: fixes.new")
    code = "import registry, runpy; registry.apply(); runpy.run_module('tool', run_name='__main__')"
    assert lib.python(code) == "__main__"


def test_no_hook_is_left_after_revert(lib):
    finders = list(sys.meta_path)
    lib.targets("up.mod.f: fixes.new")
    registry.apply().revert()
    assert sys.meta_path == finders
    assert importlib.import_module("up.mod").f() == "f"


def test_module_that_comes_in_past_the_hook_is_reported(lib, states):
    lib.modules(m="def f(): pass")
    lib.targets("m.f: fixes.new")
    registry.apply()
    spec = importlib.util.spec_from_file_location("m", lib.root / "m.py")
    sys.modules["m"] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    assert states() == {"fix": "displaced"}
    registry.apply()
    assert module.f() == "new"


def test_each_importing_thread_gets_the_patch(project):
    names = [f"m{n}" for n in range(6)]
    slow = "import time\ntime.sleep(0.02)\n"
    project.modules(
        **dict.fromkeys(names, slow + "def f(): return 'f'"),
        fixes=slow + "def new(): return 'new'",
    )
    project.targets(*(f"{name}.f: fixes.new" for name in names))
    registry.apply()
    seen = []
    threads = [
        threading.Thread(target=lambda n=name: seen.append(__import__(n).f()), daemon=True)
        for name in names * 2
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(30)
    assert seen == ["new"] * 12


def test_import_in_progress_in_another_thread_gets_the_patch(lib):
    lib.modules(
        gate="import threading\nstarted, go = threading.Event(), threading.Event()",
        m="import gate\ngate.started.set()\ngate.go.wait(30)\ndef f(): pass",
    )
    import gate

    seen = []
    thread = threading.Thread(target=lambda: seen.append(__import__("m").f()), daemon=True)
    thread.start()
    gate.started.wait(30)
    lib.targets("m.f: fixes.new")
    registry.apply()
    gate.go.set()
    thread.join(30)
    assert seen == ["new"]


def test_compiled_method_runs_the_current_code(project):
    torch = pytest.importorskip("torch")
    project.modules(
        net="""
            import torch
            class Net(torch.nn.Module):
                def step(self, x): return x + 1
                def forward(self, x): return self.step(x)
        """
    )
    from net import Net

    compiled, x = torch.compile(Net(), backend="eager"), torch.zeros(())
    assert compiled(x) == 1
    registry.register_patch("net.Net.step", lambda self, x: x + 2)
    with registry.apply():
        assert compiled(x) == 2
    assert compiled(x) == 1


def test_import_and_registered_patches_load_nothing_heavy(project):
    code = """
        import sys, registry
        registry.register_patch("json.dumps", lambda value: "patched")
        registry.apply()
        import json
        print(json.dumps(1), {"torch", "pydantic", "yaml"} & set(sys.modules))
    """
    assert project.python(code) == "patched set()"


def test_another_hook_on_the_same_module_runs_too(lib):
    pytest.importorskip("wrapt")
    lib.targets("up.mod.f: fixes.new")
    code = """
        import registry, wrapt
        wrapt.register_post_import_hook(lambda module: print("seen"), "up.mod")
        registry.apply()
        import up.mod
        print(up.mod.f())
    """
    assert lib.python(code).split() == ["seen", "new"]
