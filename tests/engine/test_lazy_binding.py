"""Rules 1 to 3: when a patch binds, and what a failure undoes."""

import importlib
import os
import sys

import pytest

import registry


def test_apply_imports_neither_target_nor_replacement(lib, states):
    lib.targets("up.mod.f: fixes.new")
    registry.apply()
    assert not {"up", "fixes"} & set(sys.modules)
    assert states() == {"fix": "pending"}
    from up.mod import f

    assert f() == "new"
    assert states() == {"fix": "applied"}


def test_lazy_false_imports_and_binds(lib):
    lib.targets("up.mod.f: fixes.new")
    assert registry.apply(lazy=False).report["fix"].state == "applied"
    assert sys.modules["up.mod"].f() == "new"


def test_absent_package_fails_at_apply(lib):
    lib.targets("no_such_package.mod.f: fixes.new")
    with pytest.raises(registry.TargetError, match="no package 'no_such_package'"):
        registry.apply()


@pytest.mark.parametrize("namespace", [False, True])
def test_absent_submodule_fails_when_its_package_is_imported(lib, states, namespace):
    if namespace:
        (lib.root / "up/__init__.py").unlink()
    lib.targets("up.mood.f: fixes.new")
    registry.apply()
    with pytest.raises(registry.TargetError, match=r"up has no 'mood'. Did you mean 'mod'"):
        import up  # noqa: F401
    assert states() == {"fix": "failed"}


def test_failure_at_apply_undoes_everything(lib):
    from up import mod

    before, finders = dict(vars(mod)), list(sys.meta_path)
    lib.manifest("""
        patches:
          good: {env: {PATCHED_FLAG: "1"}, targets: {up.mod.f: fixes.new}}
          bad: {targets: {up.mod.g: fixes.nwe}}
    """)
    with pytest.raises(registry.ReplacementError) as caught:
        registry.apply()
    assert str(caught.value) == (
        "patches.yaml:4: patch 'bad', target up.mod.g: cannot bind fixes.nwe: "
        "fixes has no 'nwe'. Did you mean 'new'?"
    )
    assert (vars(mod), sys.meta_path) == (before, finders)
    assert "PATCHED_FLAG" not in os.environ


def test_interrupt_in_a_wrapper_undoes_everything(lib):
    from up import mod

    def interrupted(original):
        raise KeyboardInterrupt

    registry.register_patch("up.mod.f", "fixes.new")
    registry.register_patch("up.mod.g", interrupted, wrap=True)
    with pytest.raises(KeyboardInterrupt):
        registry.apply()
    assert mod.f() == "f"


def test_late_failure_undoes_its_transaction_alone_and_shows_in_status(lib, states, caplog):
    lib.modules(late="def h(): return 'h'")
    from up import mod

    lib.manifest("""
        profiles: {one: {patches: [early, broken]}, two: {patches: [bystander]}}
        patches:
          early: {targets: {up.mod.f: fixes.new}}
          broken: {targets: {late.missing: fixes.new}}
          bystander: {targets: {up.mod.g: fixes.other, late.h: fixes.other}}
    """)
    registry.apply("one")
    registry.apply("two")
    assert mod.f() == "new"
    with pytest.raises(registry.TargetError, match=r"patch 'broken', target late.missing"):
        import late
    assert mod.f() == "f"
    assert "late has no 'missing'" in registry.status()["broken"].detail
    assert "late has no 'missing'" in caplog.text
    import late

    assert (late.h(), mod.g()) == ("other", "other")
    assert states() == {"early": "failed", "broken": "failed", "bystander": "applied"}


def test_late_failure_is_not_taken_for_a_missing_optional_import(lib):
    lib.modules(user="try:\n import up.mod\nexcept ImportError:\n pass")
    lib.targets("up.mod.f: absent_fixes.new")
    registry.apply()
    with pytest.raises(registry.ReplacementError, match="absent_fixes"):
        import user  # noqa: F401


def test_target_that_fails_to_import_raises_its_own_error_and_stays_pending(lib, states):
    lib.modules(flaky="raise ValueError('mine')")
    lib.targets("flaky.f: fixes.new")
    registry.apply()
    with pytest.raises(ValueError, match="mine"):
        import flaky
    assert states() == {"fix": "pending"}
    lib.modules(flaky="def f(): pass")
    import flaky

    assert flaky.f() == "new"


def test_eager_apply_of_a_target_that_fails_to_import_leaves_nothing(lib, states):
    lib.modules(flaky="raise ValueError('mine')")
    lib.targets("up.mod.f: fixes.new", "flaky.f: fixes.new")
    with pytest.raises(ValueError, match="mine"):
        registry.apply(lazy=False)
    assert sys.modules["up.mod"].f() == "f"
    assert states() == {}


