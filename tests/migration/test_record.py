"""`run -p mindspeed` and `migrate --record`, on the stand-in for MindSpeed's manager."""

import json
import shutil
import sys

import pytest
import yaml

from tests.support.standins import MINDSPEED

ADAPTOR = """
    import os, sys
    from mindspeed.patch_utils import MindSpeedPatchesManager as pm

    class Forwarding(pm):
        @staticmethod
        def register_patch(orig_func_name, new_func):
            pm.register_patch(orig_func_name, new_func)

    def patch():
        from ours import early
        pm.register_patch("ext.sub.op", early.op, create_dummy=True)
        pm.register_patch("ext.nothing", create_dummy=True)
        pm.register_patch("bare", create_dummy=True)
        pm.apply_patches()
        from ours import late
        import up.namesake
        pm.register_patch("up.core.Norm", late.Norm)
        pm.register_patch("up.core.Renamed", late.OtherNorm)
        pm.register_patch("up.core.g", late.original_f)
        Forwarding.register_patch("up.core.f", late.a_wrapper)
        pm.register_patch("up.core.f", late.b_wrapper)
        pm.register_patch("up.core.created", 8)
        pm.register_patch("up.core.C.make", classmethod(late.make))
        pm.register_patch("up.core.C.static", late.static)
        pm.register_patch("up.core.h", late.Holder.anonymous)
        pm.apply_patches()

    def repatch():
        pm.remove_patches()
        patch()

    patch()
"""

LOOK = """
    import up.core as core, up.namesake as namesake, up.optional, ext.sub, bare
    print(core.Norm, core.Renamed, namesake.Norm, namesake.Fused, core.f(), core.g(), core.h())
    print(core.created, core.C.make(), core.C().static(), ext.sub.op(), up.optional.HAVE)
    try:
        ext.nothing()
    except RuntimeError:
        print("dummy")
"""


@pytest.fixture
def stack(project):
    project.modules(
        mindspeed="",
        mindspeed__adaptor=ADAPTOR,
        up="import up.extension, up.optional",
        up__extension="import ext.sub, up.core\nREADY = True",
        # A replacement imports this, which is too early while `up.extension` is running.
        up__optional="""
            try:
                from up.extension import READY as HAVE
            except ImportError:
                HAVE = False
        """,
        up__fused="class Fused: pass",
        up__namesake="from up.fused import Fused\nNorm = Fused",
        up__core="""
            from up.fused import Fused
            Norm = Renamed = Fused
            def f(): return "f"
            def g(): return "g"
            def h(): return "h"
            class C:
                @classmethod
                def make(cls): return "make"
                @staticmethod
                def static(): return "static"
        """,
        ours="",
        ours__early="def op(): return 'op'",
        ours__late="""
            import up.optional
            from up.core import f as original_f
            class Norm: pass
            class OtherNorm: pass
            class Holder: anonymous = lambda: "anonymous"
            def a_wrapper(original): return lambda: f"a({original()})"
            def b_wrapper(original): return lambda: f"b({original()})"
            def make(cls): return cls.__name__
            @staticmethod
            def static(): return "new static"
        """,
        look=LOOK,
    )
    shutil.copy(MINDSPEED / "mindspeed/patch_utils.py", project.root / "mindspeed")
    return project


def python(code):
    return "--", sys.executable, "-c", code


def record(project, code, *more):
    return project.cli("migrate", "--record", *more, *python(code))


def test_recorded_manifest_binds_the_same_without_the_adaptor(stack):
    result = record(stack, "import mindspeed.adaptor as a; a.repatch(); import look")
    assert result.returncode == 0, result.stderr
    patches = yaml.safe_load(stack.write("recorded.yaml", result.stdout).read_text())["patches"]
    assert list(patches)[:3] == ["ext.sub.op", "ext.nothing", "bare"]
    created = [
        p for patch in patches.values() for p, t in patch["targets"].items() if "create" in t
    ]
    assert created == ["ext.sub.op", "ext.nothing", "bare.__dummy__", "up.core.created"]
    shutil.rmtree(stack.root / "mindspeed")
    replayed = stack.cli("run", "-m", "recorded.yaml", *python("import look"))
    assert replayed.stdout == (
        "<class 'ours.late.Norm'> <class 'ours.late.OtherNorm'> <class 'ours.late.Norm'> "
        "<class 'up.fused.Fused'> b(a(f)) f anonymous\n8 C new static op True\ndummy\n"
    ), replayed.stderr
    assert replayed.stdout in result.stderr


