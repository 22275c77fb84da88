"""`with registry.apply():`, and applying again in a test or a notebook."""

import importlib
import threading
from unittest import mock

import pytest

import registry


@pytest.fixture
def mod(lib):
    lib.targets("up.mod.f: {wrap: fixes.tagged}")
    return importlib.import_module("up.mod")


def test_blocks_bring_back_the_options_from_before_them(mod):
    registry.apply(options={"tag": "a"})
    with registry.apply(options={"tag": "b"}):
        with registry.apply(options={"tag": "c"}):
            assert mod.f() == "c(f)"
        assert mod.f() == "b(f)"
    assert mod.f() == "a(f)"


def test_block_does_not_bring_back_what_was_reverted_in_it(mod):
    first = registry.apply(options={"tag": "a"})
    with registry.apply(options={"tag": "b"}):
        first.revert()
    assert mod.f() == "f"


@pytest.mark.parametrize("other_block", ["has ended", "is running"])
def test_each_of_two_threads_has_the_patch_for_its_whole_block(mod, other_block):
    applied, go, entered, left = (threading.Event() for _ in range(4))
    seen = []

    def second():
        transaction = registry.apply()
        applied.set()
        go.wait(30)
        with transaction:
            entered.set()
            left.wait(30)
            seen.append(mod.f())

    thread = threading.Thread(target=second)
    with registry.apply():
        thread.start()
        applied.wait(30)
        if other_block == "is running":
            go.set()
            entered.wait(30)
    go.set()
    left.set()
    thread.join(30)
    assert (seen, mod.f()) == (["none(f)"], "f")


@pytest.mark.parametrize("tool", ["mock", "monkeypatch"])
@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (registry.apply, "none(f)"),
        (lambda: registry.apply(options={"tag": "b"}), "b(f)"),
        (registry.revert, "f"),
    ],
)
def test_a_mock_over_the_target_stays_and_leaves_no_trace(lib, mod, tool, step, expected):
    lib.modules(user="from up.mod import f")
    import user

    registry.apply()
    cover = mock.patch("up.mod.f", str) if tool == "mock" else pytest.MonkeyPatch.context()
    with cover as patcher:
        if tool == "monkeypatch":
            patcher.setattr(mod, "f", str)
        step()
        assert mod.f is str
    assert mod.f() == user.f() == expected
    registry.revert()
    assert mod.f() == user.f() == "f"


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("def fix(f): return lambda: f() + '{}'\nregister('up.mod.g', fix, wrap=True)", "g3"),
        ("def fix(): return '{}'\nregister('up.mod.g', fix)", "3"),
    ],
)
def test_cell_that_is_run_again_replaces_its_registration(lib, cell, expected):
    lib.modules(notebook="from registry import register_patch as register")
    import notebook
    from up import mod

    for run in "123":
        exec(cell.format(run), vars(notebook))
        registry.apply()
    assert mod.g() == expected


def test_wrappers_from_one_factory_stack(lib):
    from up import mod

    for tag in "12":
        registry.register_patch("up.mod.g", lambda f, tag=tag: lambda: f() + tag, wrap=True)
    registry.apply()
    assert mod.g() == "g12"


def test_conflict_of_two_registrations_names_the_way_out(lib):
    for _ in range(2):
        registry.register_patch("up.mod.g", lambda: None)
    with pytest.raises(registry.ConflictError, match=r"registry\.clear\(\)"):
        registry.apply()


def test_reloaded_replacement_is_bound_at_the_next_apply(lib, mod):
    registry.apply()
    lib.modules(fixes="def tagged(original): return lambda: 'edited'")
    importlib.reload(importlib.import_module("fixes"))
    registry.apply()
    assert mod.f() == "edited"


def test_option_that_was_changed_in_place_builds_the_wrapper_anew(lib, mod):
    lib.modules(
        fixes="def tagged(original, *, tag):\n    text = str(tag)\n    return lambda: text",
    )
    options = {"tag": {"skip": ["a"]}}
    registry.apply(options=options)
    options["tag"]["skip"].append("b")
    registry.apply(options=options)
    assert mod.f() == "{'skip': ['a', 'b']}"


def test_wrapper_gets_the_callers_own_list_and_may_change_it(lib, mod):
    lib.modules(fixes="def tagged(original, *, tag):\n    tag.append(1)\n    return original")
    built = []
    registry.apply(options={"tag": built})
    assert built == [1]
