"""Packages that apply their own patches, and the user who has the last word."""

import importlib
import json
import os
import sys

import pytest

import registry

PYTHON = sys.executable
ALPHA = 'include: ["alpha:npu/patches.yaml"]\n'
OFF = "patches: {alpha/fast: {enabled: false}}"


@pytest.mark.parametrize(
    ("manifest", "flags", "variables"),
    [
        ("", None, {"PATCH_REGISTRY_DISABLE": "alpha/fast"}),
        ("", ["--disable", "alpha/fast"], {}),
        (ALPHA, ["--disable", "fast", "-m", "mine.yaml"], {}),
        (OFF, ["-m", "mine.yaml"], {}),
        (ALPHA + OFF, ["-m", "mine.yaml"], {}),
        (OFF, None, {"PATCH_REGISTRY_MANIFEST": "mine.yaml"}),
    ],
)
def test_what_the_user_switches_off_stays_off(frameworks, manifest, flags, variables):
    frameworks.manifest(manifest, "mine.yaml")
    launcher = [] if flags is None else [PYTHON, "-m", "registry", "run", *flags, "--"]
    result = frameworks.run(*launcher, PYTHON, "job.py", env=variables)
    is_short = "fast" in (flags or ())  # the short id is beta's too
    assert result.stdout == ("f g\n" if is_short else "f beta(g)\n"), result.stderr


@pytest.mark.parametrize("first", ["user", "package"])
def test_users_manifest_rules_while_it_is_in_effect(frameworks, first):
    frameworks.manifest(OFF)
    import up

    if first == "package":
        importlib.import_module("alpha")
    with registry.apply():
        alpha = importlib.import_module("alpha")
        assert (up.f(), alpha.own.status()["alpha/fast"].state) == ("f", "disabled")
    assert up.f() == "alpha(f)"


@pytest.mark.parametrize("first", ["user", "package"])
@pytest.mark.parametrize("last_to_revert", ["user", "package"])
@pytest.mark.parametrize("given_by", ["argument", "manifest"])
def test_one_layer_with_the_users_options(frameworks, first, last_to_revert, given_by):
    frameworks.manifest(ALPHA + "options: {tag: mine}" * (given_by == "manifest"))
    import up

    if first == "package":
        importlib.import_module("alpha")
    registry.apply(options={"tag": "mine"} if given_by == "argument" else None)
    own = importlib.import_module("alpha").own
    assert up.f() == "mine(f)"
    (own if last_to_revert == "user" else registry).revert()
    assert up.f() == ("mine(f)" if last_to_revert == "user" else "alpha(f)")
    own.revert()
    registry.revert()
    assert up.f() == "f"


def test_options_given_to_run_outlast_a_package_that_uses_the_default_registry(frameworks):
    code = "import registry, up; registry.apply(manifest='alpha:npu/patches.yaml'); print(up.f())"
    flags = ("-m", "alpha:npu/patches.yaml", "-o", "tag=mine")
    assert frameworks.cli("run", *flags, "--", PYTHON, "-c", code).stdout == "mine(f)\n"


@pytest.mark.parametrize(("exported", "expected"), [(None, "alpha"), ("7200", "7200")])
def test_variable_default_yields(frameworks, monkeypatch, exported, expected):
    if exported:
        monkeypatch.setenv("SOME_TIMEOUT", exported)
    alpha, beta = map(importlib.import_module, ("alpha", "beta"))
    assert os.environ["SOME_TIMEOUT"] == expected
    frameworks.manifest("patches: {mine: {env: {SOME_TIMEOUT: '1'}}}")
    with registry.apply():
        assert os.environ["SOME_TIMEOUT"] == "1"
    alpha.own.revert()
    beta.own.revert()
    assert os.environ.get("SOME_TIMEOUT") == exported