def test_audit_names_the_line_of_each_registration_and_disable_outlasts_repatch(stack):
    code = "import mindspeed.adaptor as a, up.core; a.repatch(); up.core.f(); print(up.core.g())"
    off = ("--disable", "up.core.g", "--disable", "bare")
    result = stack.cli("run", "-p", "mindspeed", "--audit", "--json", *off, *python(code))
    lines, seen = ADAPTOR.splitlines(), {}
    for row in json.loads(result.stdout)["targets"][1:]:
        line = lines[int(row["declared_at"].rpartition(":")[2]) - 1]
        assert f'"{row["target"]}"' in line
        seen[line.strip().strip(")").split()[-1]] = row["state"]
    assert seen["late.a_wrapper"] == seen["late.b_wrapper"] == "called"
    assert (seen["late.Norm"], seen["late.original_f"]) == ("never called", "never bound")
    assert "g" in result.stderr.splitlines()


def test_audit_does_not_count_a_class_of_torch_that_is_a_placeholder(stack):
    stack.modules(torch="class Module: pass")
    code = (
        "import torch; from mindspeed.patch_utils import MindSpeedPatchesManager as pm; "
        "pm.register_patch('ext.Linear', torch.Module, create_dummy=True); pm.apply_patches(); "
        "torch.Module()"
    )
    result = stack.cli("run", "-p", "mindspeed", "--audit", "--json", *python(code))
    assert [row["state"] for row in json.loads(result.stdout)["targets"]] == ["bound", "bound"]


def test_bisect_keeps_the_manager_and_does_not_blame_what_the_start_needs(stack):
    code = "import mindspeed.adaptor, up.core; assert up.core.h() == 'h'"
    result = stack.cli("bisect", "-p", "mindspeed", "--json", *python(code))
    assert json.loads(result.stdout) == {"culprits": ["up.core.h"], "needed": ["ext.sub.op"]}
    assert result.returncode == 1
    assert "cannot start" in result.stderr


def test_what_a_manifest_cannot_say_is_listed(stack):
    stack.modules(
        own="""
            from mindspeed.adaptor import pm
            from ours import late
            pm.register_patch("up.core.local", lambda: 1)
            pm.register_patch("up.core.C", late.Norm)
            pm.register_patch("up.core.named", "own")
        """,
        package="import own\ndef new(): pass\nown.pm.register_patch('up.x', new)\n"
        "own.pm.apply_patches()",
    )
    result = record(stack, "import package; exit(3)", "--json")
    printed = json.loads(result.stdout)
    assert [entry["reason"] for entry in printed["untranslated"]] == [
        "up.core.C.make: its class was replaced afterwards, and the old one has no name",
        "up.core.C.static: its class was replaced afterwards, and the old one has no name",
        "up.core.local: <lambda> has no importable name",
    ]
    in_the_way, failed = printed["warnings"]
    assert in_the_way.startswith("importing package applies") and "status 3" in failed
    assert result.returncode == 1 and "up.core.named" in printed["manifest"]["patches"]


def test_ranks_that_differ_are_reported_and_not_merged(stack):
    stack.modules(
        rank="""
            import os
            from ours import early
            from mindspeed.patch_utils import MindSpeedPatchesManager as pm
            if (rank := int(os.environ["RANK"])) < 2:
                pm.register_patch("ext.both", early.op, create_dummy=True)
                pm.register_patch(f"ext.only{rank}", early.op, create_dummy=True)
                pm.apply_patches()
        """
    )
    loop = 'for r in 1 0 2; do RANK=$r "$0" rank.py; done'
    result = stack.cli("migrate", "--record", "--", "sh", "-c", loop, sys.executable)
    assert list(yaml.safe_load(result.stdout)["patches"]) == ["ext.both", "ext.only0"]
    assert result.returncode == 1
    assert "'ext.only1': absent on ranks 0, 2; replace ours.early.op on rank 1" in result.stderr


def test_adaptor_on_compat_is_recorded_without_mindspeed(lib):
    code = (
        "from registry.compat import MegatronAdaptation as A; from ours import fixes; "
        "A.register('up.mod.f', fixes.new); A.apply()"
    )
    result = record(lib, code)
    assert (result.returncode, list(yaml.safe_load(result.stdout)["patches"])) == (0, ["up.mod.f"])
    result = lib.cli("run", "-p", "mindspeed", *python(code))
    assert result.returncode == 1 and "Install MindSpeed" in result.stderr


def test_command_that_applies_nothing_is_an_error(stack):
    result = record(stack, "pass")
    assert (result.returncode, result.stdout) == (2, "")
    assert "applied no patches" in result.stderr
