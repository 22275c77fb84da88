"""Setting the bed up, and giving way to a card."""

import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.support import npu
from tests.support.bed import build


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setattr(build, "HOME", tmp_path / "bed")
    return tmp_path / "bed"


@npu.bed_required
def test_the_wheel_stays_out_of_the_environments_own_packages():
    wheel, _ = build.ensure()
    assert (wheel / "torch_npu/lib/libtorch_npu.so").exists()
    assert not wheel.is_relative_to(sys.prefix)


@npu.bed_required
def test_without_gcc_it_says_so_before_it_fetches_anything(home, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(build.BedError, match="gcc is not on the PATH"):
        build.ensure()
    assert not home.exists()


@npu.bed_required
def test_a_failed_download_says_why_and_leaves_nothing_half_made(home, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    with pytest.raises(build.BedError, match=r"(?s)could not install torch-npu.*No matching"):
        build.ensure()
    assert [path.name for path in home.glob("*/*")] == ["lock"]


def test_another_platform_or_torch_is_named(monkeypatch):
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr(build, "version", lambda package: "2.7.1+cpu")
    assert build.obstacle() == "the bed needs torch 2.13.0 or 2.10.0, and this is 2.7.1."
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(build.BedError, match="Linux only"):
        build.ensure()


def test_a_card_is_used_as_it_is(home, tmp_path, monkeypatch):
    monkeypatch.setattr(npu, "HAS_CARD", True)
    if not find_spec("torch_npu"):
        with pytest.raises(build.BedError, match="has a card, which needs torch-npu"):
            npu.environment()
    (tmp_path / "torch_npu.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    assert list(npu.environment()) == ["PYTHONPATH"]
    with pytest.raises(pytest.skip.Exception, match="cannot pose"):
        npu.environment(chip="Ascend310P3")
    assert not home.exists()


@npu.bed_required
def test_a_command_runs_on_the_bed_and_the_registry_finds_the_chip(project):
    project.manifest("""
        patches:
          fix: {when: {device: npu, soc: Ascend910_9391}, env: {FIXED: "yes"}}
    """)
    code = "import os, registry; registry.apply(); print(os.environ['FIXED'])"
    output = subprocess.check_output(
        [sys.executable, "-m", "tests.support.bed", sys.executable, "-c", code],
        env={"PYTHONPATH": str(build.ROOT), "NPU_BED_CHIP": "Ascend910_9391"},
        text=True,
        timeout=60,
    )
    assert output == "yes\n"
