import importlib
import re
import sys

import pytest

import registry
from registry.compat import MegatronAdaptation, MindSporeAdaptation, Patch
from registry.compat import MindSpeedPatchesManager as manager


@pytest.fixture
def fixes(lib):
    return importlib.import_module("ours.fixes")


@pytest.fixture
def mod(lib):
    return importlib.import_module("up.mod")


def test_rounds_wrappers_by_name_and_exact_removal(fixes, mod, states):
    before = dict(vars(mod)), dict(vars(mod.C))
    for wrapper in (fixes.a_wrapper, fixes.b_decorator, fixes.a_wrapper):
        manager.register_patch("up.mod.f", wrapper)
    manager.register_patch("up.mod.C.m", fixes.a_wrapper)
    assert mod.f() == "f"
    manager.apply_patches()
    method = mod.C.m
    assert mod.f() == "b(a(f))"
    manager.register_patch(orig_func_name="up.mod.f", new_func=fixes.new)
    manager.register_patch("up.mod.created", "a constant")
    manager.apply_patches()
    assert (mod.f(), mod.created, mod.C.m) == ("b(a(new))", "a constant", method)
    assert set(states().values()) == set(states(manager.status()).values()) == {"applied"}
    manager.remove_patches()
    assert (vars(mod), vars(mod.C), manager.status().patches) == (*before, [])


def test_same_named_aliases_follow_in_every_module(fixes):
    import user

    manager.register_patch("up.mod.f", fixes.new)
    manager.register_patch("up.mod.Optional", fixes.other)
    manager.apply_patches()
    assert (user.f(), fixes.f(), user.renamed(), user.Optional()) == ("new", "new", "f", "other")
    registry.revert()
    assert (user.f(), fixes.f(), user.Optional) == ("f", "f", None)
    manager.apply_patches()
    assert user.f() == "new"


def test_second_replacement_needs_force(fixes, mod):
    manager.register_patch("up.mod.g", fixes.new)
    with pytest.raises(RuntimeError, match="force_patch"):
        MegatronAdaptation.register("up.mod.g", fixes.other)
    MindSporeAdaptation.register_patch("up.mod.g", fixes.other)
    MegatronAdaptation.apply()
    assert mod.g() == "other"


def test_dummies_and_modules(fixes):
    manager.register_patch("ext.sub.op", create_dummy=True)
    manager.register_patch("bare", create_dummy=True)
    manager.apply_patches()
    ext = sys.modules["ext"]
    assert "bare" in sys.modules
    with pytest.raises(RuntimeError, match="dummy"):
        ext.sub.op()
    manager.remove_patches()
    assert not {"ext", "ext.sub", "bare"} & set(sys.modules)
    manager.register_patch("ext.sub.op", fixes.new, create_dummy=True)
    manager.apply_patches()
    assert ext.sub.op() == "new"


@pytest.mark.parametrize("path", ["absent.f", "up.absent.f", "up.mod.C.absent", "user.C.m"])
def test_failed_round_leaves_the_round_before(fixes, mod, path):
    manager.register_patch("up.mod.f", fixes.new)
    manager.apply_patches()
    manager.register_patch("up.mod.g", fixes.new)
    manager.register_patch(path, fixes.new)
    with pytest.raises(registry.TargetError, match=r"test_compat.py:\d+"):
        manager.apply_patches()
    assert (mod.f(), mod.g()) == ("new", "g")


def test_remove_wrappers(fixes, mod):
    manager.register_patch("up.mod.f", fixes.a_wrapper)
    manager.register_patch("up.mod.f", fixes.b_decorator)
    manager.apply_patches()
    manager.remove_wrappers("up.mod.f", wrapper_names="a_wrapper")
    manager.apply_patches()
    assert mod.f() == "b(f)"
    manager.remove_wrappers("up.mod.f", ["a_wrapper"], remove_check=False)
    with pytest.raises(RuntimeError, match="no wrapper"):
        manager.remove_wrappers("up.mod.f", wrappers_name="a_wrapper")
    with pytest.raises(ValueError, match="nothing is registered"):
        manager.remove_wrappers("up.mod.g", "a_wrapper")


def test_one_name_applied_alone_and_check_patch(fixes, mod, capsys):
    MindSporeAdaptation.register_patch("up.mod.f", fixes.new, check_patch=True)
    MindSporeAdaptation.register_patch("up.mod.g", fixes.new)
    MindSporeAdaptation.patches_info["up.mod.f"].apply_patch()
    assert (mod.f(), mod.g()) == ("new", "g")
    assert re.fullmatch(
        r"calling new, registered at .*test_compat.py:\d+\n", capsys.readouterr().out
    )


def test_member_of_a_class_that_is_replaced_afterwards_stays_on_the_old_class(mod):
    class Better(mod.C):
        def m(self):
            return f"better({super().m()})"

    manager.register_patch("up.mod.C.m", lambda self: "new")
    manager.register_patch("up.mod.C", Better)
    manager.apply_patches()
    assert mod.C().m() == "better(new)"


def test_repatch_reaches_what_was_imported_in_between(lib, fixes):
    lib.modules(late="import ext\nfrom up.mod import g as decorator")

    def patch():
        manager.register_patch("ext.op", create_dummy=True)
        manager.register_patch("up.mod.g", fixes.new)
        manager.apply_patches()

    patch()
    import late

    manager.register_patch("ext.other", create_dummy=True)
    manager.apply_patches()
    manager.remove_patches()
    assert late.decorator() == "g"
    patch()
    assert (late.decorator(), late.ext) == ("new", sys.modules["ext"])


def test_entries_of_the_table(fixes, mod):
    manager.register_patch("up.mod.f", fixes.new)
    manager.register_patch("up.mod.g", fixes.new)
    manager.apply_patches()
    manager.patches_info["up.mod.f"].remove_patch()
    assert (mod.f(), mod.g()) == ("f", "new")
    assert Patch.parse_path("up.mod.C", "m", False) == (mod.C, mod.C.m)
