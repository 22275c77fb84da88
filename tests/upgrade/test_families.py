"""`check`, `lock` and `explain` for patterns and `like`."""

import json
import subprocess
import sys

import pytest

PATTERN, LIKE = "zoo.*.*Norm.forward", "zoo.llama.LlamaNorm.forward"
QWEN, GEMMA = "zoo.qwen.QwenNorm.forward", "zoo.gemma.GemmaNorm.forward"
ALIKE = {"replace": "fixes.anything", "like": LIKE}


def zoo(**bodies):
    bodies = {"llama": "x * 2", "qwen": "(x*2)  # the same", "gemma": "x * 2 + 1"} | bodies
    return {"zoo/__init__.py": ""} | {
        f"zoo/{name}.py": f"class {name.title()}Norm:\n  def forward(self, x): return {body}\n"
        for name, body in bodies.items()
        if body
    }


def live(project, *modules):
    """What the engine makes of the same manifest and lock, under `strict`."""
    code = f"""if True:
        import json, sys, registry
        sys.path.insert(0, {str(project.site)!r})
        registry.apply(strict=True)
        import {", ".join(modules)}
        print(json.dumps(registry.status().to_dict()["patches"][0]["targets"]))
    """
    return subprocess.run([sys.executable, "-B", "-c", code], capture_output=True, text=True)


def test_json_lists_every_match_and_text_counts_them(project):
    project.install(zoo())
    project.manifest({PATTERN: ALIKE})
    result = project.check("--fail-on", "advice")
    assert (result.status, result.states) == (0, {LIKE: "ok", QWEN: "ok", GEMMA: "unlike"})
    assert "forward differs (line 2)" in result.rows[GEMMA]["detail"]
    for form in ([], ["--markdown"]):
        out = project.run("check", *form).out
        assert "Matches: 2 ok, 1 unlike." in out and "Qwen" not in out and "Gemma" not in out
        assert result.rows[QWEN]["reference"] in out
    assert GEMMA in project.run("check", "--all").out


def test_the_engine_agrees_on_matches_and_on_the_locked_reference(project):
    odd = """
        from collections import OrderedDict
        from .llama import LlamaNorm
        class HeirNorm(LlamaNorm): ...
        class Hidden:
            def forward(self, x): return double(x)
        ANorm = BNorm = Hidden
        DictNorm = OrderedDict
        def double(x): return helper(x)
        double_too = double
        double_dict = OrderedDict
        double_a = double_b = 2
    """
    imports = "from .utils import helper\ndef double(x): return helper(x)\n"
    files = {"zoo/odd.py": odd, "zoo/utils.py": "helper = 1", "zoo/ref.py": imports}
    files |= {"zoo/sub/__init__.py": imports, "zoo/sub/utils.py": "helper = 2"}
    project.install(zoo() | files)
    project.manifest({PATTERN: ALIKE, "zoo.**.double*": {**ALIKE, "like": "zoo.ref.double"}})
    project.lock()
    modules = [f"zoo.{name}" for name in ("llama", "qwen", "gemma", "odd", "ref", "sub")]
    words = {"applied": "ok", "skipped": "unlike"}
    states = {t["target"]: words[t["state"]] for t in json.loads(live(project, *modules).stdout)}
    assert states == project.check().states
    assert (states["zoo.ref.double"], states["zoo.sub.double"]) == ("ok", "unlike")
    project.install(zoo(llama="x * 3"))
    assert "has changed since it was locked" in live(project, "zoo.qwen").stderr


def test_an_upgrade_shows_who_joined_and_who_left(project):
    project.install(zoo(old="x * 2"))
    project.manifest({PATTERN: ALIKE})
    assert project.lock()[PATTERN]["matches"] == [LIKE, "zoo.old.OldNorm.forward", QWEN]
    assert project.check().status == 0
    wheel = project.wheel(zoo(qwen="x", gemma="x * 2"), "2.0")
    result = project.check("--against", wheel)
    row = result.rows[PATTERN]
    assert (result.status, row["state"], row["joined"]) == (1, "changed", [GEMMA])
    assert row["left"] == ["zoo.old.OldNorm.forward", QWEN]
    assert "reference" not in row["detail"] and not result.rows[QWEN]["fails"]
    project.lock("--against", wheel)
    assert project.check("--against", wheel).status == 0


@pytest.mark.parametrize("path", [PATTERN, QWEN])
def test_a_reference_that_changes_with_its_copies_is_seen(project, path):
    project.install(zoo())
    project.manifest({path: ALIKE})
    project.lock()
    project.install(zoo(llama="x * 3", qwen="x * 3"), "2.0")
    row = project.check().rows[path]
    assert (row["state"], row["fails"]) == ("changed", True)
    assert f"The reference {LIKE}" in row["detail"] and "return x * 3" in row["diff"]


