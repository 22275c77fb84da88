"""What a user is told when a patch is not in effect as they would think."""

import sys
import warnings

import pytest

import registry


def test_later_skip_names_what_it_takes_back(lib):
    lib.modules(late="")
    lib.targets("up.mod.f: fixes.new", "late.gone: {replace: fixes.new, optional: true}")
    registry.apply(lazy=True)
    import up.mod  # noqa: F401

    with pytest.warns(registry.PatchWarning, match="taken back, from up.mod.f"):
        import late  # noqa: F401


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("import up.mod; up.mod.f = print", "overwritten by someone else: up.mod.f"),
        ("sys.meta_path.insert(0, PathFinder); import up.mod", "came in past the import hook"),
        ("import up.mod", None),
        ("pass", None),
    ],
)
def test_patch_that_was_lost_is_named_at_exit(lib, code, said):
    lib.targets("up.mod.f: fixes.new")
    start = "import sys, registry; from importlib.machinery import PathFinder; registry.apply()"
    errors = lib.run(sys.executable, "-c", f"{start}; {code}").stderr
    assert said in errors if said else not errors


@pytest.mark.parametrize("how", [["up/mod.py"], ["-m", "up.mod"]])
def test_target_in_the_script_itself(lib, how):
    lib.targets("up.mod.f: fixes.new")
    assert "runs up.mod as `__main__`" in lib.cli("run", "--", sys.executable, *how).stderr


def test_run_waits_for_a_package_that_the_script_puts_on_the_path(lib):
    lib.write("vendor/late.py", "def f(): return 'f'")
    lib.targets("late.f: fixes.new")
    code = "import sys; sys.path.append('vendor'); import late; print(late.f())"
    result = lib.cli("run", "--", sys.executable, "-c", code)
    assert (result.stdout, result.stderr) == ("new\n", "")
    assert "never had a package 'late'" in lib.cli("run", "--", sys.executable, "-c", "").stderr


def test_errors_of_a_stub_say_that_it_is_one(lib):
    import importlib.util

    lib.targets("up_ext.api.op: {replace: fixes.new, create: true}")
    registry.apply()
    import up_ext

    with pytest.raises(ModuleNotFoundError, match="it is a stub"):
        import up_ext.other
    with pytest.raises(AttributeError, match="it is a stub"):
        up_ext.other  # noqa: B018
    assert importlib.util.find_spec("up_ext.other") is None


def test_patch_in_no_profile(lib):
    lib.manifest("""
        profiles: {default: {patches: [a]}}
        patches:
          a: {targets: {up.mod.f: fixes.new}}
          forgotten: {targets: {up.mod.g: fixes.new}}
          spare: {enabled: false, targets: {up.mod.g: fixes.other}}
    """)
    with pytest.warns(registry.PatchWarning, match=r"no profile has them: forgotten\."):
        registry.apply()
    assert "it is in no profile" in lib.cli("explain", "forgotten").stdout


TESTED = """
    tested_up_to: {some-lib: "1.16", unrelated: "1"}
    patches: {fix: {when: {packages: {some_lib: ">=1"}}, targets: {math.pi: {value: 3}}}}
"""


@pytest.mark.parametrize(("version", "count"), [("1.16.4", 0), ("1.9", 0), ("1.17.0.dev0", 1)])
def test_newer_release_is_patched_with_one_warning(project, monkeypatch, version, count):
    project.manifest(TESTED)
    monkeypatch.setenv("PATCH_REGISTRY_VERSIONS", f"some-lib={version},unrelated=2")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        registry.apply().revert()
        assert registry.apply().report["fix"].state == "applied"
    assert len(caught) == count


def test_a_job_hears_of_a_newer_release_once(project):
    project.manifest(TESTED)
    code = "import subprocess, sys; subprocess.run([sys.executable, '-c', 'pass'])"
    versions = {"PATCH_REGISTRY_VERSIONS": "some-lib=2"}
    errors = project.cli("run", "--", sys.executable, "-c", code, env=versions).stderr
    assert errors.count("some-lib 2 is newer than any release that was tried (1.16)") == 1


def test_losses_are_one_warning_of_the_first_rank_that_names_who_did_it(lib):
    families = {f"zoo__m{n}": "def rotate(): return 1" for n in range(12)}
    writes = "".join(f"import zoo.m{n}\nzoo.m{n}.rotate = lambda: 3\n" for n in range(12))
    lib.modules(zoo="", framework=writes, **families)
    lib.targets("zoo.*.rotate: fixes.new")
    job = (sys.executable, "-c", "import registry; registry.apply(); import framework")
    errors = lib.run(*job).stderr
    assert errors.count("PatchWarning") == 1
    assert "patch 'fix', overwritten by framework: zoo.m0.rotate, " in errors
    assert "and 2 more" in errors
    assert not lib.run(*job, env={"RANK": "1"}).stderr


def test_reason_for_a_skipped_target_stands_on_its_own_line(lib):
    lib.targets("up.mod.f: fixes.new", "up.mod.g: {replace: fixes.new, when: {python: '<3'}}")
    patch, first, second, _ = str(registry.apply(lazy=False).report).splitlines()
    assert (patch, first.split()) == ("applied   fix", ["applied", "up.mod.f"])
    assert second.strip().startswith("skipped   up.mod.g: Python is 3.")
