"""Several patches, transactions and owners of one name."""

import importlib
import os
import sys
from argparse import Namespace

import pytest

import registry

PROFILES = """
    profiles:
      a: {patches: [a]}
      b: {patches: [b]}
      new: {patches: [new]}
      both: {extends: [a, b]}
      tagged: {patches: [tagged, big]}
      rival: {conflicts: [a]}
    options: {size: 1}
    patches:
      a: {targets: {up.mod.f: {wrap: fixes.a}}}
      b: {targets: {up.mod.f: {wrap: fixes.b}}}
      new: {targets: {up.mod.f: fixes.new}}
      tagged: {targets: {up.mod.f: {wrap: fixes.tagged}}}
      big: {when: {options: {size: {gt: 1}}}, env: {BIG: "1"}, targets: {up.mod.g: fixes.other}}
"""


@pytest.fixture
def mod(lib):
    lib.manifest(PROFILES)
    return importlib.import_module("up.mod")


@pytest.mark.parametrize("second", ["up.mod.f", "user.g"])
def test_two_replacements_conflict_under_any_spelling(lib, second):
    lib.modules(user="from up.mod import f as g")
    import user

    lib.manifest(f"""
        patches:
          one: {{targets: {{up.mod.f: fixes.new}}}}
          two: {{targets: {{{second}: fixes.other}}}}
    """)
    with pytest.raises(registry.ConflictError, match=r"'two'.*fixes.other.*fixes.new.*'one'"):
        registry.apply()
    assert user.g() == "f"


def test_conflict_of_one_spelling_needs_no_import(lib):
    registry.register_patch("up.mod.f", "fixes.new")
    registry.register_patch("up.mod.f", "fixes.other")
    with pytest.raises(registry.ConflictError):
        registry.apply()
    assert "up" not in sys.modules


def test_conflict_through_an_alias_imported_later(lib):
    lib.modules(user="from up.mod import f as g")
    lib.targets("up.mod.f: fixes.new", "user.g: fixes.other")
    registry.apply()
    with pytest.raises(registry.ConflictError):
        import user  # noqa: F401


def test_force_wins_until_it_is_reverted(mod, states):
    registry.apply("new")
    registry.register_patch("up.mod.f", "fixes.other", force_patch=True)
    with registry.apply("a"):
        assert mod.f() == "a(other)"
        assert "forced by patch 'up.mod.f'" in registry.status()["new"].detail
    assert mod.f() == "new"


def test_wrappers_stack_in_order_on_top_of_the_replacement(mod):
    registry.apply(["a", "new", "b"])
    assert mod.f() == "b(a(new))"


def test_after_orders_wrappers(lib):
    lib.manifest("""
        patches:
          a: {after: [b], targets: {up.mod.f: {wrap: fixes.a}}}
          b: {targets: {up.mod.f: {wrap: fixes.b}}}
    """)
    registry.apply()
    assert importlib.import_module("up.mod").f() == "a(b(f))"


def test_transactions_revert_in_any_order(mod):
    original = mod.f
    a, new, b = (registry.apply(name) for name in ("a", "new", "b"))
    assert mod.f() == "b(a(new))"
    a.revert()
    assert mod.f() == "b(new)"
    new.revert()
    assert mod.f() == "b(f)"
    b.revert()
    b.revert()
    assert mod.f is original


@pytest.mark.parametrize("when", ["together", "lazily", "class later"])
def test_classes_are_replaced_before_their_members(lib, when):
    lib.modules(
        pkg="from .mod import C",
        pkg__mod="class C:\n def m(self): return 'old'",
        better="from pkg.mod import C\nclass D(C):\n def m(self): return 'D' + super().m()",
    )
    lib.manifest("""
        profiles: {member: {patches: [member]}, cls: {patches: [cls]}}
        patches:
          member: {targets: {pkg.C.m: {wrap: fixes.a}}}
          cls: {targets: {pkg.mod.C: better.D}}
    """)
    if when != "lazily":
        importlib.import_module("pkg")
    if when == "class later":
        registry.apply("member")
    both = registry.apply(["member", "cls"])
    import pkg

    assert pkg.C().m() == "a(Dold)"
    both.revert()
    assert pkg.C().m() == ("a(old)" if when == "class later" else "old")


