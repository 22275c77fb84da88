"""The bisect command."""

import sys
from functools import cache
from typing import Annotated

import typer

from registry._tools.cli.common import (
    DisableOption,
    EnableOption,
    JsonOption,
    ManifestOption,
    OptionsOption,
    ProfileOption,
    print_json,
)
from registry._tools.cli.launch import CommandArgument, plan_for, recording_in, variables_for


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
    variables = variables_for(plan_for(manifest, profile, option, enable, disable).request)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the run is ended too

    def has_failed(status: int | None, count: int) -> bool:
        outcome = {0: "passes", None: f"timed out after {timeout:g} s"}.get(status, "fails")
        print(f"bisect: with {count} of {len(ids)} patches: {outcome}", file=sys.stderr)
        return status != 0

    @cache
    def fails(chosen: frozenset[str]) -> bool:
        withheld = {"PATCH_REGISTRY_BISECT": ",".join(id_ for id_ in ids if id_ not in chosen)}
        return has_failed(attempt(command, variables | withheld, timeout), len(chosen))

    with recording_in("list") as (folder, recording):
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
