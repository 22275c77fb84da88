"""Set the bed up in `.bed/`: the torch-npu wheel in a folder of its own, and CANN's stand-in."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from importlib.metadata import version
from pathlib import Path

ROOT = Path(__file__).parents[3]
HOME = ROOT / ".bed"
RUNTIME = Path(__file__).with_name("cann.c")

# A release of torch-npu loads on one release of torch only.
WHEELS = {"2.13.0": "2.13.0", "2.10.0": "2.10.0.post7"}

# An entry point would be missed by a script that imports torch_npu before torch.
LAST_LINES = "\nimport tests.support.bed as _bed\n_bed.install()\n"

# The names under which torch_npu loads CANN. Here they are all one library.
LIBRARIES = (
    *("acl_op_compiler", "acl_tdt_channel", "ge_runner", "graph", "hccl"),
    *("nnopbase", "opapi"),
)


class BedError(RuntimeError):
    def __init__(self, cause):
        super().__init__(f"The NPU test bed cannot be set up: {cause}")


def obstacle():
    """Why this platform or this torch can have no bed. None if it can."""
    if sys.platform != "linux":
        return "torch-npu runs on Linux only."
    if _torch_release() not in WHEELS:
        return f"the bed needs torch {' or '.join(WHEELS)}, and this is {_torch_release()}."
    return None


def ensure():
    """The folders of the wheel and of the stand-in. The first call makes them."""
    if cause := obstacle():
        raise BedError(cause)
    release = WHEELS[_torch_release()]
    recipe = hashlib.sha256(RUNTIME.read_bytes() + Path(__file__).read_bytes()).hexdigest()[:12]
    folder = HOME / f"{release}-{sysconfig.get_config_var('SOABI')}"
    wheel, cann = folder / "wheel", folder / f"cann-{recipe}"
    if not cann.exists():
        _require_tools()
    _make_once(wheel, _install_wheel, release)
    _make_once(cann, _compile_cann, wheel)
    return wheel, cann


def _torch_release():
    return version("torch").partition("+")[0]


def _require_tools():
    for program, package in (("gcc", "gcc"), ("nm", "binutils")):
        if not shutil.which(program):
            raise BedError(f"{program} is not on the PATH. Install {package}.")


def _make_once(folder, make, source):
    """Parallel test runs take turns, and one that is interrupted leaves nothing half made."""
    import fcntl

    if folder.exists():
        return
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(folder.parent / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if folder.exists():
            return
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            unfinished = Path(scratch, folder.name)
            make(unfinished, source)
            unfinished.rename(folder)


def _install_wheel(folder, release):
    print(f"Fetching torch-npu {release} into {HOME}", file=sys.stderr)
    pip = (sys.executable, "-m", "pip", "install", "--quiet", "--no-deps")
    _run(f"pip could not install torch-npu {release}", *pip, "-t", folder, f"torch-npu=={release}")
    with open(folder / "torch_npu/__init__.py", "a") as file:
        file.write(LAST_LINES)


def _compile_cann(folder, wheel):
    for name in ("lib64", "opp", "runtime", "compiler"):  # torch_npu looks for each
        (folder / name).mkdir(parents=True)
    defaults = folder / "defaults.c"
    defaults.write_text(_default_definitions(wheel))
    library = folder / "lib64/libascendcl.so"
    _run("gcc failed", "gcc", "-shared", "-fPIC", "-o", library, RUNTIME, defaults)
    for name in LIBRARIES:
        library.with_name(f"lib{name}.so").symlink_to(library.name)


def _default_definitions(wheel):
    """C for each function that the wheel may call. They are weak, so that cann.c's own win."""
    library = wheel / "torch_npu/lib/libtorch_npu.so"
    imported = _run("nm failed", "nm", "-D", "-u", library, library.with_name("libtensorpipe.so"))
    others = re.findall(r" U ((?:acl|rt[A-Z]|Hccl|Msprof|_ZNK?2ge)\w+)", imported)
    # Operators are looked up by name, each as a pair of functions.
    operators = re.findall(rb"(aclnn\w+)GetWorkspaceSize", library.read_bytes())

    targets = dict.fromkeys(others, "bed_refuse")
    for name in map(os.fsdecode, operators):
        targets[name] = targets[f"{name}GetWorkspaceSize"] = "bed_launch"
    lines = ["int bed_refuse(void), bed_launch(void);"]
    for name, target in targets.items():
        lines.append(f"__attribute__((weak)) int {name}(void) {{ return {target}(); }}")
    return "\n".join(lines)


def _run(failure, *command):
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise BedError(f"{failure}.\n{done.stderr}")
    return done.stdout
