import itertools
import json
from argparse import Namespace

import pytest
import yaml

import registry
from registry._tools.migrate.tree import migrate
from registry.compat import MindSpeedPatchesManager

ADAPTOR = """
    from registry.compat import MindSpeedPatchesManager as pm, MindSporeAdaptation
    from registry.compat import MegatronAdaptation
    from . import fixes
    from .fixes import a_wrapper as wrap_it

    PREFIX = "up.mod"

    def local(): return "local"

    def register(args):
        pm.register_patch("up.mod.created", "1e5")
        pm.register_patch(f"{PREFIX}.f", wrap_it)
        pm.register_patch("ext.op", local, create_dummy=True)
        if args.fast and int(args.size) > 1:
            from ours.fixes import new as chosen
            pm.register_patch(PREFIX + ".f", new_func=chosen)
            pm.register_patch("up.mod.C.m", fixes.b_decorator)
        elif getattr(args, "algo", "x") in ("y", "z") or not args.fast:
            from ours.fixes import other as chosen
            MegatronAdaptation.register("up.mod.f", chosen)
        if args.size == 1:
            return
        pm.register_patch("up.mod.C.m", fixes.b_decorator)
        pm.register_patch("up.mod.g", local)
        MindSporeAdaptation.register_patch("up.mod.g", fixes.other)
"""


def test_migrated_manifest_binds_what_the_code_binds(lib):
    lib.write("ours/adaptor.py", ADAPTOR)
    result = lib.cli("migrate", "ours")
    assert result.returncode == 0, result.stderr
    lib.write("migrated.yaml", result.stdout)
    from ours.adaptor import register
    from up import mod

    def bound():
        import ext

        return mod.f(), mod.g, mod.C().m(), mod.created, ext.op

    outcomes = set()
    for fast, size, algo in itertools.product([True, False], [1, 2], [{}, {"algo": "y"}]):
        args = Namespace(fast=fast, size=size, **algo)
        register(args)
        MindSpeedPatchesManager.apply_patches()
        expected = bound()
        MindSpeedPatchesManager.remove_patches()
        with registry.apply(manifest="migrated.yaml", options=args):
            assert bound() == expected
        outcomes.add(expected)
    assert len(outcomes) == 4


def test_feature_class_is_guarded_by_its_own_argument(lib):
    lib.modules(
        feature="""
            from ours.fixes import new
            class Fast(MindSpeedFeature):
                def __init__(self): super().__init__("use-fast", optimization_level=2)
                def register_patches(self, patch_manager, args):
                    if getattr(args, self.feature_name, None) == "very":
                        patch_manager.register_patch("up.mod.f", new)
            class Always(MindSpeedFeature):
                def __init__(self): super().__init__("basic", 0)
                def register_patches(self, patch_manager, args):
                    patch_manager.register_patch("up.mod.g", new)
        """
    )
    lib.write("patches.yaml", lib.cli("migrate", "feature.py").stdout)
    for value, state in {None: "skipped", "a little": "skipped", "very": "pending"}.items():
        report = registry.plan(options={"use_fast": value})
        assert [patch.state for patch in report.patches] == [state, "pending"]


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("pm.register_patch(name, new)", "`name` is neither a literal nor importable"),
        ("pm.register_patch('a.b', lambda: 1)", "`lambda"),
        ("pm.register_patch('a.b', make(1))", "make(1)"),
        ("pm.register_patch(*arguments)", "unpacked"),
        ("pm.register_patch('bare', create_dummy=True)", "bare module"),
        ("def f(new): pm.register_patch('a.b', new)", "`new` is neither"),
        ("if is_ready(): pm.register_patch('a.b', new)", "`if is_ready()`"),
        ("for _ in things: pm.register_patch('a.b', new)", "the `for` on line 2"),
        ("[pm.register_patch(n, new) for n in names]", "not a plain statement"),
        ("run(MegatronAdaptation.register)", "not a plain statement"),
        ("from x import MegatronAdaptation as A; ok and A.register('a.b', new)", "not a plain"),
        ("from registry import register_patch as rp; x = rp('a.b', new)", "not a plain"),
        ("import torch_npu; pm.register_patch('a.b', torch_npu)", "a module or a local name"),
        ("pm.remove_wrappers('a.b', 'x_wrapper')", "no form for remove_wrappers"),
        ("pm.register_patch('a.b', new", "cannot be parsed"),
    ],
)
def test_what_cannot_be_translated_is_listed(lib, code, reason):
    file = lib.write("odd.py", f"from ours.fixes import new\n{code}\n")
    manifest, calls, (untranslated,) = migrate(file)
    assert (untranslated.file, untranslated.line, calls) == (str(file), 2, 0)
    assert reason in untranslated.reason
    assert all(patch["enabled"] is False for patch in manifest["patches"].values())


def test_source_is_not_run_and_findings_exit_1(lib):
    source = (
        "\ufeffraise SystemExit\r\n# 注释\r\npm.register_patch(name)\r\npm.register_patch('a.b', 8)"
    )
    (lib.root / "odd.py").write_bytes(source.encode())
    result = lib.cli("migrate", "odd.py")
    assert (result.returncode, result.stderr[:10]) == (1, "odd.py:3: ")
    manifest = yaml.safe_load(result.stdout)
    assert manifest["patches"]["odd"]["targets"] == {"a.b": {"value": 8}}
    assert json.loads(lib.cli("migrate", "odd.py", "--json").stdout)["manifest"] == manifest


def test_helpers_take_their_callers_guards_and_order(lib):
    lib.modules(
        helpers="""
            from ours.fixes import a_wrapper, b_decorator
            def late(): pm.register_patch("up.mod.f", a_wrapper)
            def early(): pm.register_patch("up.mod.f", b_decorator)
        """,
        setup="""
            import helpers
            parser.add_argument("--use-late", action="store_true")
            class Adaptor:
                def one(self): helpers.late()
                def patch(self, args):
                    helpers.early()
                    if args.use_late:
                        self.one()
        """,
    )
    lib.write("patches.yaml", lib.cli("migrate", ".").stdout)
    from up import mod

    for options, expected in (({}, "b(f)"), ({"use_late": True}, "a(b(f))")):
        registry.apply(options=options)
        assert mod.f() == expected


def test_order_that_the_source_does_not_show_is_listed(lib):
    source = """
        from ours.fixes import a_wrapper, b_decorator
        def one(): pm.register_patch("up.mod.f", a_wrapper)
        def two(): pm.register_patch("up.mod.f", b_decorator)
    """
    (untranslated,) = migrate(lib.write("odd.py", source)).untranslated
    assert "either may run first" in untranslated.reason


@pytest.mark.parametrize(
    ("path", "replacement", "problem"),
    [
        ("up.mod.f", "other", "up.mod.f is replaced after another patch has replaced it."),
        ("user.renamed", "other", "has replaced it as up.mod.f."),
        ("up.mod.C.absent", "other", "up.mod.C.absent does not exist."),
        ("up.mod.g", "absent", "ours.fixes.absent does not exist."),
    ],
)
def test_manifest_that_cannot_be_applied_says_so(lib, path, replacement, problem):
    source = f"""
        from ours import fixes
        pm.register_patch("up.mod.f", fixes.new)
        pm.register_patch("{path}", fixes.{replacement})
    """
    lib.write("odd.py", source)
    result = lib.cli("migrate", "odd.py")
    assert result.returncode == 1
    assert problem in result.stderr and "--record" in result.stderr
    with pytest.raises(registry.PatchError):
        registry.apply(manifest=lib.write("migrated.yaml", result.stdout), lazy=False)
