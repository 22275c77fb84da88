"""What `watch` calls a patch, whose it is, and what it finds wrong."""

import json
import signal
import sys


def facts(found, *keys):
    """Of the patches on `lib`, by short target and package."""
    return {
        (target.removeprefix("lib.core."), by): tuple(patch[key] for key in keys)
        for (target, by), patch in found.items()
        if target.startswith("lib.")
    }


def test_each_way_to_write_is_seen_with_its_line(lib, watch):
    lib.modules(
        frame="""\
            import functools, lib.core as core
            def new(*args): return "new"
            def put(owner, name):
                setattr(owner, name, new)
            core.a, [core.extra] = new, [new]
            core.Model.forward: object = functools.partial(new, core.Model.forward)
            put(core.Model, "inherited")
            [setattr(core, name, None) for name in ("b", "Absent")]
            core.Model.flag = "s3cret"
            core.TABLE.get = new
            del core.c
            class Hidden:
                core.Model.__private = new
        """
    )
    result, found = watch("-c", "import frame")
    seen = {
        target: (state, int(where.rpartition("frame.py:")[2]))
        for (target, _), (state, where) in facts(found, "state", "where").items()
    }
    assert seen == {
        "a": ("replaced", 5),
        "extra": ("added", 5),
        "Model.forward": ("wrapped", 6),
        "Model.inherited": ("replaced", 4),
        "b": ("replaced", 8),
        "Absent": ("added", 8),
        "Model.flag": ("replaced", 9),
        "TABLE.get": ("replaced", 10),
        "c": ("replaced", 11),
        "Model._Hidden__private": ("added", 13),
    }
    assert found["lib.core.Model.inherited", "frame"]["called_from"].endswith("frame.py:7")
    assert "s3cret" not in result.stdout + result.stderr


def test_ordinary_writes_are_no_patches(lib, watch):
    lib.modules(
        tools="""
            def decorate(cls):
                cls.describe = lambda self: "decorated"
                return cls
            class Counted:
                def __init_subclass__(cls): cls.hook = print
                @classmethod
                def count(cls): cls.calls = 1
        """,
        app="""
            import dataclasses, enum, lib.core, tools
            @tools.decorate
            @dataclasses.dataclass
            class Own(tools.Counted):
                size: int = 1
            Own.count()
            Own.late = print
            def local():
                @tools.decorate
                class Local: pass
            local()
            lib.core.LIMIT = 2
            lib.core.Model.__doc__ = "text"
            lib.core.Model().forward = print
            lib.core.a = lib.core.a
            lib.core.patch_itself()
        """,
    )
    with open(lib.root / "lib/core.py", "a") as file:
        file.write("def patch_itself():\n    import lib\n    lib.user.a = Model.forward = e\n")
    assert watch("-c", "import app")[1] == {}


def test_who_cuts_out_whom(lib, watch):
    lib.modules(
        first="""
            from lib import core
            def new(*args): return "first"
            class Norm:
                def forward(self): return "first"
            SAVED = core.c, core.d
            core.a = core.b = core.c = core.d = core.e = core.Base.inherited = new
            core.Table.get = core.Model.forward = new
            core.Norm = Norm
        """,
        second="""
            import functools, first
            from lib import core
            def around(below): return lambda: below()
            @functools.wraps(core.a)
            def only_adorned(): return "second"
            core.a = only_adorned
            core.b = around(core.b)
            core.c = around(first.SAVED[0])
            core.d = first.SAVED[1]
            vars(core).update(e=only_adorned)
            core.Norm.forward = only_adorned
            core.Table = type("Table", (), {})
            core.Model = type("Model", (core.Model,), {})
        """,
        third="from lib import core\ncore.b = print",
    )
    seen = facts(watch("-c", "import first, second, third")[1], "state", "overwrote")
    assert {key: value for key, value in seen.items() if key[1] != "first"} == {
        ("a", "second"): ("replaced", ["first"]),
        ("b", "second"): ("wrapped", []),
        ("b", "third"): ("replaced", ["first", "second"]),
        ("c", "second"): ("replaced", ["first"]),  # it goes around the patch, to the original
        ("d", "second"): ("restored", ["first"]),
        ("e", "second"): ("replaced", ["first"]),  # no assignment, so found by looking again
        ("Norm.forward", "second"): ("replaced", ["first"]),
        ("Table", "second"): ("replaced", ["first"]),  # its method goes with the class
        ("Model", "second"): ("wrapped", []),
    }