def test_conflict_names_both_and_the_way_out_and_leaves_the_first(frameworks):
    for name in ("alpha", "beta"):
        text = f"name: {name}\npatches: {{fast: {{targets: {{up.f: {name}.fix.new}}}}}}"
        frameworks.manifest(text, f"{name}/npu/patches.yaml")
    import alpha  # noqa: F401
    import up

    with pytest.raises(registry.ConflictError, match=r"DISABLE=alpha/fast or \w+=beta/fast"):
        import beta  # noqa: F401
    assert up.f() == "alpha"


def test_late_failure_of_one_package_leaves_the_other(frameworks, states):
    frameworks.modules(late="")
    frameworks.manifest(
        "name: beta\npatches: {x: {targets: {late.f: {value: 1}}}}", "beta/npu/patches.yaml"
    )
    import alpha  # noqa: F401
    import beta  # noqa: F401
    import up

    with pytest.raises(registry.TargetError):
        import late  # noqa: F401
    assert up.f() == "alpha(f)"
    assert states() == {"beta/x": "failed", "alpha/fast": "applied", "alpha/timeout": "applied"}


def test_status_of_the_whole_process(frameworks):
    import alpha

    other = registry.Registry()
    other.register_patch("up.g", len)
    other.apply()
    assert list(other.status()) == ["up.g"]
    assert list(registry.status()) == list(alpha.own.status()) == ["alpha/fast", "alpha/timeout"]
    assert list(other.status(process=True)) == ["alpha/fast", "alpha/timeout", "up.g"]


@pytest.mark.parametrize("code", ["import up; print(up.f(), up.g())", "import job"])
def test_worker_gets_each_registrys_patches_once(frameworks, code):
    frameworks.manifest(
        "patches: {x: {targets: {up.g: {wrap: beta.fix.tagged}}}}", "beta/plain.yaml"
    )
    frameworks.write(
        "beta/__init__.py",
        "import registry as r\n"
        "r.Registry().apply(manifest='beta:plain.yaml', options={'tag': 'b'})",
    )
    import alpha
    import beta  # noqa: F401

    assert frameworks.python(code, env=alpha.own.worker_env()) == "alpha(f) b(g)"


def test_audit_covers_packages_and_lists_ids_that_nobody_had(frameworks):
    flags = ("--audit", "--json", "--disable", "beta/fast", "--disable", "gamma/fast")
    audit = json.loads(frameworks.cli("run", *flags, "--", PYTHON, "job.py").stdout)
    rows = {row["patch"]: (row["state"], row["calls"]) for row in audit["targets"]}
    assert (rows["alpha/fast"], rows["beta/fast"]) == (("called", 1), ("never bound", 0))
    assert audit["never_met"] == ["gamma/fast"]


def test_bisect_learns_the_patches_from_a_first_run(frameworks):
    code = "import job, up; assert up.g() == 'g'"
    result = frameworks.cli("bisect", "--json", "--", PYTHON, "-c", code)
    assert json.loads(result.stdout)["culprits"] == ["beta/fast"]


def test_manifest_of_the_variable_rules_in_a_worker_that_lacks_the_variable(
    frameworks, monkeypatch
):
    frameworks.manifest(OFF, "mine.yaml")
    with monkeypatch.context() as patch:
        patch.setenv("PATCH_REGISTRY_MANIFEST", "mine.yaml")
        importlib.import_module("alpha")
    assert frameworks.python("import job", env=registry.worker_env()) == "f beta(g)"


def test_off_holds_against_another_manifest_that_includes_the_package(frameworks):
    frameworks.manifest(OFF, "off.yaml")
    frameworks.manifest(ALPHA)
    code = "import registry; registry.apply(manifest='off.yaml'); import job"
    assert frameworks.cli("run", "--", PYTHON, "-c", code).stdout == "f beta(g)\n"
    registry.apply(manifest="off.yaml")
    assert registry.apply().report["alpha/fast"].state == "disabled"


def test_applying_again_without_disable_switches_on(frameworks):
    frameworks.manifest(ALPHA)
    registry.apply(disable="fast")
    assert registry.apply().report["alpha/fast"].state == "pending"