def test_same_apply_twice_is_one_layer(mod):
    first = registry.apply("a")
    bound = mod.f
    assert registry.apply("a") is first
    assert mod.f is bound


def test_profiles_share_a_patch_as_one_layer(mod):
    a, both = registry.apply("a"), registry.apply("both")
    assert mod.f() == "b(a(f))"
    a.revert()
    assert mod.f() == "b(a(f))"
    both.revert()
    assert mod.f() == "f"


def test_other_options_switch_both_ways(mod, states):
    arguments = Namespace(size="2", tag="x")
    registry.apply("tagged", options=arguments)
    assert (mod.f(), mod.g(), os.environ["BIG"]) == ("x(f)", "other", "1")
    arguments.size, arguments.tag = None, "y"
    registry.apply("tagged", options=arguments)
    assert (mod.f(), mod.g(), "BIG" in os.environ) == ("y(f)", "g", False)
    assert states() == {"tagged": "applied", "big": "skipped"}


@pytest.mark.parametrize("lazy", [True, False])
def test_failed_switch_keeps_the_old_options(lib, lazy):
    lib.modules(late="")
    from up import mod

    lib.manifest(f"""
        patches:
          tagged: {{targets: {{up.mod.f: {{wrap: fixes.tagged}}}}}}
          broken:
            when: {{options: {{tag: bad}}}}
            targets: {{{"up.mod" if lazy else "late"}.missing: fixes.new}}
    """)
    registry.apply(options={"tag": "good"})
    with pytest.raises(registry.TargetError):
        registry.apply(options={"tag": "bad"}, lazy=lazy)
    assert mod.f() == "good(f)"
    assert registry.status()["tagged"].state == "applied"


def test_wrapper_is_called_once(mod):
    calls = []
    registry.register_patch("up.mod.g", lambda g: calls.append(g) or (lambda: "w"), wrap=True)
    registry.apply()
    registry.apply("a", options={"unrelated": 1})
    assert [call() for call in calls] == ["g"]


def test_wrapper_that_returns_nothing_is_an_error(mod):
    registry.register_patch("up.mod.f", lambda original: None, wrap=True)
    with pytest.raises(registry.ReplacementError, match="returned None"):
        registry.apply()


def test_conflicting_profiles(mod):
    with pytest.raises(registry.ConflictError, match="'rival' and 'a'"):
        registry.apply(["both", "rival"])
    registry.apply("a")
    with pytest.raises(registry.ConflictError):
        registry.apply("rival")


def test_registrations_outlive_a_revert_until_cleared(mod):
    registry.register_patch("up.mod.g", "fixes.new")
    registry.apply("a").revert()
    with registry.apply("a"):
        assert mod.g() == "new"
    registry.clear()
    registry.apply("a")
    assert mod.g() == "g"


def test_two_registries_revert_in_either_order(mod):
    one, two = registry.Registry(), registry.Registry()
    one.apply("a")
    two.apply("b")
    one.revert()
    assert mod.f() == "b(f)"
    two.revert()
    assert mod.f() == "f"


def test_revert_leaves_a_foreign_value_warns_and_restores_the_rest(lib, mod, states):
    lib.modules(user="from up.mod import f")
    import user

    registry.apply("a")
    mod.f = theirs = lambda: "theirs"
    assert states() == {"a": "displaced"}
    with pytest.warns(registry.PatchWarning, match=r"overwritten by .*test_stacking.*: up.mod.f"):
        registry.revert()
    assert (mod.f, user.f()) == (theirs, "f")


def test_apply_again_binds_on_top_of_a_foreign_value(lib, mod, states):
    lib.modules(user="from up.mod import f")
    import user

    registry.apply("a")
    mod.f = theirs = lambda: "theirs"
    registry.apply("a")
    assert (mod.f(), user.f(), states()) == ("a(theirs)", "a(theirs)", {"a": "applied"})
    registry.revert()
    assert (mod.f, user.f()) == (theirs, "f")


