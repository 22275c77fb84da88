"""`registry.patched`, and `create: if-missing`."""

import importlib
import sys
from unittest import mock

import pytest

import registry


@pytest.fixture
def up(project):
    project.modules(
        up="""
            MODE = "slow"
            def f(): return "old"
            class Box:
                def size(self): return 1
            box = Box()
        """,
        user="from up import f",
        fixes="def shim(): return 'shim'",
    )
    project.write("patches.yaml", "not: ours")
    return importlib.import_module("up")


@pytest.mark.parametrize("by", ["path", "pair"])
def test_blocks_nest_follow_aliases_and_leave_nothing(up, by):
    target = "up.f" if by == "path" else (up, "f")
    user = importlib.import_module("user")
    with registry.patched(target, lambda: "outer"):
        with registry.patched(target, lambda below: lambda: f"w({below()})", wrap=True):
            with registry.patched(target, lambda: "inner"):
                assert user.f() == "w(inner)"
            assert user.f() == "w(outer)"
        assert up.f() == "outer"
    assert (up.f(), user.f(), list(registry.status())) == ("old", "old", [])


def test_class_and_instance_that_have_no_name(up):
    class Local(up.Box):
        pass

    one, other = Local(), Local()
    with registry.patched((one, "size"), lambda below: lambda: below() + 10, wrap=True):
        with registry.patched((Local, "size"), lambda self: 2):
            assert (one.size(), other.size(), up.box.size()) == (12, 2, 1)
        assert one.size() == 11
    assert not vars(one) and "size" not in vars(Local)


def test_text_is_a_value_unless_it_is_a_dotted_name(up):
    with registry.patched((up, "MODE"), "fast"), registry.patched("up.f", "fixes.shim"):
        assert (up.MODE, up.f()) == ("fast", "shim")


def test_it_imports_its_target_and_nests_inside_a_mock(up):
    with mock.patch("up.f", lambda: "mock"):
        with registry.patched("up.f", lambda: "new", aliases="none"):
            assert up.f() == "new"
        assert up.f() == "mock"
    with registry.patched("fixes.shim", len):
        assert sys.modules["fixes"].shim is len


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (lambda up: [(up.Box, "sise"), len], registry.TargetError, "Did you mean 'size'"),
        (lambda up: [(up.box, "gone"), len], registry.TargetError, "has no 'gone'"),
        (lambda up: [(int, "real"), len], registry.TargetError, "cannot write"),
        (lambda up: [up.f, len], registry.ManifestError, "a pair of an object and a name"),
        (lambda up: [("up", "f"), len], registry.ManifestError, "a pair of an object and a name"),
    ],
)
def test_bad_input_leaves_nothing(up, arguments, error, message):
    with pytest.raises(error, match=message):
        registry.patched(*arguments(up))
    assert not list(registry.status())


@pytest.mark.parametrize("lazy", [True, False])
def test_if_missing_supplies_only_what_upstream_lacks(project, up, lazy):
    if lazy:
        del sys.modules["up"]
    shim = "{replace: fixes.shim, create: if-missing}"
    project.targets(
        *(f"up.{name}: {shim}" for name in ("f", "absent")),
        *(f"{name}: {{module: fixes, create: if-missing}}" for name in ("user", "nowhere")),
    )
    for _ in range(2):
        transaction = registry.apply()
        up, user, nowhere = map(importlib.import_module, ("up", "user", "nowhere"))
        assert (up.f(), up.absent(), user.f(), nowhere.shim()) == ("old", "shim", "old", "shim")
        states = [target.state for target in transaction.report["fix"].targets]
        assert states == ["skipped", "applied", "skipped", "applied"]
    registry.revert()
    assert not hasattr(up, "absent")


def test_other_word_for_create_is_refused(project, up):
    project.targets("up.f: {replace: fixes.shim, create: maybe}")
    with pytest.raises(registry.ManifestError, match="not true, false or if-missing"):
        registry.plan()


def test_inner_block_wins_whichever_registry_it_is_of(up):
    own = registry.Registry()
    with registry.patched("up.f", lambda: "outer"), own.patched("up.f", lambda: "inner"):
        assert up.f() == "inner"