def test_like_on_a_plain_path(project):
    project.install(zoo())
    project.manifest({QWEN: ALIKE, GEMMA: ALIKE})
    project.lock()
    result = project.check()
    assert (result.status, result.states) == (0, {QWEN: "ok", GEMMA: "unlike"})
    project.install(zoo(qwen="x", gemma="x"), "2.0")
    result = project.check()
    assert (result.status, result.states) == (1, {QWEN: "changed", GEMMA: "unlike"})


@pytest.mark.parametrize(
    ("path", "more", "state", "status", "words"),
    [
        ("zoo.*.*Nrom.forward", {}, "missing", 1, "No module defines"),
        ("zoo.*.*Nrom.forward", {"optional": True}, "missing", 0, "optional"),
        ("zo.*.f", {}, "missing", 1, "zo is not installed"),
        ("zo.*.f", {"optional": True}, "unknown", 0, "zo is not installed"),
        ("zo.*.f", {"when": {"packages": {"zo": "*"}}, "like": "zo.a.f"}, "unknown", 0, "zo is"),
        (PATTERN, {"like": "zoo.llama.LlamaNorm.foward"}, "missing", 1, "Did you mean"),
        (QWEN, {"like": "zo.llama.f"}, "missing", 1, "no package 'zo'"),
        (PATTERN, {"like": "math.sqrt"}, "missing", 1, "no Python source"),
        (PATTERN, {"replace": "fixes.nothing"}, "missing", 1, "fixes.nothing"),
        (PATTERN, {"replace": "fixes.narrow"}, "signature", 1, "cannot take a call"),
    ],
)
def test_what_is_amiss(project, path, more, state, status, words):
    project.install(zoo())
    fixes = "def anything(*args, **kwargs): ...\ndef narrow(self): ..."
    project.manifest({path: ALIKE | more}, fixes)
    for _ in range(2):  # locking accepts none of it
        result = project.check()
        assert (result.states[path], result.status) == (state, status)
        assert words in result.rows[path]["detail"]
        project.lock()


def test_an_untested_reference_is_reported_with_the_digest_to_add(project):
    project.install(zoo())
    target = ALIKE | {"tested_references": ["other"], "compare": True}
    project.manifest({PATTERN: target}, before_import=["zoo"])
    project.lock()
    row = project.check().rows[PATTERN]
    facts = json.loads(project.run("explain", "fix", "--json").out)
    digest = facts["targets"][0].pop("reference")
    assert (facts["targets"], facts["before_import"]) == ([{"target": PATTERN, **target}], ["zoo"])
    assert row["fails"] and not row["fits"] and digest in row["detail"]
    project.manifest({PATTERN: ALIKE | {"tested_references": [digest]}})
    assert project.check().status == 0


def test_without_like_each_match_is_a_target(project):
    project.install(zoo())
    project.manifest([PATTERN])
    assert set(project.lock()) == {PATTERN, LIKE, QWEN, GEMMA}
    new = {f"new{number}": "x" for number in range(9)}
    wheel = project.wheel(zoo(qwen="x", gemma=None, **new), "2.0")
    result = project.check("--against", wheel)
    assert (result.states[LIKE], result.states[QWEN]) == ("ok", "changed")
    assert result.rows[PATTERN]["left"] == [GEMMA] and result.rows[QWEN]["diff"]
    assert project.run("check", "--against", wheel).out.count("[fix]") == 6
    assert GEMMA not in project.lock("--against", wheel)


def test_one_pattern_with_two_references(project):
    project.install(zoo())
    patches = {like: {"targets": {PATTERN: ALIKE | {"like": like}}} for like in (LIKE, GEMMA)}
    project.manifest([])
    project.write({"patches.yaml": json.dumps({"version": 1, "patches": patches})})
    assert project.lock()[f"{PATTERN} like {GEMMA}"]["matches"] == [GEMMA]
    assert project.check().status == 0
    project.install(zoo(gemma="x"))
    assert [row["patch"] for row in project.check().data["targets"] if row["fails"]] == [GEMMA]


def test_a_file_that_cannot_be_parsed_has_not_left(project):
    project.install(zoo())
    project.manifest({PATTERN: ALIKE})
    project.lock()
    project.install({"zoo/qwen.py": "class QwenNorm forward"})
    row = project.check().rows[PATTERN]
    assert (row["state"], row["left"]) == ("unknown", []) and "zoo.qwen" in row["detail"]


def test_unlike_matches_do_not_make_a_range_too_wide(project):
    project.manifest({PATTERN: ALIKE})
    wheels = project.wheel(zoo()), project.wheel(zoo(qwen="x"), "2.0")
    (row,) = project.check(*(f"--against={wheel}" for wheel in wheels)).data["ranges"]
    assert (row["cells"], row["verdict"]) == (["ok", "ok"], "agrees")


def test_damaged_matches_are_refused(project):
    project.manifest({PATTERN: ALIKE})
    entry = {"kind": "pattern", "fingerprint": "0", "matches": "zoo"}
    project.lock_file.write_text(json.dumps({"version": 1, "targets": {PATTERN: entry}}))
    result = project.run("check")
    assert result.status == 2 and "not a list of strings" in result.err