def test_variable_that_was_set_before_is_restored(lib, monkeypatch):
    monkeypatch.setenv("SOME_FLAG", "the old value")
    lib.manifest("patches: {flag: {env: {SOME_FLAG: 1.10}}}")
    with registry.apply():
        assert os.environ["SOME_FLAG"] == "1.10"
    assert os.environ["SOME_FLAG"] == "the old value"


@pytest.mark.parametrize(("profile", "expected"), [("a", "a(their f)"), ("new", "new")])
def test_binding_on_top_of_one_who_hides_how_it_calls_our_value(lib, mod, profile, expected):
    calls_it = "def g(): return 'their ' + globals()['KEPT'.lower()]()"
    lib.modules(other=f"from up import mod\nkept = mod.f\n{calls_it}\nmod.f = g")
    registry.apply(profile)
    importlib.import_module("other")
    registry.apply(profile)
    assert mod.f() == expected
    registry.revert()
    assert mod.f() == "their f"


def test_entry_is_displaced_when_its_table_is(lib, mod, states):
    lib.targets("up.mod.TABLE[key]: fixes.new")
    registry.apply()
    mod.TABLE = {"key": None}
    assert states() == {"fix": "displaced"}


def test_shared_patch_has_the_latest_options(mod):
    for profiles, tag in (("tagged", "x"), (["tagged", "rival"], "y"), ("tagged", "z")):
        registry.apply(profiles, options={"tag": tag})
        assert mod.f() == f"{tag}(f)"


def test_block_that_repeats_an_apply_leaves_it_in_effect(mod):
    with registry.apply("a"):
        with registry.apply("a"):
            pass
        assert mod.f() == "a(f)"
    assert mod.f() == "f"


def test_patch_does_not_unmake_its_own_condition(lib, states):
    lib.manifest("""
        patches:
          shim: {when: {packages: {ext: absent}}, targets: {ext: {module: fixes, create: true}}}
          flag: {when: {not: {env: {OWN_FLAG: 1}}}, env: {OWN_FLAG: 1}}
    """)
    for _ in range(2):
        registry.apply(lazy=False)
        assert states() == {"shim": "applied", "flag": "applied"}


def test_plan_says_what_apply_would_refuse(mod):
    for path, source in (("up.mod.f", "fixes.new"), ("up.mod.f", "fixes.other"), ("no.f", "a.b")):
        registry.register_patch(path, source)
    assert [patch.detail for patch in registry.plan().patches] == [
        "",
        "apply would fail: an earlier patch replaces up.mod.f too",
        "apply would fail here: there is no package 'no'",
    ]


def test_block_on_a_transaction_that_has_ended_runs_patched(mod):
    registry.apply("tagged", options={"tag": "x"})
    block = registry.apply("tagged", options={"tag": "y"})
    for _ in range(2):
        with block:
            assert mod.f() == "y(f)"
        assert mod.f() == "x(f)"


def test_block_on_a_transaction_that_has_failed_is_an_error(lib):
    lib.targets("up.mod.gone: fixes.new")
    transaction = registry.apply()
    with pytest.raises(registry.TargetError):
        importlib.import_module("up.mod")
    with pytest.raises(registry.PatchError, match=r"has failed.*no 'gone'"), transaction:
        pytest.fail("the block ran unpatched")


def test_transaction_that_cannot_stand_alone_does_not_stop_a_revert(lib, mod, states):
    lib.manifest("patches: {user: {targets: {up.mod.f: {wrap: more.needy}}}}", "user.yaml")
    lib.modules(more="def needy(original): return lambda tag=original.tag: tag")
    lib.modules(tagger="def tag(original):\n  new = lambda: 0\n  new.tag = 'tag'\n  return new")
    lib.targets("up.mod.f: {wrap: tagger.tag}", name="tagger.yaml")
    lower = registry.apply(manifest="tagger.yaml")
    registry.apply(manifest="user.yaml")
    with pytest.warns(registry.PatchWarning, match="cannot stand without.*no attribute 'tag'"):
        lower.revert()
    assert (mod.f(), states()) == ("f", {"user": "failed"})
