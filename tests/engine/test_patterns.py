"""Patterns, `like`, and modules that are run from their file."""

import importlib
import importlib.util
import json
import sys
from importlib.machinery import SourceFileLoader

import pytest

import registry
from registry._source.likeness.text import ModuleText

LLAMA = "class LlamaNorm:\n    def forward(self, x): return x * 2\n"
LIKE = "like: zoo.llama.LlamaNorm.forward"
PATTERN = f"zoo.*.*Norm.forward: {{replace: fixes.fused, {LIKE}}}"
DIGEST = ModuleText(LLAMA, "zoo").likeness("LlamaNorm.forward").digest


@pytest.fixture
def zoo(project):
    project.modules(
        zoo="",
        zoo__llama=LLAMA,
        zoo__qwen="""
            class QwenNorm:
                def forward(self, x: int):
                    "Doubles."
                    return (x*2)
            class HeirNorm(QwenNorm): pass
            def scale(x): return x
            scale_too = scale
            SCALE = 1
        """,
        zoo__gemma="class GemmaNorm:\n    def forward(self, x): return x * 2 + 1",
        zoo__user="from zoo.gemma import GemmaNorm\nfrom zoo.qwen import SCALE, scale",
        fixes="""
            def fused(self, x): return "fused"
            def other(self, x): return "other"
            def plus(original): return lambda *args: original(*args) + 100
        """,
    )
    return project


def targets(patch="fix"):
    return dict(registry.status()[patch].targets)


@pytest.mark.parametrize("imported", ["before", "after"])
def test_like_keeps_the_true_copies_and_says_where_the_others_differ(zoo, imported):
    zoo.targets(PATTERN)
    if imported == "before":
        importlib.import_module("zoo.user")
    registry.apply()
    from zoo import gemma, qwen, user  # noqa: F401

    assert (qwen.QwenNorm().forward(1), gemma.GemmaNorm().forward(1)) == ("fused", 3)
    assert targets() == {
        "zoo.gemma.GemmaNorm.forward": "skipped",
        "zoo.qwen.QwenNorm.forward": "applied",
    }
    report = registry.status()
    assert "forward differs (line 2)" in report["fix"].targets[0].detail
    assert not report["fix"].detail
    assert "applied   1 of zoo.*.*Norm.forward" in str(report)
    assert "zoo.llama" not in sys.modules
    registry.apply()
    assert len(targets()) == 2
    registry.revert()
    assert qwen.QwenNorm().forward(1) == 2
    assert "exec_module" not in vars(SourceFileLoader)


def test_pattern_imports_nothing_unless_it_is_eager(zoo):
    zoo.targets(PATTERN)
    assert registry.apply().report["fix"].state == "pending"
    assert "zoo" not in sys.modules
    registry.apply(lazy=False)
    assert len(targets()) == 3
    assert "zoo.user" not in sys.modules


def test_pattern_matches_what_a_module_defines_once(zoo):
    zoo.targets("zoo.*.scale*: {wrap: fixes.plus}", "zoo.*.SCA*: {value: 5}")
    registry.apply()
    from zoo import qwen, user

    assert (qwen.scale(1), qwen.scale_too(1), user.scale(1), qwen.SCALE) == (101, 101, 101, 5)
    assert list(targets()) == ["zoo.qwen.scale", "zoo.qwen.SCALE"]


@pytest.mark.parametrize("order", [1, -1])
def test_plain_path_wins_over_a_pattern(zoo, order):
    lines = [
        f"a: {{targets: {{{PATTERN}}}}}",
        "b: {targets: {zoo.qwen.QwenNorm.forward: fixes.other}}",
    ]
    zoo.manifest("patches:\n" + "".join(f"  {line}\n" for line in lines[::order]))
    registry.apply()
    from zoo import llama, qwen

    assert (llama.LlamaNorm().forward(1), qwen.QwenNorm().forward(1)) == ("fused", "other")
    assert targets("a")["zoo.qwen.QwenNorm.forward"] == "skipped"


def test_two_patterns_that_replace_one_object_conflict(zoo):
    zoo.targets("zoo.*.*Norm.forward: fixes.fused", "zoo.q*.*.forward: fixes.other")
    registry.apply()
    with pytest.raises(registry.ConflictError, match=r"zoo\.qwen\.QwenNorm\.forward"):
        importlib.import_module("zoo.qwen")


@pytest.mark.parametrize(
    ("path", "state"),
    [
        ("zoo.qwen.QwenNorm.forward", "applied"),
        ("zoo.qwen.HeirNorm.forward", "applied"),
        ("zoo.user.GemmaNorm.forward", "skipped"),
    ],
)
def test_like_on_a_plain_path(zoo, path, state):
    zoo.targets(f"{path}: {{replace: fixes.fused, {LIKE}}}")
    registry.apply()
    importlib.import_module("zoo.user")
    assert targets() == {path: state}


