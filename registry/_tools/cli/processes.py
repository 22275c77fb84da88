"""The commands that run another command: run and bisect."""

import os
import sys
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from registry._errors import ManifestError
from registry._tools.cli.common import (
    DisableOption,
    EnableOption,
    JsonOption,
    ManifestOption,
    OptionsOption,
    ProfileOption,
    parse_options,
    print_json,
)

if TYPE_CHECKING:
    from registry._plan.request import Request

CommandArgument = Annotated[list[str], typer.Argument(metavar="-- CMD...", show_default=False)]


def run(
    command: CommandArgument,
    manifest: ManifestOption = None,
    profile: ProfileOption = None,
    option: OptionsOption = None,
    enable: EnableOption = None,
    disable: DisableOption = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Stop if a signature is not the lock file's.")
    ] = False,
    audit: Annotated[
        bool, typer.Option("--audit", help="Count calls, and end with what had no effect.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Run a command with the profile active in each Python process below it."""
    from registry._tools.command import become, exit_like, require, supervise

    if as_json and not audit:
        raise typer.BadParameter("--json goes with --audit: without it, there is no result.")
    require(command)
    request = _request(manifest, profile, option, enable, disable)._replace(strict=strict)
    if not audit:
        become(command, _variables(request))

    from tempfile import TemporaryDirectory

    from registry._tools.audit import summary
    from registry._workers.state import AUDIT

    with TemporaryDirectory(prefix="patch-registry-", ignore_cleanup_errors=True) as folder:
        summary.prepare(Path(folder), request)
        status = supervise(command, {**_variables(request), AUDIT: folder}, quiet=as_json)
        result = summary.summarise(Path(folder))
    if as_json:
        print_json(result)
    else:
        print(summary.render(result), file=sys.stderr)
    exit_like(status)


def bisect(
    command: CommandArgument,
    manifest: ManifestOption = None,
    profile: ProfileOption = None,
    option: OptionsOption = None,
    enable: EnableOption = None,
    disable: DisableOption = None,
    timeout: Annotated[
        float, typer.Option(min=0.001, metavar="SECONDS", help="A longer run counts as a failure.")
    ] = 600,
    as_json: JsonOption = False,
) -> None:
    """Find a smallest set of patches with which a command fails."""
    import signal

    from registry._tools.bisect import minimise
    from registry._tools.command import attempt, require

    require(command)
    request = _request(manifest, profile, option, enable, disable)
    ids = [p.id for p in request.patches if p.id not in request.disabled]
    variables = _variables(request)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the run is ended too

    @cache
    def fails(chosen: frozenset[str]) -> bool:
        withheld = ",".join(id_ for id_ in ids if id_ not in chosen)
        status = attempt(command, {**variables, "PATCH_REGISTRY_BISECT": withheld}, timeout)
        outcome = {0: "passes", None: f"timed out after {timeout:g} s"}.get(status, "fails")
        print(f"bisect: with {len(chosen)} of {len(ids)} patches: {outcome}", file=sys.stderr)
        return status != 0

    culprits: list[str] = []
    if not fails(frozenset(ids)):
        status, verdict = 0, "The command passes with all patches: there is nothing to find."
    elif fails(frozenset()):
        status, verdict = 2, "The command fails with no patches, so they are not the cause."
    else:
        culprits = minimise(ids, fails)
        together = " these together" if len(culprits) > 1 else ""
        status, verdict = 1, f"The command fails with{together}: {', '.join(culprits)}"
    if as_json:
        print_json({"culprits": culprits})
    print(verdict, file=sys.stderr if as_json else sys.stdout)
    raise typer.Exit(status)


def _request(
    manifest: str | None,
    profiles: list[str] | None,
    options: list[str] | None,
    enable: list[str] | None,
    disable: list[str] | None,
) -> "Request":
    from registry._plan.plan import make_plan
    from registry._plan.request import read_request

    request = read_request(profiles, manifest, parse_options(options), enable, disable)
    if not (request.patches or request.profiles):
        raise ManifestError("no patches are selected. Name a profile with -p; `plan` lists them.")
    # For the errors that are the same on every host. CMD may start on one that meets no condition.
    make_plan(request._replace(patches=tuple(p._replace(required=False) for p in request.patches)))
    return request._replace(patient=True)


def _variables(request: "Request") -> dict[str, str]:
    """A `run` inside another adds to the outer one's profiles."""
    from registry._workers.environment import for_requests
    from registry._workers.state import from_variables

    return for_requests([*from_variables(os.environ), request])
