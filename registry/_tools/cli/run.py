"""The run command."""

import sys
from typing import Annotated

import typer

from registry._errors import ManifestError
from registry._tools.cli.common import (
    DisableOption,
    EnableOption,
    JsonOption,
    ManifestOption,
    OptionsOption,
    ProfileOption,
    print_json,
)
from registry._tools.cli.launch import (
    DISABLE,
    CommandArgument,
    plan_for,
    variables_for,
)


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
    compare: Annotated[
        bool,
        typer.Option("--compare", help="Audit, and run the originals of `compare` targets too."),
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Run a command with the profile active in each Python process below it."""
    from registry._tools.command import become, exit_like, require, supervise

    audit = audit or compare
    if as_json and not audit:
        raise typer.BadParameter("--json goes with --audit or --compare: only they have a result.")
    require(command)
    plan = plan_for(manifest, profile, option, enable, disable)
    request = plan.request._replace(strict=strict)
    if not (audit or disable or request.patches or request.profiles or request.overrides):
        raise ManifestError("no patches are selected. Name a profile with -p; `plan` lists them.")
    if not audit:
        become(command, variables_for(request))

    from registry._plan.switches import listed_in
    from registry._tools.audit import recorder, summary, text

    with summary.recording_in("compare" if compare else "count") as (folder, recording):
        status = supervise(command, variables_for(request) | recording, quiet=as_json)
        result = summary.summarise(folder, recorder.rows_of(plan), listed_in(DISABLE))
    if compare and not any("compare" in target for target in result["targets"]):
        print(
            "patch-registry: no target has `compare: true`, so none was compared.", file=sys.stderr
        )
    if as_json:
        print_json(result)
    else:
        print(text.render(result), file=sys.stderr)
    exit_like(status)
