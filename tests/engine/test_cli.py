import json
from importlib import metadata

import pytest

from registry._manifest.schema import json_schema
from registry._tools.cli.common import parse_options

MANIFEST = """
    profiles: {train: {description: For training., patches: [fix]}}
    patches:
      fix:
        reason: Too slow [sic].
        when: {options: {size: {gt: 1}}}
        targets: {up.mod.f: fixes.new}
"""


def test_init_writes_a_manifest_that_plans_and_never_overwrites(project):
    assert project.cli("init").returncode == 0
    text = (project.root / "patches.yaml").read_text()
    schema = text.splitlines()[0].removeprefix("# yaml-language-server: $schema=")
    assert json.loads((project.root / schema).read_text()) == json_schema()
    assert "disabled  example" in project.cli("plan").stdout
    project.write("patches.yaml", "mine")
    assert project.cli("init").returncode == 2
    assert (project.root / "patches.yaml").read_text() == "mine"


def test_schema(project):
    assert json.loads(project.cli("schema").stdout) == json_schema()


def test_plan(lib, project):
    project.manifest(MANIFEST)
    target = {"target": "up.mod.f", "state": "pending"}
    patch = {"id": "fix", "state": "pending", "detail": "option size is 2", "targets": [target]}
    result = project.cli("plan", "-p", "train", "-o", "size=2", "--json")
    assert json.loads(result.stdout) == {"patches": [patch]}
    assert "For training." in project.cli("plan").stderr


def test_explain(project):
    project.manifest(MANIFEST)
    text = project.cli("explain", "fix", "-o", "size=1").stdout
    for part in ("Too slow [sic].", "state: skipped", "patches.yaml:4", "- train", "fixes.new"):
        assert part in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["explain", "fxi"], "Did you mean 'fix'"),
        (["plan", "-p", "train"], "needs the option 'size'"),
        (["plan", "-o", "size"], "KEY=VALUE"),
        (["plan", "-m", "."], "cannot read it"),
        (["run", "-p", "train", "--", "no-such-command"], "no such command"),
        (["bisect", "-p", "train", "--", "true"], "needs the option 'size'"),
        (["run", "--", "true"], "no patches are selected"),
        (["migrate", "absent"], "no such file"),
    ],
)
def test_mistakes_exit_2_without_a_traceback(project, arguments, message):
    project.manifest(MANIFEST)
    result = project.cli(*arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
    assert "Traceback" not in result.stderr


def test_option_values():
    pairs = ["n=2", "x=1e-5", "b=false", "l=[a, 1]", "t=a: b #c", "e=", "u=a=b"]
    expected = {"n": 2, "x": 1e-5, "b": False, "l": ["a", 1], "t": "a: b #c", "e": "", "u": "a=b"}
    assert parse_options(pairs) == expected


@pytest.mark.parametrize("test", ["'8.10'", "['8.10', '9.0']", "{not_in: ['8.1']}"])
@pytest.mark.parametrize(("typed", "is_met"), [("8.10", True), ("8.1", False)])
def test_an_option_that_a_condition_has_as_text_stays_as_typed(project, test, typed, is_met):
    project.manifest(f"patches: {{fix: {{env: {{A: b}}, when: {{options: {{kit: {test}}}}}}}}}")
    report = json.loads(project.cli("plan", "-o", f"kit={typed}", "--json").stdout)
    assert (report["patches"][0]["state"] != "skipped") is is_met


def test_an_option_whose_default_is_a_number_in_quotes_stays_as_typed(project):
    project.manifest("""
        options: {kit: "8.0", share: auto, rate: 0.5}
        profiles: {new: {options: {driver: "25.2"}}}
    """)
    pairs = ["kit=8.10", "driver=25.10", "share=0.50", "rate=0.10"]
    options = parse_options(pairs, str(project.root / "patches.yaml"))
    assert options == {"kit": "8.10", "driver": "25.10", "share": 0.5, "rate": 0.1}


def test_misspelt_option_is_not_silent(project):
    project.manifest("options: {digits: 2}\npatches: {fix: {env: {A: b}}}")
    assert "Did you mean 'digits'?" in project.cli("plan", "-o", "digts=3").stderr


def test_version(project):
    assert project.cli("--version").stdout.strip() == metadata.version("patch-registry")


@pytest.mark.parametrize(
    ("patches", "status"),
    [
        ("a: {targets: {up.mod.f: fixes.new}}", 0),
        ("a: {when: {python: '<3'}, targets: {up.mod.f: fixes.new}}", 0),
        ("a: {required: true, when: {python: '<3'}, targets: {up.mod.f: fixes.new}}", 1),
        ("a: {targets: {no_such_package.f: fixes.new}}", 1),
        ("a: {targets: {up.mod.f: fixes.new}}, b: {targets: {up.mod.f: fixes.other}}", 1),
    ],
)
def test_plan_check_fails_where_apply_would(lib, patches, status):
    lib.manifest(f"patches: {{{patches}}}")
    assert lib.cli("plan", "--check").returncode == status


@pytest.mark.parametrize("text", ["[INST] hi [/INST]", "[a-z]+[0-9]", "[%(levelname)s]"])
def test_option_that_only_looks_like_a_list_is_text(text):
    assert parse_options([f"x={text}"]) == {"x": text}


def test_text_that_the_terminal_cannot_show(lib):
    lib.manifest("patches: {a: {hint: 请安装, when: {python: '<3'}, env: {A: '1'}}}")
    result = lib.cli("plan", env={"PYTHONIOENCODING": "ascii"})
    assert (result.returncode, "\\u8bf7" in result.stdout) == (0, True)
