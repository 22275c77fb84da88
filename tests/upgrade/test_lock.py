"""`lock`, and the file that it writes."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from registry._errors import LockError
from registry._manifest import load

SAMPLE = Path(__file__).parent / "format_1"


def test_is_sorted_repeatable_and_complete(project):
    project.manifest(["up.z", "up.gone", "up.a"])
    project.install("def z(x, y=1): ...\ndef a(): ...", "1.2")
    entries = project.lock()
    assert list(entries) == ["up.a", "up.gone", "up.z"]
    assert entries["up.gone"]["kind"] == "absent"
    assert (entries["up.z"]["package"], entries["up.z"]["version"]) == ("up-dist", "1.2")
    first = project.lock_file.read_bytes()
    assert "up.gone" in project.run("lock").out
    assert project.lock_file.read_bytes() == first
    targets = (t for p in load(project.root / "patches.yaml").patches.values() for t in p.targets)
    signatures = {target.path: target.signature for target in targets if target.signature}
    assert signatures == {"up.a": "()", "up.z": "(x, y=...)"}


def test_is_built_from_several_sources(project):
    project.manifest(["up.f", "other.g"])
    project.install("def f(): ...", "9.0")
    project.lock("--against", project.wheel("def f(a): ...", "1.0"))
    entries = project.lock("--against", project.wheel({"other.py": "def g(): ..."}, "2.0", "other"))
    assert [entry["version"] for entry in entries.values()] == ["2.0", "1.0"]
    assert [entry["version"] for entry in project.lock().values()] == ["2.0", "9.0"]


def test_drops_only_the_entries_that_its_own_manifest_dropped(project):
    project.install("def f(): ...\ndef g(): ...\ndef h(): ...")
    project.manifest(["up.h"])
    (project.root / "patches.yaml").rename(project.root / "second.yaml")
    project.lock("-m", "second.yaml")
    project.manifest(["up.f", "up.g"])
    project.lock()
    project.manifest(["up.f"])
    assert list(project.lock()) == ["up.f", "up.h"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "damaged"),
        (b"\xff\xfe", "damaged"),
        (b"<<<<<<< HEAD\n{}", "damaged"),
        (b"[]", "damaged"),
        pytest.param(b"[" * 100_000, "damaged", id="nested"),
        pytest.param(b'{"version": ' + b"9" * 5000 + b"}", "damaged", id="long number"),
        (b'{"version": 1, "targets": []}', "damaged"),
        (b'{"version": 1, "targets": {"up.f": {"kind": "function"}}}', "no fingerprint"),
        (b'{"version": 1, "targets": {"up.f": {"kind": "absent", "version": 1}}}', "not a string"),
        (b'{"version": 2}', "Upgrade patch-registry"),
    ],
)
def test_damaged_or_newer_lock_is_an_error_and_stays(project, content, message):
    project.manifest(["up.f"])
    project.lock_file.write_bytes(content)
    for command in ("lock", "check"):
        result = project.run(command)
        assert result.status == 2
        assert message in " ".join(result.err.split())
    assert project.lock_file.read_bytes() == content
    with pytest.raises(LockError):
        load(project.root / "patches.yaml")


def test_failed_write_leaves_the_old_lock(project, monkeypatch):
    project.manifest(["up.f"])
    project.install("def f(): ...")
    project.lock()
    before = project.lock_file.read_bytes()
    project.install("def f(a): ...")

    def full_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "replace", full_disk)
    result = project.run("lock")
    assert (result.status, project.lock_file.read_bytes()) == (2, before)
    assert not list(project.root.glob("*.tmp"))


def test_locking_again_keeps_the_mode(project):
    project.manifest(["up.f"])
    project.install("def f(): ...")
    project.lock()
    project.lock_file.chmod(0o646)
    project.lock()
    assert project.lock_file.stat().st_mode & 0o777 == 0o646


def test_does_not_rewrite_the_bundled_lock_by_accident(project):
    result = project.run("lock")
    assert result.status == 2
    assert "no manifest of yours" in result.err


@pytest.mark.parametrize("windows", [False, True])
def test_format_1_stays_readable_and_valid(project, windows):
    """The sample is never regenerated: it stands for the locks in users' repositories."""
    shutil.copytree(SAMPLE, project.root, dirs_exist_ok=True)
    text = project.lock_file.read_text()
    if windows:
        project.lock_file.write_text(text, encoding="utf-8-sig", newline="\r\n")
    result = project.check()
    assert (result.status, set(result.states.values())) == (0, {"ok"})
    assert set(result.states) == set(json.loads(text)["targets"])


ANNOTATED = "def f(a: int) -> int:\n    return a\n"


@pytest.fixture
def older_lock(project):
    """A lock without the field `unannotated`. The index has the wheel that it was made from."""
    project.manifest(["up.f"])
    entry = {
        "kind": "function",
        "package": "up-dist",
        "version": "1.0",
        "defined": "up.f",
        "signature": "(a)",
        "fingerprint": "a08541a62f04e5ddd3f1",
    }
    project.lock_file.write_text(json.dumps({"version": 1, "targets": {"up.f": entry}}))
    return Path(project.wheel(ANNOTATED))


@pytest.mark.parametrize(
    ("source", "state"),
    [
        (ANNOTATED, "ok"),
        ("def f(a: float): return a", "ok"),
        ("def f(a: int) -> int: return -a", "changed"),
    ],
)
def test_older_lock_compares_rightly(project, older_lock, source, state):
    project.install(source, "2.0")
    row = project.check().rows["up.f"]
    assert (row["state"], bool(row["diff"])) == (state, state == "changed")


def test_older_lock_needs_the_locked_source_to_excuse_annotations(project, older_lock):
    older_lock.unlink()
    project.install("def f(a: float): return a", "2.0")
    row = project.check().rows["up.f"]
    assert (row["state"], row["diff"]) == ("changed", None)
    project.wheel(ANNOTATED)
    assert project.check().states == {"up.f": "ok"}


def test_older_lock_of_unannotated_code_excuses_new_annotations(project):
    shutil.copytree(SAMPLE, project.root, dirs_exist_ok=True)
    file = project.root / "sample_upstream.py"
    file.write_text(file.read_text().replace("(values, /", "(values: list, /"))
    row = project.check("--no-diff").rows["sample_upstream.scale"]
    assert (row["state"], "Only its annotations" in row["detail"]) == ("ok", True)


def test_what_binding_uses_is_light_to_import():
    script = "import sys, registry._signatures; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"pydantic", "yaml", "rich", "registry._source"} & set(loaded)
