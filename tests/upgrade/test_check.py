"""`check`, as a user runs it."""

import json
import subprocess
import sys

import pytest

OLD = {
    "up/__init__.py": "from .mod import same",
    "up/mod.py": """
        LIMIT = 8
        def same(a): return a
        def edited(a): return a + 1
        def resigned(a): return a
        def moved(a): return a
        def renamed_helper(a): return a
        def compiled(a): return a
        class Model:
            def step(self): return 1
    """,
}
NEW = {
    "up/__init__.py": "from .mod import same",
    "up/mod.py": '''
        from ._native import compiled
        LIMIT = 16
        def same(a):
            """Documented now."""
            return a  # and commented
        def edited(a): return a + 2
        def resigned(a, b=1): return a
        def renamed_helpers(a): return a
        class Model:
            @staticmethod
            def step(self): return 1
    ''',
    "up/elsewhere.py": "def moved(a): return a",
    "up/_native.cpython-38-darwin.so": "",
}
STATES = {
    "up.same": "ok",
    "up.mod.edited": "changed",
    "up.mod.LIMIT": "changed",
    "up.mod.resigned": "signature",
    "up.mod.Model.step": "signature",
    "up.mod.moved": "missing",
    "up.mod.renamed_helper": "missing",
    "up.mod.compiled": "unknown",
}


@pytest.fixture
def upgraded(project):
    project.manifest(list(STATES))
    project.install(OLD)
    project.lock()
    assert project.check().status == 0
    project.install(NEW, "2.0")
    return project


def test_every_state_after_an_upgrade(upgraded):
    result = upgraded.check()
    assert (result.status, result.states) == (1, STATES)
    assert {"patch", "target", "state", "detail"} <= set(result.rows["up.same"])
    assert "up.elsewhere.moved" in result.rows["up.mod.moved"]["detail"]
    assert "'renamed_helpers'" in result.rows["up.mod.renamed_helper"]["detail"]
    assert "was (a), is (a, b=...)" in result.rows["up.mod.resigned"]["detail"]
    assert "compiled extension" in result.rows["up.mod.compiled"]["detail"]
    assert result.rows["up.mod.compiled"]["fails"]
    assert "-def edited(a): return a + 1\n+def" in result.rows["up.mod.edited"]["diff"]


def test_text_lists_what_is_not_ok(upgraded):
    out = upgraded.run("check").out
    assert "+def edited(a): return a + 2" in out
    assert "FAILED (1 ok, 1 unknown, 2 changed, 2 signature, 2 missing)" in out
    assert "up.same" not in out
    assert "up.same" in upgraded.run("check", "--all").out


