"""What the commands that start another command share."""

import os
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from registry._tools.cli.common import (
    parse_options,
)

if TYPE_CHECKING:
    from registry._plan.plan import Plan
    from registry._plan.request import Request

DISABLE = "PATCH_REGISTRY_DISABLE"
MINDSPEED_MANAGER = "mindspeed.patch_utils"  # which the profile `mindspeed` replaces
CommandArgument = Annotated[list[str], typer.Argument(metavar="-- CMD...", show_default=False)]


def plan_for(
    manifest: str | None,
    profiles: list[str] | None,
    options: list[str] | None,
    enable: list[str] | None,
    disable: list[str] | None,
) -> "Plan":
    """The plan on this host, with the request that each process is to decide for itself."""
    from registry._plan.plan import make_plan
    from registry._plan.request import read_request
    from registry._plan.switches import as_names, listed_in

    # The variable reaches what packages apply, whose long ids and paths are not known here.
    if disable:
        os.environ[DISABLE] = ",".join(as_names([*listed_in(DISABLE), *disable]))
    own = [name for name in as_names(disable) if "/" not in name and "." not in name]
    read = partial(read_request, profiles, manifest, parse_options(options, manifest), enable)
    # MindSpeed registers bare modules too, whose ids have no dot.
    request = read([name for name in own if not name.isidentifier()])
    has_manager = any(t.path == MINDSPEED_MANAGER for p in request.patches for t in p.targets)
    if any(map(str.isidentifier, own)) and not has_manager:
        request = read(own)
    # For the errors that are the same on every host. CMD may start on one that meets no condition.
    lenient = request._replace(patches=tuple(p._replace(required=False) for p in request.patches))
    return make_plan(lenient)._replace(request=request._replace(launched=True))


def variables_for(request: "Request") -> dict[str, str]:
    """A `run` inside another adds to the outer one's profiles."""
    from registry._workers.environment import for_command
    from registry._workers.state import from_variables

    return for_command([*from_variables(os.environ), request])
