"""The commands that run another command: run and bisect."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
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
    from registry._plan.plan import Plan
    from registry._plan.request import Request

DISABLE = "PATCH_REGISTRY_DISABLE"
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
    plan = _plan(manifest, profile, option, enable, disable)
    request = plan.request._replace(strict=strict)
    if not (audit or disable or request.patches or request.profiles or request.overrides):
        raise ManifestError("no patches are selected. Name a profile with -p; `plan` lists them.")
    if not audit:
        become(command, _variables(request))

    from registry._plan.request import listed_in
    from registry._tools.audit import recorder, summary

    with _recording("count") as (folder, recording):
        status = supervise(command, _variables(request) | recording, quiet=as_json)
        result = summary.summarise(folder, recorder.rows_of(plan), listed_in(DISABLE))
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

    from registry._tools.audit.summary import tallies
    from registry._tools.bisect import minimise
    from registry._tools.command import attempt, require

    require(command)
    variables = _variables(_plan(manifest, profile, option, enable, disable).request)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the run is ended too

    def has_failed(status: int | None, count: int) -> bool:
        outcome = {0: "passes", None: f"timed out after {timeout:g} s"}.get(status, "fails")
        print(f"bisect: with {count} of {len(ids)} patches: {outcome}", file=sys.stderr)
        return status != 0

    @cache
    def fails(chosen: frozenset[str]) -> bool:
        withheld = {"PATCH_REGISTRY_BISECT": ",".join(id_ for id_ in ids if id_ not in chosen)}
        return has_failed(attempt(command, variables | withheld, timeout), len(chosen))

    with _recording("list") as (folder, recording):
        first = attempt(command, variables | recording, timeout)
        ids = list({row.patch: None for row, _, _ in tallies(folder) if row.state == "pending"})
    culprits: list[str] = []
    if not has_failed(first, len(ids)):
        status, verdict = 0, "The command passes with all patches: there is nothing to find."
    elif not ids or fails(frozenset()):
        status, verdict = 2, "The command fails with no patches, so they are not the cause."
    else:
        culprits = minimise(ids, fails)
        together = " these together" if len(culprits) > 1 else ""
        status, verdict = 1, f"The command fails with{together}: {', '.join(culprits)}"
    if as_json:
        print_json({"culprits": culprits})
    print(verdict, file=sys.stderr if as_json else sys.stdout)
    raise typer.Exit(status)


@contextmanager
def _recording(mode: str) -> Iterator[tuple[Path, dict[str, str]]]:
    """A folder, and the variable that makes the processes of a command record in it."""
    from tempfile import TemporaryDirectory

    from registry._tools.audit.recorder import MODE_FILE
    from registry._workers.state import AUDIT

    with TemporaryDirectory(prefix="patch-registry-", ignore_cleanup_errors=True) as folder:
        Path(folder, MODE_FILE).write_text(mode)
        yield Path(folder), {AUDIT: folder}


def _plan(
    manifest: str | None,
    profiles: list[str] | None,
    options: list[str] | None,
    enable: list[str] | None,
    disable: list[str] | None,
) -> "Plan":
    """The plan on this host, with the request that each process is to decide for itself."""
    from registry._plan.plan import make_plan
    from registry._plan.request import as_names, listed_in, read_request

    # The variable reaches what packages apply, whose long ids and paths are not known here.
    if disable:
        os.environ[DISABLE] = ",".join(as_names([*listed_in(DISABLE), *disable]))
    own = [name for name in as_names(disable) if "/" not in name and "." not in name]
    request = read_request(profiles, manifest, parse_options(options), enable, own)
    # For the errors that are the same on every host. CMD may start on one that meets no condition.
    lenient = request._replace(patches=tuple(p._replace(required=False) for p in request.patches))
    return make_plan(lenient)._replace(request=request._replace(launched=True))


def _variables(request: "Request") -> dict[str, str]:
    """A `run` inside another adds to the outer one's profiles."""
    from registry._workers.environment import for_requests
    from registry._workers.state import from_variables

    return for_requests([*from_variables(os.environ), request])