def test_diff_comes_from_the_locked_release_on_another_machine(upgraded, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another"))
    result = upgraded.check()
    assert (result.states, result.rows["up.mod.edited"]["diff"]) == (STATES, None)
    assert "No diffs against up-dist 1.0" in result.err
    assert upgraded.check("--no-diff").err == ""
    upgraded.wheel(OLD)
    assert "-def edited(a): return a + 1" in upgraded.check().rows["up.mod.edited"]["diff"]


@pytest.mark.parametrize("kept", [0, 0.5])
def test_cache_that_a_crash_cut_short_gives_no_false_diff(upgraded, tmp_path, kept):
    for file in (tmp_path / "cache/patch-registry/definitions").iterdir():
        file.write_bytes(file.read_bytes()[: int(file.stat().st_size * kept)])
    result = upgraded.check()
    assert result.states == STATES
    assert not any(row["diff"] for row in result.rows.values())


@pytest.mark.parametrize(
    ("old", "new", "state"),
    [
        ("def f(a: int, *b: int) -> int: ...", "def f(a: 'A', *b) -> str | None: ...", "ok"),
        ("def f(a):\n b = a", "def f(a):\n c: int\n b: int = a", "ok"),
        ("class f:\n x = 1\n def g(s): ...", "class f:\n x: int = 1\n def g(s: S): ...", "ok"),
        ("@dataclass\nclass f:\n x: List", "@dataclass\nclass f:\n x: list", "ok"),
        ("@dataclass\nclass f:\n x: int", "@dataclass\nclass f:\n x: ClassVar", "signature"),
        ("class f(Model):\n x = 1", "class f(Model):\n x: int = 1", "changed"),
        ("def f(a):\n b: int = 1", "def f(a):\n b: int = 2", "changed"),
    ],
)
def test_annotations_count_only_where_they_declare_a_field(project, old, new, state):
    project.manifest(["up.f"])
    project.install(f"from dataclasses import dataclass\n{old}")
    project.lock()
    project.install(f"from dataclasses import dataclass\n{new}", "2.0")
    result = project.check("--no-diff")
    assert (result.states, result.status) == ({"up.f": state}, state != "ok")


def test_imports_neither_side(project):
    trap = "open('imported', 'w')\ndef f(a): ..."
    project.manifest({"up.f": "fixes.f"}, trap)
    (project.root / "up.py").write_text(trap)
    for command in ("lock", "check"):
        subprocess.run([sys.executable, "-m", "registry", command], check=True)
    assert not (project.root / "imported").exists()


def test_fail_on(project):
    project.manifest(["up.f"])
    project.install("def f(): return 1")
    project.lock()
    project.install("def f(): return 2")
    levels = ("changed", "signature", "missing")
    assert [project.check("--fail-on", level).status for level in levels] == [1, 0, 0]


def test_without_a_lock_only_existence_is_checked(project):
    project.manifest(["up.f"])
    project.install("def f(): ...\ndef g(): ...")
    assert project.check().states == {"up.f": "ok"}
    assert "no lock" in project.run("check").out
    project.lock()
    project.manifest(["up.f", "up.g"])
    result = project.check()
    assert (result.status, result.states["up.g"]) == (1, "unknown")


UPSTREAM = """
    def f(a, b=1): ...
    def loss(**loss_kwargs): ...
    class Model:
        def __init__(self, size): ...
        def step(self, x): ...
"""


@pytest.mark.parametrize(
    ("target", "action", "fixes", "state", "detail"),
    [
        ("up.f", "replace", "def fix(a, b=2, c=3): ...", "ok", ""),
        ("up.f", "replace", "def fix(a): ...", "signature", "unexpected keyword argument 'b'"),
        ("up.f", "replace", "def fix(a, b): ...", "signature", "required argument: 'b'"),
        ("up.f", "replace", "def fixx(a, b=1): ...", "missing", "Did you mean 'fixx'"),
        ("up.f", "replace", "fix = 3", "signature", "cannot be called"),
        ("up.f", "replace", "@inject\ndef fix(a, b, c): ...", "unknown", "inject"),
        ("up.f", "replace", "from math import sin as fix", "unknown", "compiled"),
        ("up.Model.step", "replace", "def fix(model, x): ...", "ok", ""),
        ("up.Model", "replace", "import up\nclass fix(up.Model): ...", "ok", ""),
        ("up.Model", "replace", "class fix:\n def __init__(self): ...", "signature", "size"),
        ("up.f", "wrap", "def fix(f, *, level=1):\n def g(*a, **k): ...\n return g", "ok", ""),
        ("up.f", "wrap", "def fix(f, level): ...", "signature", "keyword-only"),
        ("up.f", "wrap", "def fix(f):\n def g(a): ...\n return g", "signature", "returns"),
        ("up.f", "wrap", "def fix(f):\n return wraps(f)(lambda: 0)", "signature", "returns"),
        ("up.f", "wrap", "def fix(f):\n return f", "ok", ""),
        ("up.f", "wrap", "def fix(f):\n def g(a, b=1): return 1", "signature", "returns nothing"),
        ("up.f", "wrap", "def fix(f):\n if f:\n  return\n return None", "signature", "nothing"),
        ("up.f", "wrap", "fix = lambda f: None", "signature", "returns nothing"),
        ("up.f", "wrap", "@decorator\ndef fix(f): ...", "unknown", "may make up"),
        ("up.f", "wrap", "def fix(f):\n if f:\n  return f", "unknown", "may return nothing"),
        ("up.f", "wrap", "def fix(f):\n if f:\n  return f\n else:\n  raise E", "ok", ""),
        ("up.f", "wrap", "def fix(f):\n try:\n  return f\n finally:\n  log()", "ok", ""),
        ("up.f", "wrap", "def fix(f):\n with lock:\n  return f", "ok", ""),
        ("up.f", "wrap", "def fix(f, *, level):\n return f", "signature", "option 'level'"),
        ("up.loss", "replace", "def fix(**kwargs): ...", "ok", "upstream's **loss_kwargs"),
        ("up", "module", "def fix(): ...", "missing", "not a module"),
    ],
)
def test_replacements(project, target, action, fixes, state, detail):
    project.install(UPSTREAM)
    project.manifest({target: {action: "fixes.fix"}}, fixes)
    result = project.check()
    assert result.states[target] == state
    assert detail in result.rows[target]["detail"]
    assert result.rows[target]["upstream"] == "ok"
    assert result.status == (state != "ok" and detail not in ("compiled", "may return nothing"))


@pytest.mark.parametrize(
    ("declared", "status"),
    [
        ({}, 1),
        ({"options": {"level": None}}, 0),
        ({"profiles": {"train": {"patches": ["fix"], "options": {"level": 1}}}}, 0),
    ],
)
def test_options_of_wrappers_and_conditions_must_be_declared(project, declared, status):
    project.install(UPSTREAM)
    fixes = "def fix(f, *, level): return f\ndef needed(*, level): return True"
    project.manifest({"up.f": {"wrap": "fixes.fix"}}, fixes, when={"call": "fixes.needed"})
    file = project.root / "patches.yaml"
    file.write_text(json.dumps(json.loads(file.read_text()) | declared))
    result = project.check()
    failing = [one for one in (result.rows["up.f"], *result.data["findings"]) if one["fails"]]
    assert (result.status, len(failing)) == (status, 2 * status)


def test_replacement_beside_the_manifest_wins_from_any_folder(project, monkeypatch, tmp_path):
    project.install({"up/__init__.py": "def f(a): ...", "fixes.py": "def fix(): ..."})
    project.manifest({"up.f": "fixes.fix"}, "def fix(a): ...")
    monkeypatch.chdir(tmp_path)
    assert project.check("-m", str(project.root / "patches.yaml")).states == {"up.f": "ok"}


def test_replacement_in_an_absent_package(project):
    project.install("def f(): ...")
    project.manifest({"up.f": "vendor.f"})
    assert project.check().states == {"up.f": "missing"}
    project.manifest({"up.f": "vendor.f"}, when={"packages": {"vendor": "*"}})
    result = project.check()
    assert (result.status, result.states) == (0, {"up.f": "unknown"})


def test_conditions_about_the_machine_do_not_hide_a_target(project):
    project.install("")
    when = {"device": "npu", "env": {"X": "1"}, "options": {"n": 2}, "call": "fixes.anything"}
    project.manifest(["up.f"], when=when, enabled=False)
    result = project.check()
    assert (result.status, result.states) == (1, {"up.f": "missing"})


def test_absent_package_is_unknown_and_fails_only_if_it_may_be_a_typo(project):
    project.manifest(["vendor.f"], when={"packages": {"vendor": "*"}})
    result = project.check()
    assert (result.status, result.states) == (0, {"vendor.f": "unknown"})
    assert "vendor is not installed" in result.rows["vendor.f"]["detail"]
    assert project.check("--fail-on", "unknown").status == 1
    project.manifest(["vendor.f"])
    assert project.check().status == 1


def test_created_and_optional_targets_may_be_absent_until_that_changes(project):
    targets = {
        "extension.op": {"replace": "fixes.anything", "create": True},
        "up.new": {"replace": "fixes.anything", "create": True},
        "up.maybe": {"replace": "fixes.anything", "optional": True},
    }
    project.manifest(targets)
    project.install("")
    project.lock()
    result = project.check()
    assert (result.status, list(result.states.values())) == (0, ["ok", "ok", "missing"])
    project.install("def new(): ...\ndef maybe(): ...")
    assert list(project.check().states.values()) == ["ok", "changed", "changed"]
    project.lock()
    project.install("def new(): ...")
    assert project.check().rows["up.maybe"]["fails"]


def test_method_gone_from_a_class_whose_base_is_not_installed(project):
    project.manifest(["up.Model.step"])
    project.install("import nowhere\nclass Model(nowhere.Module):\n def step(self): ...")
    project.lock()
    project.install("import nowhere\nclass Model(nowhere.Module): ...")
    assert project.check().states == {"up.Model.step": "missing"}


def test_optional_import_that_only_one_machine_has_is_no_change(project):
    project.manifest(["up.f"])
    project.install("try:\n from fast import f\nexcept ImportError:\n def f(a): ...")
    project.lock()
    assert project.check().states == {"up.f": "ok"}
    project.install({"fast.py": "def f(a, b=0): ..."}, name="fast")
    result = project.check()
    assert (result.status, result.states) == (0, {"up.f": "unknown"})


def test_target_outside_its_range_may_be_missing(project):
    target = {"replace": "fixes.anything", "when": {"packages": {"up-dist": ">=2"}}}
    project.manifest({"up.later": target})
    project.install("")
    result = project.check()
    assert (result.status, result.data["findings"]) == (0, [])
    assert result.rows["up.later"]["in_range"] is False
    project.install("", "2.0")
    assert project.check().status == 1


@pytest.mark.parametrize("declared", [">=1,<2", "1.0", "==1.*", "~=1.0", "<=1.5"])
def test_outgrown_range_fails_until_it_is_locked_there(project, declared):
    project.manifest(["up.f"], when={"packages": {"up-dist": declared}})
    project.install("def f(): ...")
    project.lock()
    project.install("def f(): ...", "2.0rc1")
    for status in (1, 0):
        result = project.check()
        assert result.status == status
        assert [finding["kind"] for finding in result.data["findings"]] == ["outgrown"]
        project.lock()


@pytest.mark.parametrize(("tested", "kinds"), [("2.0", []), ("1.5", ["outgrown"])])
def test_deliberate_bounds_are_not_outgrown(project, tested, kinds):
    project.install("def f(): ...", "2.0.1")
    when = {"packages": {"up-dist": "<2"}}
    patches = {
        "own": {"reason": "A test.", "targets": {"up.f": {"value": 1, "when": when}}},
        "whole": {"reason": "A test.", "when": when, "targets": {"up.f": {"value": 1}}},
    }
    manifest = {"version": 1, "tested_up_to": {"up_dist": tested}, "patches": patches}
    project.write({"patches.yaml": json.dumps(manifest)})
    assert [finding["kind"] for finding in project.check().data["findings"]] == kinds


def test_advice_and_profiles(project):
    project.install("def f(): ...")
    patches = {
        "listed": {"targets": {"up.f": {"value": 1}}},
        "stray": {"reason": "A test.", "targets": {"up.g": {"value": 1, "create": True}}},
    }
    manifest = {"version": 1, "profiles": {"train": {"patches": ["listed"]}}, "patches": patches}
    project.write({"patches.yaml": json.dumps(manifest)})
    result = project.check()
    found = [(finding["patch"], finding["kind"]) for finding in result.data["findings"]]
    assert (result.status, found) == (0, [("listed", "no-reason"), ("stray", "no-profile")])
    assert project.check("--fail-on", "advice").status == 1
    assert list(project.check("-p", "train").states) == ["up.f"]


def test_markdown_keeps_text_as_text(project):
    markdown_it = pytest.importorskip("markdown_it")
    project.manifest(["up.Model.__init__", "up.TABLE[a|<b>]"])
    project.install("TABLE = {'a|<b>': 1}\nclass Model:\n def __init__(self): ...")
    project.lock()
    project.install("TABLE = {'c': 1}\nclass Model:\n def __init__(self, *a, **k): x = '```'")
    result = project.run("check", "--markdown")
    html = markdown_it.MarkdownIt().enable("table").render(result.out)
    assert result.status == 1
    assert "<td>up.Model.__init__</td>" in html
    assert "<td>up.TABLE[a|&lt;b&gt;]</td>" in html
    assert "(self, *a, **k)" in html
    assert "x = '```'\n</code></pre>" in html
    assert "up.TABLE[a|<b>]" in project.run("check").out


def test_included_patches_use_their_own_lock_until_the_user_locks_them(project):
    project.manifest(["up.f", "up.g"])
    project.install("def f(): ...\ndef g(): ...")
    project.lock()
    project.write({"mine/patches.yaml": "version: 1\ninclude: [../patches.yaml]"})
    project.install("def f(): return 1\ndef g(a): ...")
    mine, theirs = ("-m", "mine/patches.yaml"), project.lock_file.read_bytes()
    rows = project.check(*mine).rows.values()
    assert [(row["state"], row["fails"]) for row in rows] == [
        ("changed", False),
        ("signature", True),
    ]
    project.lock(*mine)
    assert (project.check(*mine).status, project.lock_file.read_bytes()) == (0, theirs)


def test_module_dropped_by_an_installed_package_is_missing(project):
    project.manifest(["tool.f"])
    project.install({"tool.py": "def f(): ..."})
    project.lock()
    (project.site / "tool.py").unlink()
    assert project.check().states == {"tool.f": "missing"}


@pytest.mark.parametrize(
    ("target", "before", "after", "state"),
    [
        ("up.K.m", "", "del K.m", "unknown"),
        ("up.K.m", "@rework\n", "", "changed"),
        ("up.f", "", "globals()['f'] = lambda: 1", "signature"),
        ("up.f", "", "setattr(sys.modules[__name__], 'f', lambda: 1)", "signature"),
        ("up.f", "", "for name in NAMES: globals()[name] = None", "unknown"),
    ],
)
def test_definition_that_is_reworked_afterwards_is_not_ok(project, target, before, after, state):
    source = "class K:\n    def m(self): ...\ndef f(a): ...\n"
    project.install(source)
    project.manifest([target])
    project.lock()
    project.install(before + source + after)
    assert project.check().states == {target: state}


def test_condition_that_calls_a_missing_predicate_fails(project):
    project.install("def f(a): ...")
    project.manifest(["up.f"], when={"call": "fixes.neded"})
    result = project.check()
    assert (result.status, [one["kind"] for one in result.data["findings"]]) == (1, ["bad-call"])
