"""The variables that make a new Python process apply patches as it starts."""

import os
import site
import sys
from collections.abc import Sequence
from typing import Any

from registry._bundle import PACKAGE
from registry._log import warn
from registry._model import Patch
from registry._plan.options import UNSET, plain
from registry._plan.plan import Plan
from registry._plan.registration import name_of
from registry._plan.request import Request
from registry._workers import state

STARTUP_FOLDER = os.path.join(PACKAGE, "_workers", "site")


def for_command(requests: Sequence[Request]) -> dict[str, str]:
    """For a command that inherits the rest of this process's environment."""
    variables = state.to_variables(requests, state.Run.this_one())
    return variables | {"PYTHONPATH": os.pathsep.join([STARTUP_FOLDER, *_python_path()])}


def for_workers(requests: Sequence[Request]) -> dict[str, str]:
    """For a process that inherits nothing from this one."""
    variables = state.to_variables(requests)
    for name in (*state.SWITCHES, *state.RECORDERS):
        if name in os.environ:
            variables[name] = state.read(name)

    prefixes = (sys.prefix, sys.base_prefix, site.USER_BASE)
    installed = tuple(os.path.join(prefix, "") for prefix in prefixes if prefix)
    own = [os.path.abspath(entry) for entry in sys.path if not entry.startswith(installed)]
    variables[state.SEARCH] = os.pathsep.join(own)

    if _has_startup_file():  # then a worker keeps its own PYTHONPATH, which Ray would replace
        folders = [*_python_path(), state.read(state.PATH)]
        variables[state.PATH] = os.pathsep.join(filter(None, folders))
    else:
        variables["PYTHONPATH"] = os.pathsep.join([STARTUP_FOLDER, *_python_path()])
    return variables


def _python_path() -> list[str]:
    entries = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    return [entry for entry in dict.fromkeys(entries) if entry and entry != STARTUP_FOLDER]


def for_plans(plans: Sequence[Plan]) -> dict[str, str]:
    stranded: list[str] = []
    requests: list[Request] = []
    read = _options_read(plans)
    for plan in plans:
        if plan.request.file == "registry.compat":
            names = ", ".join(patch.id for patch in plan.request.patches)
            warn(f"workers get registry.compat's patches only by importing your adaptor: {names}.")
        elif plan.request.scope:
            model = plan.request.scope.name
            warn(f"workers do not get what is applied on {model}. Apply it on their own model.")
        else:
            # Its rulers as requests of their own, for the package's own apply in the worker.
            requests += (*plan.request.rulers, _request(plan, read, stranded))
    if not requests and not any(map(state.read, state.RECORDERS)):
        return {}
    if stranded:
        warn(
            f"workers will not get: {', '.join(dict.fromkeys(stranded))}. Only plain data and what "
            "an importable module defines at its top level can travel. Move them there, or set "
            "them up in each worker."
        )
    return for_workers(requests)


def _has_startup_file() -> bool:
    folders = (*site.getsitepackages(), site.USER_SITE if site.ENABLE_USER_SITE else None)
    return any(os.path.isfile(f"{f}/patch_registry_workers.pth") for f in folders if f)


def _options_read(plans: Sequence[Plan]) -> list[str]:
    """The options that any patch reads. One registry may pass one for another's patch."""
    from registry._workers.fingerprint import option_names, reader_for

    names: set[str] = set()
    for plan, reader in zip(plans, map(reader_for, plans), strict=True):
        names.update(*(option_names(decision.patch, reader) for decision in plan.decisions))
    return sorted(names)


def _request(plan: Plan, read: list[str], stranded: list[str]) -> Request:
    """The plan's request with only what can travel. The rest is added to `stranded`."""
    patches, options = [], {}
    for patch in plan.request.patches:
        holds_object = patch.file is None or any(t.is_temporary for t in patch.targets)
        portable = _portable(patch) if holds_object else patch
        if portable is not None and state.can_travel(portable):
            patches.append(portable)
        else:
            stranded.append(f"patch {patch.id!r} ({patch.where})")
    for name in read:
        value = plain(plan.options[None].passed(name))
        if state.can_travel(value):
            options[name] = value
        elif value is not UNSET:
            stranded.append(f"option {name!r}")
    disabled = {d.patch.id: d.detail for d in plan.decisions if d.state == "disabled"}
    return plan.request._replace(patches=tuple(patches), disabled=disabled, options=options)


def _portable(patch: Patch) -> Patch | None:
    """A registered patch, with its replacement named instead of held."""
    (target,) = patch.targets
    replacement: Any = target.replacement
    if target.import_path or not callable(replacement):
        return patch
    name = name_of(replacement)
    return patch._replace(targets=(target._replace(replacement=name),)) if name else None
