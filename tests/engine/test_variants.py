"""`variants`: one target has a replacement for each kind of code that it meets."""

import importlib
import re
import textwrap

import pytest

import registry
from registry._source.likeness.text import ModuleText

NORM = """
    def half(x): return x / 2
    class Norm:
        {decorator}
        def forward(self, x): return {body}
"""


def norm(body, decorator=""):
    return textwrap.dedent(NORM.format(body=body, decorator=decorator))


def digest(body):
    return ModuleText(norm(body), "zoo").likeness("Norm.forward").digest


def manifest(project, extra="", **variants):
    variants = variants or {"shifted": "half(x) + 1", "negated": "-x"}
    listed = ", ".join(f"fused.{name}: [{digest(body)}]" for name, body in variants.items())
    project.targets(
        "zoo.*.Norm.forward: {wrap: fixes.plain, like: zoo.plain.Norm.forward, "
        f"variants: {{{listed}}}{extra}}}"
    )


@pytest.fixture(autouse=True)
def zoo(project):
    project.modules(
        zoo="",
        zoo__plain=norm("x"),
        zoo__shifted=norm("half(x) + 1"),
        zoo__negated=norm("-x"),
        zoo__other=norm("x * 3"),
        zoo__cached="import functools\n" + norm("-x", "@functools.cache"),
        fixes="def plain(original): return lambda self, x: 'plain'",
        fused="""
            def shifted(original): return lambda self, x: "shifted"
            def negated(original): return lambda self, x: "negated"
        """,
    )


def run(*names):
    return [importlib.import_module(f"zoo.{name}").Norm().forward(2) for name in names]


def test_each_match_gets_the_replacement_for_its_code(project):
    manifest(project)
    with registry.apply():
        assert run("plain", "shifted", "negated", "other") == ["plain", "shifted", "negated", 6]
        states = {one.target: one for one in registry.status()["fix"].targets}
    assert len(states) == 4
    assert re.search(f"unlike.*{digest('x * 3')}", states["zoo.other.Norm.forward"].detail)
    assert run("plain", "shifted", "negated") == [2, 2, -2]


def test_a_decorator_or_another_helper_keeps_a_variant_out(project):
    manifest(project)
    registry.apply()
    assert run("cached", "shifted") == [-2, "shifted"]
    importlib.import_module("zoo.shifted").half = lambda x: 10
    assert run("shifted") == [11]


def test_a_module_that_runs_again_with_other_code_gets_that_codes_replacement(project):
    manifest(project)
    registry.apply()
    module = importlib.import_module("zoo.negated")
    for body, result in (("half(x) + 1", "shifted"), ("x", "plain"), ("x * 3", 6)):
        project.write("zoo/negated.py", norm(body))
        assert importlib.reload(module).Norm().forward(2) == result


def test_variants_bind_where_the_reference_is_untested(project):
    manifest(project, ", tested_references: [another]")
    with pytest.warns(registry.PatchWarning, match="only its variants are patched"):
        registry.apply()
    assert run("plain", "negated") == [2, "negated"]


def test_check_and_lock_count_the_variants(project):
    manifest(project)
    project.cli("lock")
    assert "zoo.negated.Norm.forward" in (project.root / "patches.lock").read_text()
    assert "Matches: 3 ok, 2 unlike." in project.cli("check").stdout


def test_check_finds_a_variant_that_is_missing(project):
    manifest(project, absent="-x")
    result = project.cli("check")
    assert result.returncode == 1
    assert "fused.absent is missing" in result.stdout


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ("wrap: a.b, variants: {a.c: d}", "`variants` goes with `like`"),
        ("edit: {find: x, with: y}, like: a.b, variants: {a.c: d}", "with `replace` or `wrap`"),
        ("wrap: a.b, like: a.b, variants: {a.c: d, a.e: d}", "the digest d twice"),
    ],
)
def test_mistakes_are_refused(project, keys, problem):
    project.targets(f"zoo.*.Norm.forward: {{{keys}}}")
    with pytest.raises(registry.ManifestError, match=problem):
        registry.apply()


def test_a_patch_waits_for_an_optional_pattern_only_until_another_has_a_match(project):
    project.targets(
        "zoo.*.Norm.forward: {wrap: fixes.plain, optional: true}",
        "zoo.*.Absent.forward: {wrap: fixes.plain, optional: true}",
    )
    assert registry.apply().report["fix"].state == "pending"
    assert run("plain") == ["plain"]
    patch = registry.status()["fix"]
    assert (patch.state, patch.detail) == ("applied", "")
    assert [target.state for target in patch.targets] == ["applied", "pending"]
