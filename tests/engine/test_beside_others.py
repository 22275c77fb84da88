"""A target that a framework wraps, or that a test's mock covers."""

import importlib
import sys
from unittest import mock

import pytest

import registry

# Ways in which frameworks put their own function around whatever a name holds.
WRAPPERS = {
    "closure": "mod.f = (lambda below: lambda: f'their({below()})')(mod.f)",
    "global": "below = mod.f\ndef theirs(): return f'their({below()})'\nmod.f = theirs",
    "default": "mod.f = lambda below=mod.f: f'their({below()})'",
    "partial": "mod.f = functools.partial(lambda below: f'their({below()})', mod.f)",
    "table": "SAVED = {'f': mod.f}\nmod.f = lambda: f\"their({SAVED['f']()})\"",
    "attribute": "mod._old_f = mod.f\nmod.f = lambda: f'their({mod._old_f()})'",
    "object": "class Theirs:\n"
    "    def __init__(self, below): self.below = below\n"
    "    def __call__(self): return f'their({self.below()})'\n"
    "mod.f = Theirs(mod.f)",
}


@pytest.fixture
def mod(lib):
    lib.targets("up.mod.f: {wrap: fixes.tagged}")
    return importlib.import_module("up.mod")


def framework(lib, code):
    lib.modules(framework=f"import functools\nfrom up import mod\n{code}")
    importlib.import_module("framework")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("how", WRAPPERS)
def test_patch_inside_a_frameworks_wrapper_is_in_effect_once(lib, mod, how):
    registry.apply(options={"tag": "a"})
    framework(lib, WRAPPERS[how])
    patch = registry.status()["fix"]
    assert (patch.state, patch.detail) == ("applied", "up.mod.f runs inside a wrapper of framework")
    registry.apply(options={"tag": "a"})
    assert mod.f() == "their(a(f))"
    registry.apply(options={"tag": "b"})
    assert mod.f() == "their(b(f))"
    registry.revert()
    assert mod.f() == "their(f)"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("member", ["Base.method", "Base.static", "Base.made", "Heir.method"])
def test_member_inside_a_frameworks_wrapper_is_reverted_there(lib, member):
    lib.modules(
        model="""
            class Base:
                def method(self): return "old"
                @staticmethod
                def static(): return "old"
                @classmethod
                def made(cls): return "old"
            class Heir(Base): pass
        """
    )
    lib.targets(f"model.{member}: {{wrap: fixes.a}}")
    owner, name = member.split(".")
    cls = getattr(importlib.import_module("model"), owner)
    with registry.apply():
        below = getattr(cls, name)
        setattr(cls, name, lambda self: below(self) if name == "method" else below())
        assert (getattr(cls(), name)(), registry.status()["fix"].state) == ("a(old)", "applied")
    assert getattr(cls(), name)() == "old"


def test_wraps_alone_does_not_count_as_calling_the_patch(lib, mod):
    registry.apply()
    framework(lib, "mod.f = functools.wraps(mod.f)(lambda: 'theirs')")
    assert registry.status()["fix"].detail.startswith("framework overwrote up.mod.f")
    with pytest.warns(registry.PatchWarning, match="overwritten by framework"):
        registry.revert()


def test_wrapper_that_names_the_replacement_itself_keeps_it(lib, mod):
    lib.targets("up.mod.f: fixes.new")
    registry.apply()
    framework(lib, "import fixes\nmod.f = lambda: fixes.new()")
    with pytest.warns(registry.PatchWarning, match="overwritten by framework"):
        registry.revert()
    assert sys.modules["fixes"].new() == "new"


def test_wrapper_that_cannot_be_rewritten_is_named_at_revert(lib, mod):
    registry.apply()
    framework(lib, "mod.f = functools.cache(mod.f)")
    assert registry.status()["fix"].state == "applied"
    with pytest.warns(registry.PatchWarning, match="keep the patch.*up.mod.f"):
        registry.revert()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("cover", ["mock", "two mocks", "monkeypatch"])
def test_patch_that_is_first_applied_under_a_mock_holds_once_that_ends(mod, cover):
    with pytest.MonkeyPatch.context() as monkeypatch:
        if cover == "monkeypatch":
            monkeypatch.setattr(mod, "f", lambda: "mock")
        else:
            for _ in cover.split():
                mock.patch("up.mod.f", lambda: "mock").start()
        registry.apply()
        assert mod.f() == "mock"
        mock.patch.stopall()
    assert (mod.f(), registry.status()["fix"].state) == ("none(f)", "applied")
    registry.revert()
    assert mod.f() == "f"


@pytest.mark.parametrize(
    "call",
    [
        "from . import saved\ndef f(): return saved.original_f() + '!'",
        "from .saved import call\ndef f(): return call() + '!'",
        "import frame.saved\ndef f():\n from .saved import original_f as g\n return g() + '!'",
    ],
)
def test_original_that_the_replacements_package_has_saved_stays(lib, mod, call):
    lib.modules(
        frame="",
        frame__saved="from up.mod import f as original_f\ndef call(): return original_f()",
        frame__fix=call,
        frame__user="from up.mod import f",
    )
    user = importlib.import_module("frame.user")
    lib.targets("up.mod.f: frame.fix.f")
    registry.apply()
    assert (mod.f(), user.f()) == ("f!", "f!")


def test_wrapts_wrapper_is_seen_through(lib, mod):
    pytest.importorskip("wrapt")
    registry.apply()
    code = "import wrapt\nwrapt.wrap_function_wrapper(mod, 'f', lambda f, *_: f'their({f()})')"
    framework(lib, code)
    registry.apply()
    assert mod.f() == "their(none(f))"
    registry.revert()
    assert mod.f() == "their(f)"


def test_object_that_only_stores_the_patch_has_cut_it_out(lib, mod):
    registry.apply()
    framework(lib, WRAPPERS["object"].replace("{self.below()}", ""))
    assert registry.status()["fix"].state == "displaced"
