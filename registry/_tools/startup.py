"""Applying the inherited requests, before a worker's own code runs."""

import os
import sys
from collections import defaultdict
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

from registry._errors import PatchError, describe
from registry._log import is_first_rank, said, warn
from registry._plan.request import Request
from registry._runtime.entries import Account
from registry._runtime.ledger import default_account, ledger, origin
from registry._runtime.status import log_summary
from registry._workers import launchers, ray_jobs, state


def boot() -> None:
    if ledger.open:  # a second installation's startup file was on the path too
        return
    try:
        launchers.receive()
        if state.read(state.VARIABLE):
            _start(state.state_in(os.environ))
    except BaseException as error:
        _stop(error)


def _start(inherited: state.State) -> None:
    sys.path += (folder for folder in state.entries(state.PATH) if folder not in sys.path)
    said.update(state.entries(state.SAID))
    borrowed = [folder for folder in _script_folders() if folder not in sys.path]
    sys.path += borrowed

    if inherited.run:
        _tell_of_another_run(inherited.run, inherited.requests)
    _warn_of_namesake()
    _start_recorders()
    ray_jobs.watch()
    _apply(inherited.requests)

    sys.path[:] = [entry for entry in sys.path if entry not in borrowed]
    if said:
        os.environ[state.SAID] = os.pathsep.join(said)
    launchers.pass_on()


def _apply(requests: list[Request]) -> None:
    ledger.inherited = {origin(patch) for request in requests for patch in request.patches}
    accounts = defaultdict(Account, {0: default_account})
    for request in requests:
        account = accounts[request.registry_number]
        for patch in request.patches:
            if patch.file is None:
                account.registered.setdefault(patch.id, patch)
        entry = ledger.begin(account, request)
        entry.on_failure = _stop
        log_summary(entry)


def _tell_of_another_run(run: state.Run, requests: list[Request]) -> None:
    """Say where the patches come from, unless that command is seen to be running.

    They apply all the same: `run -- sbatch job.sh` has ended long before its job starts. But a
    saved environment looks no different, and the job that loads it may be meant as a baseline.
    """
    note = f"run-{run.pid}"
    if note in said or not is_first_rank():
        return
    if run.host != os.uname().nodename:
        whence = f"on {run.host}"
    elif _has_ended(run.pid):
        whence = "and has ended"
    else:
        return
    said.add(note)
    names = [name for request in requests for name in request.profiles or [request.file] if name]
    # No warning, as many training scripts ignore all of those.
    print(
        f"patch-registry: this process has the patches ({', '.join(names)}) of a command that was "
        f"started at {run.started} {whence}. To go without them, unset {state.VARIABLE}.",
        file=sys.stderr,
    )


def _has_ended(pid: int) -> bool:
    try:
        os.kill(pid, 0)  # sends nothing
    except OSError as error:
        return isinstance(error, ProcessLookupError)  # or else it is another user's
    return False


def _start_recorders() -> None:
    for variable, module in state.RECORDERS.items():
        folder = state.read(variable)
        if os.path.isdir(folder):  # not on another host, or after the tool has ended
            import_module(f"registry._tools.{module}").start(folder)


def _script_folders() -> list[str]:
    """Where this program may find packages once it runs, though they are not on sys.path yet.

    Megatron-LM keeps `megatron` beside its scripts. Neither the script's own process nor torchrun
    above it or a spawned child below it may take that package for absent.
    """
    scripts = (word for word in sys.argv if word.endswith(".py") or word is sys.argv[0])
    own = [os.path.dirname(os.path.realpath(s)) for s in scripts if os.path.isfile(s)]
    with suppress(FileNotFoundError):  # the working directory may have been deleted
        own.append(os.getcwd())
    folders = list(dict.fromkeys([*own, *state.entries(state.SEARCH)]))
    os.environ[state.SEARCH] = os.pathsep.join(folders)
    return folders


def _warn_of_namesake() -> None:
    script = sys.argv[0] if sys.argv else ""
    folder = os.path.dirname(os.path.realpath(script)) if os.path.isfile(script) else os.curdir
    own = os.path.join(folder, "registry")
    is_ours = os.path.isfile(os.path.join(own, "_tools", "startup.py"))  # a clone, or this package
    if not is_ours and any(os.path.isfile(own + end) for end in (".py", "/__init__.py")):
        warn(f"`import registry` gives patch-registry in this process, and not {own}. Rename that.")


def _stop(error: BaseException) -> NoReturn:
    """End the process: an exception could be caught, and this rank would go on with other code."""
    cause = error if isinstance(error, PatchError) else describe(error)
    try:
        print(f"patch-registry: stopping process {os.getpid()}: {cause}", file=sys.stderr)
        sys.stderr.flush()
        sys.stdout.flush()
        if folder := state.read(state.FAILURES):
            import_module("registry._tools.failures").note(folder, error)
    finally:
        os._exit(1)
