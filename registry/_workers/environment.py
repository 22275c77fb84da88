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
from registry._workers.state import PATH, SEARCH, can_travel, to_variables

STARTUP_FOLDER = os.path.join(PACKAGE, "_workers", "site")
_SWITCHES = ("PATCH_REGISTRY_DISABLE", "PATCH_REGISTRY_BISECT")  # for what a worker applies itself


def for_requests(requests: Sequence[Request]) -> dict[str, str]:
    inherited = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    path = dict.fromkeys([STARTUP_FOLDER, *filter(None, inherited)])
    return {**to_variables(requests), "PYTHONPATH": os.pathsep.join(path)}


def for_plans(plans: Sequence[Plan]) -> dict[str, str]:
    stranded: list[str] = []
    requests: list[Request] = []
    read = _options_read(plans)
    for plan in plans:
        if plan.request.file == "registry.compat":
            names = ", ".join(patch.id for patch in plan.request.patches)
            warn(f"workers get registry.compat's patches only by importing your adaptor: {names}.")
        else:
            # Its rulers as requests of their own, for the package's own apply in the worker.
            requests += (*plan.request.rulers, _request(plan, read, stranded))
    if not requests:
        return {}
    if stranded:
        warn(
            f"workers will not get: {', '.join(dict.fromkeys(stranded))}. Only plain data and what "
            "an importable module defines at its top level can travel. Move them there, or set "
            "them up in each worker."
        )
    installed = tuple(
        os.path.join(p, "") for p in (sys.prefix, sys.base_prefix, site.USER_BASE) if p
    )
    own = (os.path.abspath(entry) for entry in sys.path if not entry.startswith(installed))
    variables = {**for_requests(requests), SEARCH: os.pathsep.join(own)}
    variables |= {name: os.environ[name] for name in _SWITCHES if name in os.environ}
    if _has_startup_file():  # then a worker keeps its own PYTHONPATH, which Ray would replace
        inherited = (*variables.pop("PYTHONPATH").split(os.pathsep)[1:], os.environ.get(PATH))
        variables[PATH] = os.pathsep.join(filter(None, inherited))
    return variables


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
        portable = _portable(patch) if patch.file is None else patch
        if portable is not None and can_travel(portable):
            patches.append(portable)
        else:
            stranded.append(f"patch {patch.id!r} ({patch.where})")
    for name in read:
        value = plain(plan.options[None].passed(name))
        if can_travel(value):
            options[name] = value
        elif value is not UNSET:
            stranded.append(f"option {name!r}")
    disabled = {d.patch.id: d.detail for d in plan.decisions if d.state == "disabled"}
    return plan.request._replace(patches=tuple(patches), disabled=disabled, options=options)


def _portable(patch: Patch) -> Patch | None:
    """A registered patch, with its replacement named instead of held."""
    (target,) = patch.targets
    source: Any = target.source
    if target.reference or not callable(source):
        return patch
    name = name_of(source)
    return patch._replace(targets=(target._replace(source=name),)) if name else None
