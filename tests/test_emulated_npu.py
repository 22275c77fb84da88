"""The emulated NPU gives way to a real torch_npu. The tests of the fixes exercise the device."""

import os
import subprocess
import sys

from tests.support import npu


def test_an_installed_torch_npu_wins_though_the_emulator_is_first_on_the_path(tmp_path):
    (tmp_path / "torch_npu").mkdir()
    (tmp_path / "torch_npu/__init__.py").write_text("from . import npu")
    (tmp_path / "torch_npu/npu.py").write_text("WHOSE = 'vendor'")
    (tmp_path / "torch_npu-2.7.1.dist-info").mkdir()
    (tmp_path / "torch_npu-2.7.1.dist-info/METADATA").write_text("Name: torch_npu\nVersion: 2.7.1")
    code = (
        "import importlib.metadata as metadata, sys, torch_npu\n"
        "print(torch_npu.npu.WHOSE, metadata.version('torch-npu'), 'torch' in sys.modules)"
    )
    env = os.environ | npu.environment(tmp_path)
    output = subprocess.check_output([sys.executable, "-c", code], env=env, text=True, timeout=60)
    assert output.split() == ["vendor", "2.7.1", "False"]