def test_misspelt_override_is_a_warning_once_the_package_applies(frameworks):
    frameworks.manifest(OFF.replace("fast", "fsat"))
    registry.apply()
    with pytest.warns(registry.PatchWarning, match="to override. Did you mean 'alpha/fast'"):
        importlib.import_module("alpha")


def test_default_in_effect_stays_when_an_older_registry_brings_another(frameworks):
    importlib.import_module("alpha")
    registry.apply(manifest="beta:npu/patches.yaml")
    assert os.environ["SOME_TIMEOUT"] == "alpha"


def test_two_manifests_cannot_have_one_name(frameworks):
    importlib.import_module("alpha")
    frameworks.manifest("name: alpha\npatches: {fast: {targets: {up.g: alpha.fix.new}}}")
    with pytest.raises(registry.ConflictError, match="cannot have one `name`"):
        registry.apply()


@pytest.mark.parametrize("first", ["user", "package"])
def test_apply_switches_off_a_package_by_its_long_id(frameworks, first):
    import up

    if first == "package":
        importlib.import_module("alpha")
    with registry.apply(disable="alpha/fast"):
        importlib.import_module("alpha")
        assert up.f() == "f"
    assert up.f() == "alpha(f)"


@pytest.mark.parametrize("declared", ["enabled: false", "enabled: true"])
def test_run_enables_a_patch_that_a_packages_profile_lacks(frameworks, declared):
    frameworks.manifest(
        f"""
        name: beta
        profiles: {{default: {{}}, other: {{patches: [extra]}}}}
        patches: {{extra: {{{declared}, targets: {{up.g: beta.fix.new}}}}}}
        """,
        "beta/npu/patches.yaml",
    )
    result = frameworks.cli("run", "--enable", "beta/extra", "--", PYTHON, "job.py")
    assert result.stdout == "alpha(f) beta\n", result.stderr


@pytest.mark.parametrize("first", ["user", "package"])
@pytest.mark.parametrize("theirs", ["force: false", "force: true"])
def test_users_forced_replacement_wins_over_a_packages(frameworks, first, theirs):
    target = f"up.f: {{replace: alpha.fix.new, {theirs}}}"
    frameworks.manifest(
        f"name: alpha\npatches: {{fast: {{targets: {{{target}}}}}}}", "alpha/npu/patches.yaml"
    )
    frameworks.modules(mine="def f(): return 'mine'")
    frameworks.targets("up.f: {replace: mine.f, force: true}")
    import up

    if first == "package":
        importlib.import_module("alpha")
    with registry.apply():
        importlib.import_module("alpha")
        assert (up.f(), registry.status()["alpha/fast"].state) == ("mine", "skipped")
    assert up.f() == "alpha"


@pytest.mark.parametrize("start", ["import os, registry", "import os"])
def test_relative_manifest_in_the_variable_holds_after_a_change_of_folder(frameworks, start):
    frameworks.manifest(OFF, "mine.yaml")
    frameworks.write("outputs/keep")
    root = str(frameworks.root)
    variables = {"PATCH_REGISTRY_MANIFEST": "mine.yaml", "PYTHONPATH": root, "PWD": root}
    if "registry" in start:
        variables["PWD"] = "/"
    code = f"{start}; os.chdir('outputs'); import job"
    assert frameworks.python(code, env=variables) == "f beta(g)"


def test_own_registry_reads_no_manifest_unless_it_names_one(frameworks, monkeypatch):
    frameworks.write("patches.yaml", "- another tool's")
    monkeypatch.setenv("PATCH_REGISTRY_ENABLE", "something")
    own = registry.Registry()
    own.register_patch("up.f", lambda: "new")
    with own.apply(lazy=False):
        assert sys.modules["up"].f() == "new"
    with pytest.raises(registry.ManifestError):
        own.apply("some-profile")