def test_what_is_put_back_is_restored_and_no_clash(lib, watch):
    lib.modules(
        first="from lib import core\ncore.a = print",
        second="""
            import gc, weakref
            from unittest import mock
            from lib import core
            with mock.patch("lib.core.a"), mock.patch.object(core.Model, "inherited"):
                pass
            for name in ("static", "make"):
                saved = getattr(core.Model, name)
                setattr(core.Model, name, print)
                setattr(core.Model, name, saved)
            gone = []
            for step in range(3):
                core.b = value = lambda: 1
                gone.append(weakref.ref(value))
            gc.collect()
            assert [reference() for reference in gone] == [None, None, value]
        """,
    )
    found = watch("-c", "import first, second")[1]
    assert facts(found, "state", "overwrote") == {
        ("a", "first"): ("replaced", []),
        ("a", "second"): ("restored", []),
        ("Model.inherited", "second"): ("restored", []),
        ("Model.static", "second"): ("restored", []),
        ("Model.make", "second"): ("restored", []),
        ("b", "second"): ("replaced", []),
    }
    assert found["lib.core.a", "second"]["where"].endswith("second.py:5")


def test_missed_aliases_follow_the_rules_of_auto(lib, watch):
    lib.modules(
        bystander="from lib.core import a as renamed\nfrom string import capwords",
        frame="",
        frame__fixes="from lib.core import a as original\ndef new(*args): return original()",
        frame__layer="""
            import lib, bystander
            from . import fixes
            saved = lib.core.a
            lib.core.a = lib.core.capwords = fixes.new
            lib.core.b = lib.user.b = fixes.new
        """,
    )
    with open(lib.root / "lib/core.py", "a") as file:
        file.write("from string import capwords\n")
    assert facts(watch("-c", "import frame.layer")[1], "missed") == {
        ("a", "frame"): (["bystander.renamed", "lib.user.a"],),
        ("capwords", "frame"): ([],),  # `lib` has only imported it
        ("b", "frame"): ([],),
        ("lib.user.b", "frame"): ([],),
    }


def test_the_registrys_patches_are_listed_by_id_and_clash_both_ways(lib, watch):
    lib.modules(
        fixes="def new(): return 'new'\ndef around(below): return lambda: below()",
        early="from lib import core\ncore.c = core.d = print",
        late="from lib import core\nimport fixes\ncore.a = id\ncore.b = fixes.around(core.b)\n"
        "core.Norm = dict",
    )
    lib.manifest("""
        patches:
          lost: {targets: {lib.core.a: fixes.new, "lib.*.Norm.forward": {wrap: fixes.around}}}
          kept: {targets: {lib.core.b: fixes.new, lib.core.d: {wrap: fixes.around}}}
          rude: {targets: {lib.core.c: {replace: fixes.new, aliases: none}}}
    """)
    code = (
        "import registry, early; registry.apply(); import late\n"
        "with registry.patched('lib.core.e', print): pass"
    )
    seen = facts(watch("-c", code)[1], "state", "overwrote")
    assert {key: value for key, value in seen.items() if key[1] != "early"} == {
        ("a", "lost"): ("replaced", []),
        ("a", "late"): ("replaced", ["lost"]),
        ("Norm.forward", "lost"): ("wrapped", []),
        ("Norm", "late"): ("replaced", ["lost"]),
        ("b", "kept"): ("replaced", []),
        ("b", "late"): ("wrapped", []),
        ("c", "rude"): ("replaced", ["early"]),
        ("d", "kept"): ("wrapped", []),
        ("e", "lib.core.e"): ("restored", []),
    }


