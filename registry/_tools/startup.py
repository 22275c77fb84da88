"""Applying the inherited requests, before a worker's own code runs."""

import os
import sys
from collections import defaultdict
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

from registry._errors import PatchError, describe
from registry._log import said, warn
from registry._runtime.ledger import Account, default_account, ledger, origin
from registry._runtime.status import log_summary
from registry._workers.state import AUDIT, FAILURES, PATH, RECORD, SAID, SEARCH, from_variables

_RECORDERS = {AUDIT: "audit.recorder", FAILURES: "failures", RECORD: "migrate.recorder"}


def boot() -> None:
    if ledger.open:  # a second installation's startup file was on the path too
        return
    sys.path += (folder for folder in _listed(PATH) if folder not in sys.path)
    said.update(_listed(SAID))
    borrowed = [folder for folder in _script_folders() if folder not in sys.path]
    sys.path += borrowed
    try:
        requests = from_variables(os.environ)
        _warn_of_namesake()
        _start_recorders()
        ledger.inherited = {origin(patch) for request in requests for patch in request.patches}
        accounts = defaultdict(Account, {0: default_account})
        for request in requests:
            account = accounts[request.account]
            for patch in (patch for patch in request.patches if patch.file is None):
                account.registered.setdefault(patch.id, patch)
            entry = ledger.begin(account, request)
            entry.on_failure = _stop
            log_summary(entry)
        if said:
            os.environ[SAID] = os.pathsep.join(said)
    except BaseException as error:
        _stop(error)
    finally:
        sys.path[:] = [entry for entry in sys.path if entry not in borrowed]


def _start_recorders() -> None:
    """Each tool that wants to hear from this process has named a folder in its variable."""
    for variable, module in _RECORDERS.items():
        if os.path.isdir(os.environ.get(variable, "")):  # not on another host, or after its end
            import_module(f"registry._tools.{module}").start(os.environ[variable])


def _listed(variable: str) -> list[str]:
    return [entry for entry in os.environ.get(variable, "").split(os.pathsep) if entry]


def _script_folders() -> list[str]:
    """Where this program may find packages once it runs, though they are not on sys.path yet.

    Megatron-LM keeps `megatron` beside its scripts. Neither the script's own process nor torchrun
    above it or a spawned child below it may take that package for absent.
    """
    scripts = (word for word in sys.argv if word.endswith(".py") or word is sys.argv[0])
    own = [os.path.dirname(os.path.realpath(s)) for s in scripts if os.path.isfile(s)]
    with suppress(FileNotFoundError):  # the working directory may have been deleted
        own.append(os.getcwd())
    folders = list(dict.fromkeys([*own, *_listed(SEARCH)]))
    os.environ[SEARCH] = os.pathsep.join(folders)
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
        if FAILURES in os.environ:
            import_module("registry._tools.failures").note(os.environ[FAILURES], error)
    finally:
        os._exit(1)
