"""The package as users get it: in a new environment, outside the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
CHECK = """
import importlib.util, os, registry
assert "site-packages" in registry.__file__
assert not any(map(importlib.util.find_spec, ("torch", "patches", "torch_npu")))
os.environ.update(PATCH_REGISTRY_DEVICE="npu", PATCH_REGISTRY_VERSIONS="megatron-core=0.16.1")
print(registry.apply("megatron-portable").report.summary())
print(os.path.exists(importlib.util.find_spec("registry.patches.megatron_wgrad").origin))
"""


def call(*command, **keywords):
    subprocess.run([str(word) for word in command], check=True, timeout=200, **keywords)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """The working tree, as a repository of its own."""
    folder = tmp_path_factory.mktemp("source") / "patch-registry"
    shutil.copytree(ROOT, folder, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.org")
    for step in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Snapshot"]):
        call("git", *step, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(source):
    call(sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", source.parent, source)
    return next(source.parent.glob("*.whl"))


def test_wheel_holds_the_product_and_nothing_else(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    for name in ("py.typed", "patches.yaml", "patches.lock", "patches/fsdp2.py"):
        assert f"registry/{name}" in names
    tops = {name.partition("/")[0] for name in names if ".dist-info" not in name}
    assert tops == {"registry", "patch_registry_workers.pth"}


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_bundled_profile_applies_after_an_install_that_brings_no_torch(project, source, wheel, way):
    venv.create(project.root / "env")
    python = project.root / "env/bin/python"
    requirement = wheel if way == "wheel" else f"git+{source.as_uri()}"
    call(
        sys.executable,
        "-m",
        "pip",
        "--python",
        python,
        "install",
        "-q",
        "--no-compile",
        requirement,
    )
    project.write("megatron/core/__init__.py")  # a stand-in, for the patches to wait for
    result = project.run(python, "-c", CHECK)
    assert result.stdout == "2 pending\nTrue\n", result.stderr
    result = project.run(project.root / "env/bin/patch-registry", "plan", "-p", "npu-fsdp2")
    assert "fsdp2-fp32-cast" in result.stdout


def test_launch_from_the_clone_with_its_manifest_edited(project, source, wheel):
    venv.create(project.root / "env")
    python, command = (project.root / "env/bin" / name for name in ("python", "patch-registry"))
    call(sys.executable, "-m", "pip", "--python", python, "install", "-q", "--no-deps", wheel)
    # The dependencies are this environment's, which saves installing them again.
    folder = next(project.root.glob("env/lib/*/site-packages"))
    (folder / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    clone = shutil.copytree(source, project.root / "clone")
    text = (clone / "patches.yaml").read_text()
    assert text.count("\npatches:\n") == 1
    (clone / "patches.yaml").write_text(
        text.replace("\npatches:\n", "\npatches:\n  mine: {enabled: false, env: {MINE: edited}}\n")
    )
    (project.root / "own").mkdir()
    shutil.copy(clone / "patches.yaml", project.root / "own")
    job = project.write(
        "elsewhere/job.py",
        "import os, registry as r; print(os.environ['MINE'], r.status()['fsdp2-fp32-cast'].state)",
    )
    for folder in (clone, project.root / "own"):
        result = subprocess.run(
            [command, "run", "-p", "npu-fsdp2", "--enable", "mine", "--", python, job],
            cwd=folder,
            env=os.environ | {"PATCH_REGISTRY_DEVICE": "npu"},
            capture_output=True,
            text=True,
            timeout=100,
        )
        assert (result.stdout, result.stderr) == ("edited pending\n", "")