def test_every_kind_of_process_and_main_module_is_watched(lib, watch):
    lib.modules(tool="", tool__cli="import lib\nlib.core.e = print")
    lib.write(
        "job.py",
        """
        import multiprocessing, subprocess, sys, lib

        def work(name):
            setattr(lib.core, name, print)

        if __name__ == "__main__":
            lib.core.a = print
            for name, method in (("b", "fork"), ("c", "spawn")):
                process = multiprocessing.get_context(method).Process(target=work, args=(name,))
                process.start()
                process.join()
            subprocess.run([sys.executable, "-c", "import lib; lib.core.d = print", "word"])
            subprocess.run([sys.executable, "-m", "tool.cli"])
        """,
    )
    assert set(facts(watch("job.py")[1])) == {
        *((name, "__main__") for name in "abcd"),
        ("e", "tool"),
    }


def test_a_killed_process_leaves_what_it_had_seen(lib, watch):
    code = "import lib, os; lib.core.a = print; lib.core.b = id; os.kill(os.getpid(), 9)"
    found = watch("-c", code, status=-signal.SIGKILL)[1]
    assert facts(found, "missed") == {
        ("a", "__main__"): (["lib.user.a"],),
        ("b", "__main__"): (["lib.user.b"],),
    }


def test_torch_and_the_standard_library_take_all_or_by(lib, watch):
    lib.modules(torch="import lib\nlib.core.a = print", frame="import lib\nlib.core.b = print")
    code = "import torch, frame, lib, functools, pydoc, rlcompleter"
    assert list(facts(watch("-c", code)[1])) == [("b", "frame")]
    assert list(facts(watch("-c", code, options=["--all"])[1])) == [("a", "torch"), ("b", "frame")]
    assert list(watch("-c", code, options=["--by", "torch"])[1]) == [("lib.core.a", "torch")]


def test_text_leads_with_what_is_wrong(lib):
    lib.modules(first="import lib\nlib.core.a = print", second="import lib\nlib.core.a = id")
    command = "--", sys.executable, "-c", "import first, second; print('out')"
    result = lib.cli("watch", *command)
    assert result.stdout == "out\n"
    assert result.stderr.splitlines() == [
        "second cut out patches of first:",
        "  lib.core.a at second.py:2",
        "second missed aliases, which still hold the original:",
        "  lib.core.a: lib.user.a",
        "Patches by package:",
        "  first: 1 replaced",
        "  second: 1 replaced",
    ]
    assert lib.cli("watch", "--by", "first", "--by", "ms-swift", *command).stderr.splitlines() == [
        "second cut out patches of first:",
        "  lib.core.a at second.py:2",
        "Patches of first:",
        "  replaced lib.core.a at first.py:2",
        "Patches by package:",
        "  first: 1 replaced",
        "  ms-swift has no patch in this command. These have some: first, second.",
    ]


def test_a_manifest_gets_no_constant_and_no_name_that_reads_as_another(lib):
    lib.modules(
        kernels="def fast(): pass",
        frame="""
            import lib, kernels
            RETRIES, TABLE = 7, {}
            lib.core.Model.flag = 7
            lib.core.Model.table = TABLE
            for name in ("a*", "Model.forward"):
                setattr(lib.core, name, kernels.fast)
        """,
    )
    words = "--record", "--json", "--by", "frame", "--", sys.executable, "-c", "import frame"
    found = json.loads(lib.cli("migrate", *words).stdout)
    assert list(found["manifest"]["patches"]) == ["lib.core.Model.table"]
    assert len(found["untranslated"]) == 3


def test_a_command_without_python_or_a_failing_recorder_is_not_silent(lib):
    result = lib.cli("watch", "--json", "true")
    assert json.loads(result.stdout) == {"patches": []}
    assert "no process was watched" in result.stderr
    assert lib.cli("watch", "no-such-command").returncode == 2

    code = """if True:
        import lib
        class Touchy(type):
            def __getattribute__(cls, name): raise RuntimeError("s3cret")
        lib.core.Norm = Touchy("Touchy", (), {})
    """
    result = lib.cli("watch", sys.executable, "-c", code)
    assert result.returncode == 0
    assert "patches may be missing" in result.stderr and "s3cret" not in result.stderr
