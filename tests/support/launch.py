"""Run a script on several ranks of this machine."""

import os
import shlex
import socket
import subprocess
import sys

HOST = "127.0.0.1"

# torchrun itself uses no device, and would spend seconds loading torch_npu. Its ranks still do.
TORCHRUN = """
import os
from unittest import mock
with mock.patch.dict(os.environ, TORCH_DEVICE_BACKEND_AUTOLOAD="0"):
    from torch.distributed.run import main
main()
"""


def free_port():
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


def torchrun(script, *args, ranks=2, prefix=(), **keywords):
    """`run` a script under torchrun. `prefix` is a command that starts torchrun in its turn."""
    launcher = (sys.executable, "-c", TORCHRUN, f"--nproc-per-node={ranks}")
    address = (f"--master-addr={HOST}", f"--master-port={free_port()}")
    return run(*prefix, *launcher, *address, script, *args, **keywords)


def run(*words, env=None, timeout=240, capture=True):
    """Run a launcher and return its output, both streams in one.

    `env` adds to this process's environment. A failure or a timeout is a RuntimeError that
    carries the output. With `capture=False` the output goes to this process's streams instead.
    """
    command = list(map(str, words))
    line = shlex.join(command)
    loopback = socket.if_nameindex()[0][1]
    variables = {**os.environ, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": loopback}
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT} if capture else {}
    with subprocess.Popen(command, env=variables | (env or {}), text=True, **streams) as process:
        try:
            output, _ = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            process.terminate()  # a launcher passes this on; a kill would orphan the ranks
            output, _ = process.communicate()
            raise RuntimeError(f"{line} ran for over {timeout} s\n{output or ''}") from None
        finally:
            process.terminate()
    if process.returncode:
        raise RuntimeError(f"{line} exited with {process.returncode}\n{output or ''}")
    return output
