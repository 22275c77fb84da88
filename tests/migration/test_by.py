"""`migrate --record --by`: a manifest for a layer of plain assignments."""

import json
import sys

import pytest
import yaml

LOOK = """
    import up.mod as mod, user
    print(mod.f(), user.f(), mod.g(), mod.h(), mod.extra(), mod.Optional, mod.Fused)
    print(mod.C().m(), mod.C.make(), mod.C().static(), mod.C().size, mod.C.flag)
"""


@pytest.fixture
def record(lib, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(lib.root / "cache"))

    def run(code, *options):
        return lib.cli("migrate", "--record", *options, "--", sys.executable, "-c", code)

    return run


def test_manifest_gives_the_same_program_without_the_layer(lib, record):
    lib.modules(
        look=LOOK,
        other="import up.mod\nup.mod.C.other = print",
        frame="",
        frame__fixes="""
            import functools, up.mod
            saved = up.mod.g
            def new(*args): return "new"
            @functools.wraps(saved)
            def around(): return f"around({saved()})"
            def make(cls): return cls.__name__
            @staticmethod
            def static(): return "static"
            size = property(lambda self: 3)
            maker = classmethod(make)
        """,
        frame__layer="""
            import user, up.mod as mod
            from . import fixes
            mod.f = mod.extra = mod.C.m = fixes.new
            mod.g = fixes.around
            mod.Fused, mod.C.flag = None, True
            mod.C.make, mod.C.static, mod.C.size = fixes.maker, fixes.static, fixes.size
            h, mod.h = mod.h, fixes.new
            mod.h = h
        """,
    )
    result = record("import other, frame.layer, look", "--by", "frame")
    assert result.returncode == 0, result.stderr
    assert "9 patches recorded, 0 left to you." in result.stderr
    lib.write("patches.yaml", result.stdout)
    (lib.root / "frame/layer.py").unlink()
    replayed = lib.python("import user, registry; registry.apply(); import look")
    assert replayed == "new f around(g) h new None None\nnew C static 3 True"
    assert replayed in result.stderr


def test_what_a_manifest_cannot_say_is_listed_without_its_value(lib, record):
    lib.modules(
        frame="from . import layer",
        frame__later="from up.mod import f",  # which has the replacement only through the patch
        frame__layer="""
            import up.mod as mod
            def new(): pass
            mod.f = lambda: 1
            mod.C.token = "s3cret"
            del mod.g
            mod.h = new
            from . import later
        """,
    )
    result = record("import frame; exit(3)", "--by", "frame", "--json")
    printed = json.loads(result.stdout)
    assert [(entry["line"], entry["reason"]) for entry in printed["untranslated"]] == [
        (4, "up.mod.f: <lambda> has no importable name"),
        (5, "up.mod.C.token: a str has no importable name"),
        (6, "up.mod.g: it is deleted, which a manifest cannot say"),
    ]
    assert list(printed["manifest"]["patches"]) == ["up.mod.h"]
    package, module, failed = printed["warnings"]
    assert package.startswith("importing frame applies these patches") and "status 3" in failed
    assert module.startswith("importing frame.layer applies")
    assert result.returncode == 1 and "s3cret" not in result.stdout + result.stderr


def test_of_two_packages_the_later_wins_as_it_did(lib, record):
    lib.modules(
        one="import up.mod, ours.fixes\nup.mod.C.m = ours.fixes.new",
        two="import up.mod, ours.fixes\nup.mod.C.m = ours.fixes.other",
    )
    result = record("import one, two", "--by", "one", "--by", "two")
    assert list(yaml.safe_load(result.stdout)["patches"]) == ["up.mod.C.m", "up.mod.C.m#2"]
    lib.write("patches.yaml", result.stdout)
    assert lib.python("import registry, up.mod; registry.apply(); print(up.mod.C.m())") == "other"


def test_patches_that_an_abrupt_end_keeps_out_of_the_manifest_are_named(lib, record):
    lib.modules(
        frame="""
            import os, up.mod, ours.fixes
            from registry._tools.watch import recorder
            up.mod.f = ours.fixes.new
            recorder._SEARCH_SECONDS = recorder._SEARCH_SHARE = 0  # as after a burst of patches
            up.mod.g = ours.fixes.new
            os._exit(0)
        """
    )
    result = record("import frame", "--by", "frame")
    assert result.returncode == 1 and "was killed has them: up.mod.g." in result.stderr


def test_a_package_without_patches_is_an_error_that_names_those_with_some(lib, record):
    lib.modules(swift="import up.mod\nup.mod.f = print")
    result = record("import swift", "--by", "ms-swift")
    assert (result.returncode, result.stdout) == (2, "")
    assert "ms-swift has no patch in this command. These have some: swift." in result.stderr
    result = lib.cli("migrate", "--by", "swift", "swift.py")
    assert result.returncode == 2 and "--record" in result.stderr
