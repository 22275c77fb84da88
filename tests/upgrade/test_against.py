"""`--against`: wheels, folders and requirements, alone and in a table."""

import tarfile

import pytest


@pytest.fixture
def locked(project):
    project.manifest(["up.f"])
    project.install("def f(a): ...")
    project.lock()
    return project


def test_wheel(locked):
    result = locked.check("--against", locked.wheel("def f(a, b): ...", "2.0"))
    assert result.states == {"up.f": "signature"}
    assert result.rows["up.f"]["version"] == "2.0"


@pytest.mark.parametrize(("layout", "given"), [("", ""), ("src/", ""), ("", "/up")])
def test_source_folder(locked, layout, given):
    locked.write({f"tree/{layout}up/__init__.py": "__version__ = '3.1'\ndef f(a): return 1"})
    row = locked.check("--against", f"tree{given}").rows["up.f"]
    assert (row["state"], row["version"]) == ("changed", "3.1")


@pytest.mark.parametrize("tag", ["py3-none-any", "cp38-cp38-win_amd64"])
def test_requirement_for_any_python_and_platform(locked, tag):
    locked.wheel("def f(a): return 2", "2.0", tag=tag)
    locked.wheel("", "3.0", tag=tag)
    result = locked.check("--against", "up-dist<3")
    assert result.states == {"up.f": "changed"}
    assert "Fetching up-dist<3" in result.err
    assert (locked.site / "up/__init__.py").read_text() == "def f(a): ..."


def test_an_sdist_is_never_built_and_the_lock_stays(locked, tmp_path):
    marker, before = tmp_path / "built", locked.lock_file.read_bytes()
    locked.write({"up_dist-2.0/setup.py": f"open({str(marker)!r}, 'w')"})
    with tarfile.open(locked.index / "up_dist-2.0.tar.gz", "w:gz") as archive:
        archive.add("up_dist-2.0")
    result = locked.run("lock", "--against", "up-dist==2.0")
    assert result.status == 2
    assert "cannot fetch a wheel of up-dist==2.0" in " ".join(result.err.split())
    assert not marker.exists()
    assert locked.lock_file.read_bytes() == before


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("./nowhere", "no such wheel or folder"),
        ("gone.whl", "no such wheel or folder"),
        ("bad.whl", "cannot read the wheel"),
        ("up-2.0.tar.gz", "Unpack it"),
        ("up @ file:///some/tree", "would have to build"),
        ("other", "no target of the manifest"),
    ],
)
def test_bad_input(locked, given, message):
    locked.write({"bad.whl": "not a zip", "other/thing.py": ""})
    result = locked.run("check", "--against", given)
    assert (result.status, result.out) == (2, "")
    assert message in " ".join(result.err.split())


def test_the_installed_release_never_fills_a_gap(project):
    files = {
        "space/core/__init__.py": "",
        "space/extra.py": "def f(): ...",
        "tool.py": "def g(): ...",
    }
    project.install(files)
    project.manifest(["space.extra.f", "tool.g"])
    project.lock()
    result = project.check("--against", project.wheel({"space/core/__init__.py": ""}, "2.0"))
    assert result.states == {"space.extra.f": "missing", "tool.g": "missing"}


@pytest.fixture
def releases(project):
    sources = {"1.0": "", "2.0": "def f(a): ...", "3.0": "def f(a): ...", "4.0": ""}
    return [f"--against={project.wheel(source, version)}" for version, source in sources.items()]


@pytest.mark.parametrize(
    ("declared", "cells", "verdict", "status"),
    [
        (">=2,<4", ["(missing)", "ok", "ok", "(missing)"], "agrees", 0),
        (">=2", ["(missing)", "ok", "ok", "missing"], "too wide: does not fit up-dist 4.0", 1),
        ("2", ["(missing)", "ok", "(ok)", "(missing)"], "agrees; also fits up-dist 3.0", 0),
    ],
)
def test_table_says_whether_ranges_agree(project, releases, declared, cells, verdict, status):
    project.manifest(["up.f"], when={"packages": {"up-dist": declared}})
    result = project.check(*releases, "--fail-on", "missing")
    (row,) = result.data["ranges"]
    assert (row["cells"], row["verdict"], result.status) == (cells, verdict, status)
    assert len(result.data["results"]) == 4
    assert "[4/4]" in result.err
    lines = [" ".join(line.split()) for line in project.run("check", *releases).out.splitlines()]
    assert f"fix up-dist {declared} {' '.join(cells)} {verdict}" in lines
    assert f"| {' | '.join(cells)} |" in project.run("check", "--markdown", *releases).out