def test_optional_target_that_is_missing_skips_its_whole_patch(lib, states):
    lib.modules(late="")
    from up import mod

    lib.targets("up.mod.f: fixes.new", "late.gone: {replace: fixes.new, optional: true}")
    registry.apply()
    assert mod.f() == "new"
    importlib.import_module("late")
    assert mod.f() == "f"
    assert states() == {"fix": "skipped"}
    assert "late has no 'gone'" in registry.status()["fix"].detail


@pytest.mark.parametrize(
    "imports",
    [
        "from pkg.base import Base",
        "import pkg.base\nBase = pkg.base.Base",
        "from pkg import Base",
        "from pkg import Base, helper",
        "import pkg\nBase, helper = pkg.Base, pkg.helper",
    ],
)
def test_later_subclass_in_the_same_import_sees_the_replacement(project, imports):
    project.modules(
        pkg="from .base import Base\nfrom .util import helper\nfrom .child import Child",
        pkg__base="class Base: pass",
        pkg__util="def helper(): pass",
        pkg__child="from .base import Base\nclass Child(Base): pass",
        fixes=f"{imports}\nclass Better(Base): pass",
    )
    project.targets("pkg.base.Base: fixes.Better")
    registry.apply()
    import pkg

    assert pkg.Base is sys.modules["fixes"].Better
    assert issubclass(pkg.Child, pkg.Base)


def test_replacement_that_needs_the_finished_package(project):
    project.modules(
        pkg="from .mod import f\nSUFFIXES = {}\nSUFFIXES['a'] = '!'",
        pkg__mod="def f(): return 'f'",
        fixes="import pkg\nS = vars(pkg)['SUFFIXES']['a']\ndef new(): return 'new' + S",
    )
    project.targets("pkg.mod.f: fixes.new")
    registry.apply()
    from pkg import f

    assert f() == "new!"


def test_replacement_imported_first(lib):
    lib.modules(first="from up.mod import f\noriginal = f\ndef f(): return original() + '!'")
    lib.targets("up.mod.f: first.f")
    registry.apply()
    import first

    assert sys.modules["up.mod"].f is first.f
    assert first.f() == "f!"


def test_apply_from_inside_the_target_module(lib):
    lib.modules(own="import registry\nregistry.apply()\ndef f(): return 'f'")
    lib.targets("own.f: fixes.new")
    import own

    assert own.f() == "new"


@pytest.mark.parametrize(
    "probe",
    [
        "try:\n from pkg import fast\nexcept ImportError:\n fast = str",
        "import pkg\nfast = getattr(pkg, 'fast', str)",
        "from pkg import *",
    ],
)
def test_replacement_that_probes_the_half_imported_package(project, probe):
    project.modules(
        pkg="from . import mod\ndef fast(): return 'fast'",
        pkg__mod="def f(): pass",
        fixes=f"{probe}\ndef new(): return fast()",
    )
    project.targets("pkg.mod.f: fixes.new")
    registry.apply()
    import pkg

    assert (pkg.mod.f(), type(pkg)) == ("fast", type(sys))


def test_replacement_in_torch_may_import_any_of_torch(project):
    pytest.importorskip("torch")
    project.modules(fixes="import torch._dynamo\ndef silu(x): return 'ours'")
    project.targets("torch.nn.functional.silu: fixes.silu")
    code = "import registry; registry.apply(); import torch; print(torch.nn.functional.silu(0))"
    assert project.python(code) == "ours"


@pytest.mark.parametrize(
    "neighbour",
    [
        "from up import late",
        "try:\n    from up import late\nexcept ImportError:\n    late = 'fallback'",
    ],
)
def test_replacement_whose_neighbour_needs_a_later_name_runs_once(project, neighbour):
    project.modules(
        up="from .core import f\nlate = 'late'",
        up__core="def f(): return 'old'",
        runs="count = 0",
        neighbour=neighbour,
        fixes="import runs\nruns.count += 1\nimport neighbour\ndef f(): return neighbour.late",
    )
    project.targets("up.core.f: fixes.f")
    registry.apply()
    assert (importlib.import_module("up").f(), sys.modules["runs"].count) == ("late", 1)


def test_library_that_a_replacement_imports_gets_the_later_name(project, monkeypatch):
    project.modules(
        up="from .core import f\nlate = 'late'",
        up__core="def f(): return 'old'",
        fixes="import library\ndef f(): return library.late",
    )
    project.write("site/library.py", "import up\nlate = getattr(up, 'late', 'fallback')")
    monkeypatch.syspath_prepend(project.root / "site")
    project.targets("up.core.f: fixes.f")
    registry.apply()
    assert importlib.import_module("up").f() == "late"


def test_import_for_type_checkers_does_not_delay_a_patch(project):
    project.modules(
        up="from .core import f\nseen = f()\nclass Late: pass",
        up__core="def f(): return 'old'",
        fixes="""
            from typing import TYPE_CHECKING
            if TYPE_CHECKING:
                from up import Late
            def f(): return "new"
        """,
    )
    project.targets("up.core.f: fixes.f")
    registry.apply()
    assert importlib.import_module("up").seen == "new"