@pytest.mark.parametrize("registered", [True, False])
def test_module_run_from_its_file_stays_patched_when_it_is_run_again(zoo, registered, monkeypatch):
    zoo.targets(
        f"remote.**.modeling_x.*Norm.forward: {{replace: fixes.fused, {LIKE}, optional: true}}"
    )
    registry.apply()
    name, file = "remote.ckpt.3f2a.modeling_x", zoo.write("cache/3f2a/modeling_x.py", LLAMA)
    module = importlib.util.module_from_spec(importlib.util.spec_from_file_location(name, file))
    if registered:
        monkeypatch.setitem(sys.modules, name, module)

    def run(text):
        file.write_text(text)
        importlib.util.spec_from_file_location(name, file).loader.exec_module(module)
        return module.LlamaNorm()

    norms = [run(LLAMA), run(LLAMA + "# changed")]
    assert [norm.forward(1) for norm in norms] == ["fused", "fused"]
    assert run(LLAMA.replace("2", "33")).forward(1) == 33
    assert list(targets().values()) == ["skipped"]
    registry.revert()
    assert [norm.forward(1) for norm in norms] == [2, 2]


@pytest.mark.parametrize(
    ("line", "error", "message"),
    [
        ("'*.f': fixes.fused", registry.ManifestError, "must begin with the name of a package"),
        ("zoo.**: fixes.fused", registry.ManifestError, "stands for modules"),
        ("zoo.a**.f: fixes.fused", registry.ManifestError, "is not a pattern"),
        ("zoo.*.f: {value: 1, create: true}", registry.ManifestError, "cannot `create`"),
        ("zoo.*.f: {module: fixes}", registry.ManifestError, "not the name of a module"),
        (f"zoo.*.f: {{value: 1, {LIKE}}}", registry.ManifestError, "`like` goes with"),
        ("zo.*.f: fixes.fused", registry.TargetError, "no package 'zo'"),
        (
            PATTERN.replace("LlamaNorm", "LamaNorm"),
            registry.TargetError,
            "mean 'LlamaNorm.forward'",
        ),
        (
            "zoo.qwen.scale: {wrap: fixes.plus, like: math.sin}",
            registry.TargetError,
            "no Python source",
        ),
    ],
)
def test_bad_input_patches_nothing(zoo, line, error, message):
    from zoo import gemma

    zoo.targets("zoo.gemma.GemmaNorm.forward: fixes.other", line)
    with pytest.raises(error, match=message):
        registry.apply()
    assert gemma.GemmaNorm().forward(1) == 3


def test_reference_that_differs_from_the_lock(zoo):
    zoo.targets(PATTERN)
    entry = {"kind": "unknown", "reference": "0" * 20}
    zoo.write("patches.lock", json.dumps({"version": 1, "targets": {"zoo.*.*Norm.forward": entry}}))
    with pytest.raises(registry.TargetError, match="changed since it was locked"):
        registry.apply(strict=True)
    with pytest.warns(registry.PatchWarning, match="changed since it was locked"):
        registry.apply()


def test_patch_binds_only_on_a_reference_that_it_was_tested_against(zoo):
    from zoo import qwen

    zoo.targets(PATTERN.replace("}", f", tested_references: [other, {DIGEST}]}}"))
    with registry.apply():
        assert qwen.QwenNorm().forward(1) == "fused"
    zoo.targets(PATTERN.replace("}", ", tested_references: [other]}"))
    with pytest.warns(registry.PatchWarning, match=rf"\({DIGEST}\) is not one that the patch was"):
        assert registry.apply().report["fix"].state == "skipped"
    assert qwen.QwenNorm().forward(1) == 2


def test_workers_and_the_audit_get_the_matches(zoo):
    zoo.targets(PATTERN, "zoo.*.*Norm.foward: fixes.fused")
    code = "from zoo.qwen import QwenNorm; QwenNorm().forward(1)"
    result = zoo.cli("run", "--audit", "--json", "--", sys.executable, "-c", code)
    assert {row["target"]: row["calls"] for row in json.loads(result.stdout)["targets"]} == {
        "zoo.qwen.QwenNorm.forward": 1,
        "zoo.*.*Norm.foward": 0,
    }
    assert "foward: it matched nothing" in result.stderr


