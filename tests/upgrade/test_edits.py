"""`check` and `explain` for edits."""

import pytest

EDIT = {"edit": {"find": "$X.cuda()", "with": "$X"}}
UPSTREAM = """
    import functools
    @functools.cache
    def f(x):
        return x.cuda()
    def twice(x): return x.cuda(), x.cuda()
    class Base:
        def forward(self, x): return x.cuda()
    class Heir(Base): ...
    alias = f
    short = lambda x: x.cuda()
    LIMIT = 3
    made = functools.partial(f)
    if LIMIT:
        def either(x): return x.cuda()
    else:
        def either(x): return x
"""


@pytest.mark.parametrize(
    ("name", "target", "state", "words"),
    [
        ("alias", EDIT, "ok", ""),
        ("Base.forward", EDIT, "ok", ""),
        ("Heir.forward", EDIT, "missing", "edit up.Base.forward"),
        ("twice", EDIT, "missing", "has 2 matches"),
        ("Base", EDIT, "missing", "It is a class"),
        ("short", EDIT, "missing", "not written as a `def`"),
        ("LIMIT", EDIT, "missing", "not written as a `def`"),
        ("made", EDIT, "unknown", "The edit cannot be checked"),
        ("either", EDIT, "unknown", "only some of its 2 definitions"),
        ("f", {"edit": {"find": "x.npu()", "with": "x"}}, "missing", "5 | "),
        ("f", {"edit": {"find": "x.cuda()", "with": "await x"}}, "missing", "does not compile"),
        ("Base.forward", {"edit": {"find": "x", "with": "super()"}}, "missing", "closure cell"),
        ("f", EDIT | {"using": {"g": "fixes.anything"}}, "ok", ""),
        ("f", EDIT | {"using": {"g": "fixes.anythng"}}, "missing", "`using` g"),
    ],
)
def test_an_edit_is_tried_on_the_source(project, name, target, state, words):
    project.install(UPSTREAM)
    project.manifest({f"up.{name}": target})
    row = project.check().rows[f"up.{name}"]
    assert row["state"] == state and words in row["detail"]
    assert row["fails"] or state != "missing"


@pytest.mark.parametrize(
    ("source", "state", "status"),
    [
        ("def f(x): return x.cuda() + 1", "changed", 0),
        ("def f(x, y): return x.cuda()", "signature", 0),
        ("def f(x): return x.to('cuda')", "missing", 1),
    ],
)
def test_a_change_fails_only_if_the_edit_no_longer_fits(project, source, state, status):
    project.install("def f(x): return x.cuda()")
    project.manifest({"up.f": EDIT})
    project.lock()
    wheel = project.wheel(source, "2.0")
    result = project.check("--against", wheel)
    assert (result.states["up.f"], result.status) == (state, status)
    assert f"+{source}" in result.rows["up.f"]["diff"]
    assert project.check("--against", wheel, "--fail-on", "advice").status == 1


def test_a_patterns_edit_is_tried_on_each_match(project):
    project.install("def f1(x): return x.cuda()\ndef f2(x): return x\ndef f3(x): return x.cuda()")
    project.manifest({"up.f*": EDIT})
    assert project.check().states == {"up.f1": "ok", "up.f2": "missing", "up.f3": "ok"}
    project.manifest({"up.f*": EDIT | {"like": "up.f2"}})
    assert project.check().states == {"up.f1": "unlike", "up.f2": "missing", "up.f3": "unlike"}


def test_explain_shows_the_diff_or_the_problem(project):
    project.install(UPSTREAM)
    fused = {"edit": {"find": "$X.cuda()", "with": "g($X)"}, "using": {"g": "fixes.anything"}}
    project.manifest({"up.f": fused, "up.tw*": EDIT, "absent.f": EDIT})
    out = project.run("explain", "fix").out
    assert "    -    return x.cuda()\n    +    return g(x)\n" in out
    assert "g: fixes.anything" in out and "has 2 matches" in out and "is not installed" in out
