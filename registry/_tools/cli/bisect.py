"""The bisect command."""

import sys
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
from registry._tools.cli.launch import (
    MINDSPEED_MANAGER,
    CommandArgument,
    plan_for,
    variables_for,
)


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

    from registry._tools.bisect_runs import Runs
    from registry._tools.command import require

    require(command)
    variables = variables_for(plan_for(manifest, profile, option, enable, disable).request)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the run is ended too
    # Without our manager, MindSpeed's own would apply all the patches that are to be left out.
    runs = Runs(command, variables, timeout, keep=MINDSPEED_MANAGER)
    culprits, needed = runs.search() if runs.ids and runs.first.status != 0 else ([], [])

    if runs.first.status == 0:
        status, verdict = 0, "The command passes with all patches: there is nothing to find."
    elif culprits:
        together = " these together" if len(culprits) > 1 else ""
        status, verdict = 1, f"The command fails with{together}: {', '.join(culprits)}"
    elif runs.ids and runs.trial(frozenset()) != "fails":
        status, verdict = 2, "No patch was found without which the command passes."
    else:
        status, verdict = 2, "The command fails with no patches, so they are not the cause."
    if needed:
        verdict += (
            "\nIt cannot start, or fails in another way, without any one of these, so they were "
            f"not judged: {', '.join(needed)}"
        )
    if as_json:
        print_json({"culprits": culprits, **({"needed": needed} if needed else {})})
    print(verdict, file=sys.stderr if as_json else sys.stdout)
    raise typer.Exit(status)
