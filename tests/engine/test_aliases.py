"""Rules 4 and 5: the other names of a patched object."""

import importlib
import importlib.util
import math
import sys

import pytest

import registry
from registry._binding.reach import aliases


@pytest.mark.parametrize("during", [False, True])
@pytest.mark.parametrize("action", ["fixes.new", "{wrap: fixes.a}"])
def test_aliases_follow_apply_and_revert(lib, during, action):
    lib.modules(user="from up.mod import f, f as g\nimport up.mod\nh = up.mod.f")
    lib.targets(f"up.mod.f: {action}")
    if not during:
        importlib.import_module("user")
    registry.apply()
    import user

    assert user.f is user.g is user.h is sys.modules["up.mod"].f
    assert user.f() != "f"
    registry.revert()
    assert (user.f(), user.g(), user.h()) == ("f", "f", "f")


def test_replacements_own_module_keeps_the_original(lib):
    lib.modules(
        mine="""
            import functools
            from up.mod import f
            @functools.wraps(f)
            def loud(): return f().upper()
        """,
        user="from up.mod import f",
    )
    import mine
    import user

    registry.register_patch("user.f", mine.loud, reason="spelt through an importer")
    registry.register_patch("up.mod.f", mine.loud)
    registry.apply()
    assert user.f() == sys.modules["up.mod"].f() == "F"


@pytest.mark.parametrize("during", [False, True])
def test_revert_leaves_those_who_imported_the_replacement_itself(lib, during):
    lib.modules(
        same="def f(): return 'same'",
        direct="from same import f, f as g\nimport same\nh = same.f",
        indirect="from direct import f",
    )
    lib.targets("up.mod.f: same.f")
    if not during:
        importlib.import_module("indirect")
    registry.apply(lazy=False)
    import direct
    import indirect

    registry.revert()
    assert {direct.f(), direct.g(), direct.h(), indirect.f(), sys.modules["same"].f()} == {"same"}


def test_one_replacement_for_two_targets_reverts_each_alias_to_its_own(lib):
    lib.modules(user="from up.mod import f as x, g as y")
    lib.targets("up.mod.f: fixes.new", "up.mod.g: fixes.new")
    registry.apply()
    import user

    registry.revert()
    assert (user.x(), user.y()) == ("f", "g")


def test_a_scripts_own_globals(lib):
    lib.targets("up.mod.f: fixes.new")
    code = """
        import registry
        registry.apply()
        from up.mod import f as x
        from fixes import new as y
        registry.revert()
        print(x(), y())
    """
    assert lib.python(code) == "f new"


@pytest.mark.parametrize("value", ["None", "1", "'text'", "()", "1.5"])
def test_plain_values_never_spread(project, value):
    project.modules(up=f"X = {value}\nY = X", user="from up import X")
    import up
    import user

    before = up.X
    project.targets("up.X: {value: 8}")
    registry.apply()
    assert (8, before, before) == (up.X, up.Y, user.X)


@pytest.mark.parametrize(
    ("mode", "expected"),
    [("auto", [True, True, False]), ("all", [True, True, True]), ("none", [True, False, False])],
)
@pytest.mark.parametrize("definition", ["def thing(): pass", "thing = object()"])
def test_reach_for_an_object_from_elsewhere(lib, mode, expected, definition):
    lib.modules(
        maker=definition, pkg="", pkg__a="from maker import thing", pkg__b="from maker import thing"
    )
    modules = [importlib.import_module(name) for name in ("pkg.a", "pkg.b", "maker")]
    lib.targets(f"pkg.a.thing: {{replace: fixes.new, aliases: {mode}}}")
    registry.apply()
    assert [module.thing is sys.modules["fixes"].new for module in modules] == expected


def test_two_packages_patch_their_own_import_of_one_object(lib):
    lib.modules(one="from math import sqrt", two="from math import sqrt")
    lib.targets("one.sqrt: fixes.new", "two.sqrt: fixes.other")
    registry.apply(lazy=False)
    assert (sys.modules["one"].sqrt(), sys.modules["two"].sqrt()) == ("new", "other")
    assert math.sqrt(4) == 2


def test_a_packages_own_table_spreads(lib):
    lib.modules(user="from up.mod import TABLE")
    import user

    lib.targets("up.mod.TABLE: {value: {a: 1}}")
    registry.apply()
    assert user.TABLE == {"a": 1}


@pytest.mark.parametrize("during", [False, True])
def test_aliases_all_reaches_class_attributes(lib, during):
    lib.modules(user="import up.mod\nclass C: method = up.mod.f")
    lib.targets("up.mod.f: {wrap: fixes.a, aliases: all}")
    if not during:
        importlib.import_module("user")
    registry.apply()
    import user

    assert user.C.method() == "a(f)"
    registry.revert()
    assert user.C.method() == "f"


@pytest.mark.parametrize("during", [False, True])
def test_aliases_all_reaches_another_patchs_replacement(lib, during):
    from up import mod

    lib.modules(user="def h(): return 'h'")
    import user

    lib.targets("up.mod.f: {wrap: fixes.a, aliases: all}")
    ours = registry.apply() if during else None
    theirs = registry.Registry()
    theirs.register_patch("user.h", mod.f)
    with theirs.apply(manifest="builtin"):
        ours = ours or registry.apply()
        assert user.h() == "a(f)"
        ours.revert()
        assert user.h() == "f"
    assert user.h() == "h"


def test_sweep_triggers_no_lazy_module(lib, monkeypatch):
    lib.modules(greedy="def __getattr__(name): raise SystemExit(name)", sleepy="raise SystemExit")
    spec = importlib.util.find_spec("greedy")
    greedy = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(greedy)
    spec = importlib.util.find_spec("sleepy")
    spec.loader = importlib.util.LazyLoader(spec.loader)
    sleepy = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sleepy)
    from up import mod

    lib.targets("up.mod.f: fixes.new")
    with monkeypatch.context() as patch:
        for name, module in {"greedy": greedy, "sleepy": sleepy, "blocked": None, "odd": 3}.items():
            patch.setitem(sys.modules, name, module)
        with registry.apply():
            assert mod.f() == "new"


def test_one_sweep_serves_a_batch(lib, monkeypatch):
    functions = "".join(f"def f{n}(): pass\n" for n in range(30))
    lib.modules(many=functions + "class A:\n def m(self): pass\nclass B(A): pass")
    importlib.import_module("many")
    sweeps, sweep = [], aliases.sweep
    monkeypatch.setattr(aliases, "sweep", lambda *args: sweeps.append(args) or sweep(*args))
    names = [f"f{n}" for n in range(30)] + ["A.m", "B.m"]
    lib.targets(*(f"many.{name}: {{wrap: fixes.a}}" for name in names))
    registry.apply()
    assert len(sweeps) == 1


@pytest.mark.parametrize("during", [False, True])
def test_a_list_names_the_aliases_that_follow(lib, during):
    lib.modules(
        user="""
            import fixes, up.mod
            globals().update(f=up.mod.f, listed=up.mod.f, own_use=fixes.new)
        """
    )
    lib.targets("up.mod.f: {replace: fixes.new, aliases: [listed]}")
    if not during:
        importlib.import_module("user")
    registry.apply()
    import user

    assert (user.f(), user.listed()) == ("new", "new")
    registry.revert()
    assert (user.f(), user.listed(), user.own_use()) == ("f", "f", "new")
