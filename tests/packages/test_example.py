"""The example framework, installed in each way that its users would."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples/framework"


@pytest.mark.parametrize("way", ["wheel", "editable", "source"])
def test_example_applies_and_checks(project, way):
    source = shutil.copytree(EXAMPLE, project.root / "source")
    venv.create(project.root / "env")
    python, variables = project.root / "env/bin/python", {}
    # This environment's packages serve as the new one's, patch-registry among them.
    folder = next(project.root.glob("env/lib/*/site-packages"))
    outer = sysconfig.get_path("purelib")
    (folder / "outer.pth").write_text(f"import site; site.addsitedir({outer!r})")
    if way == "source":
        variables = {"PYTHONPATH": str(source)}
    else:
        install = [sys.executable, "-m", "pip", "--python", python, "install", "-q", "--no-deps"]
        subprocess.run([*install, *["-e"] * (way == "editable"), source], check=True, timeout=200)
    code = "import statistics, tidyframe; print(statistics.mean([1, 1, 2]))"
    assert project.run(python, "-c", code, env=variables).stdout == "1.33\n"
    flags = ("-m", "tidyframe:patches.yaml", "--fail-on", "signature", "--no-diff", "--json")
    checked = project.run(python, "-m", "registry", "check", *flags, env=variables)
    assert checked.returncode == 0, checked.stdout + checked.stderr
    assert "unlocked" not in checked.stdout
