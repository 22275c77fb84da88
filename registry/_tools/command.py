"""Starting a user's command."""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NoReturn

from registry._errors import PatchError

_FORWARDED = ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
GRACE_SECONDS = 10


def require(command: Sequence[str]) -> None:
    if not shutil.which(command[0]):
        advice = f" Try: python {command[0]}" if command[0].endswith(".py") else ""
        raise PatchError(f"{command[0]}: no such command, or it is not executable.{advice}")


def become(command: Sequence[str], variables: Mapping[str, str]) -> NoReturn:
    """Replace this process, so that signals and the exit status are the command's own."""
    sys.stdout.flush()
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execvpe(command[0], list(command), {**os.environ, **variables})


def supervise(command: Sequence[str], variables: Mapping[str, str], *, quiet: bool) -> int:
    """Run a command to its end, and pass signals on. `quiet` keeps it off standard output."""
    output = sys.stderr if quiet else None
    env = {**os.environ, **variables}
    with subprocess.Popen(command, env=env, stdout=output, close_fds=False) as process:

        def forward(number: int, frame: object) -> None:
            # The terminal sends its Ctrl-C to the command as well, and once is enough.
            if number != signal.SIGINT or not _owns_terminal():
                process.send_signal(number)

        for name in _FORWARDED:
            signal.signal(getattr(signal, name), forward)
    return process.returncode


def exit_like(status: int) -> NoReturn:
    """End as a command ended: with its status, or by its signal."""
    sys.stdout.flush()
    if status < 0:
        with suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    sys.exit(status)


def attempt(command: Sequence[str], variables: Mapping[str, str], seconds: float) -> int | None:
    """Run a command with its output on standard error. None if it ran out of time."""
    with subprocess.Popen(
        command,
        env={**os.environ, **variables},
        stdin=subprocess.DEVNULL,
        stdout=sys.stderr,
        start_new_session=True,
    ) as process:
        try:
            return process.wait(seconds)
        except subprocess.TimeoutExpired:
            return None
        finally:
            # Asked first: torchrun's ranks have sessions of their own, and only it can end them.
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, signal.SIGTERM)
                process.wait(GRACE_SECONDS)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def _owns_terminal() -> bool:
    return os.isatty(0) and os.tcgetpgrp(0) == os.getpgrp()