def test_each_of_two_references_on_one_pattern_is_held_against_the_lock(zoo):
    gemma = PATTERN.replace("llama.Llama", "gemma.Gemma")
    zoo.manifest(f"patches:\n  a: {{targets: {{{PATTERN}}}}}\n  b: {{targets: {{{gemma}}}}}")
    assert zoo.cli("lock", env={"PYTHONPATH": str(zoo.root)}).returncode == 0
    registry.apply(strict=True).revert()
    zoo.write("zoo/llama.py", LLAMA.replace("2", "22"))
    with pytest.raises(registry.TargetError, match="changed since it was locked"):
        registry.apply(strict=True)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("like", "result", "state"), [("", "fused", "applied"), (LIKE, "own", "skipped")]
)
def test_match_whose_class_another_patch_replaces(zoo, order, like, result, state):
    zoo.modules(classes="class Norm:\n    def forward(self, x): return 'own'")
    zoo.targets(f"zoo.q*.*Norm.forward: {{replace: fixes.fused, {like}}}")
    zoo.manifest("patches: {cls: {targets: {zoo.qwen.QwenNorm: classes.Norm}}}", "cls.yaml")
    from zoo import qwen

    applied = {
        name: registry.apply(manifest=name) for name in ("patches.yaml", "cls.yaml")[::order]
    }
    assert (qwen.QwenNorm().forward(1), list(targets().values())) == (result, [state])
    applied["cls.yaml"].revert()
    assert (qwen.QwenNorm().forward(1), list(targets().values())) == ("fused", ["applied"])


@pytest.mark.parametrize("base", ["", "(qwen.QwenNorm)"])
def test_matches_that_a_framework_has_made_one_object_are_wrapped_once(zoo, base):
    zoo.modules(
        zoo__other="def scale(x): return x",
        framework=f"""
            from zoo import llama, other, qwen
            class Norm{base}:
                def forward(self, x): return 5
            def scale(x): return 7
            llama.LlamaNorm = qwen.QwenNorm = Norm
            other.scale = qwen.scale = scale
        """,
    )
    zoo.targets("zoo.*.*Norm.forward: {wrap: fixes.plus}", "zoo.*.scale: {wrap: fixes.plus}")
    from framework import llama, other, qwen

    def results():
        return [
            llama.LlamaNorm().forward(1),
            qwen.QwenNorm().forward(1),
            other.scale(1),
            qwen.scale(1),
        ]

    with registry.apply():
        assert results() == [105, 105, 107, 107]
        assert list(targets().values()) == ["applied"] * 4
    assert results() == [5, 5, 7, 7]


def test_class_that_is_imported_in_the_place_of_a_fallback_is_no_match(zoo):
    zoo.modules(
        apex="class Norm:\n    def forward(self, x): return 5",
        zoo__t5="""
            try:
                from apex import Norm
            except ImportError:
                class Norm:
                    def forward(self, x): return x
        """,
    )
    zoo.targets("zoo.t5.*Norm.forward: {replace: fixes.fused, optional: true}")
    registry.apply()
    assert importlib.import_module("zoo.t5").Norm().forward(1) == 5


@pytest.mark.parametrize("lazy", [False, True])
def test_loader_that_was_made_before_the_apply(zoo, monkeypatch, lazy):
    zoo.targets(PATTERN)
    spec = importlib.util.find_spec("zoo.qwen")
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, spec.name, module)
    (importlib.util.LazyLoader(spec.loader) if lazy else spec.loader).exec_module(module)
    registry.apply()
    if not lazy:
        spec.loader.exec_module(module)
    assert module.QwenNorm().forward(1) == "fused"


def test_eager_pattern_finds_a_namespace_package(zoo):
    zoo.write("zoo/more/mini.py", LLAMA)
    zoo.targets("zoo.**.mini.*Norm.forward: fixes.fused")
    registry.apply(lazy=False)
    assert targets() == {"zoo.more.mini.LlamaNorm.forward": "applied"}


@pytest.mark.parametrize(("package", "warns"), [("mroe", True), ("more", False)])
def test_typo_before_the_first_wildcard_is_named_at_exit(zoo, package, warns):
    zoo.write("zoo/more/__init__.py")
    zoo.targets(f"zoo.{package}.*.*Norm.forward: fixes.fused")
    errors = zoo.run(sys.executable, "-c", "import registry, zoo; registry.apply()").stderr
    assert ("it matched nothing" in errors) == warns


def test_global_of_unknown_origin_is_not_given_another_matchs_original(zoo):
    zoo.modules(zoo="", zoo__other="def scale(x): return 'other'")
    zoo.modules(user="import zoo.qwen, zoo.other\ntaken = getattr(zoo.other, 'scale')")
    zoo.targets("zoo.*.scale: fixes.fused")
    with registry.apply():
        import user
    assert user.taken is sys.modules["fixes"].fused
