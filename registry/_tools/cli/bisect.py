"""The bisect command."""

import sys
from functools import cache
from pathlib import Path
from typing import Annotated, NamedTuple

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
    recording_in,
    variables_for,
)


class Ending(NamedTuple):
    """How a run ended."""

    status: int | None  # None if it ran out of time
    exception: str

    def __str__(self) -> str:
        return self.exception or ("no end" if self.status is None else f"status {self.status}")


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
    from tempfile import TemporaryDirectory

    from registry._tools.audit.summary import tallies
    from registry._tools.bisect import Outcome, search
    from registry._tools.command import attempt, require
    from registry._tools.failures import first_in
    from registry._workers.state import FAILURES

    require(command)
    variables = variables_for(plan_for(manifest, profile, option, enable, disable).request)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the run is ended too

    def run(more: dict[str, str]) -> Ending:
        with TemporaryDirectory(prefix="patch-registry-", ignore_cleanup_errors=True) as folder:
            status = attempt(command, variables | more | {FAILURES: folder}, timeout)
            return Ending(status, first_in(Path(folder)))

    def tell(ending: Ending, count: int, note: str = "") -> None:
        words = {0: "passes", None: f"timed out after {timeout:g} s"}.get(ending.status, "fails")
        print(f"bisect: with {count} of {len(ids)} patches: {words}{note}", file=sys.stderr)

    @cache
    def fails_alike_each_time() -> bool:
        again = run({})
        tell(again, len(ids))
        return again == first

    @cache
    def trial(chosen: frozenset[str]) -> Outcome:
        ending = run({"PATCH_REGISTRY_BISECT": ",".join(i for i in ids if i not in chosen)})
        if ending.status != 0 and ending != first and fails_alike_each_time():
            tell(ending, len(chosen), f", unlike with all ({ending})")
            return "fails differently"
        tell(ending, len(chosen))
        return "passes" if ending.status == 0 else "fails"

    with recording_in("list") as (folder, recording):
        first = run(recording)
        rows = [row for row, _, _ in tallies(folder) if row.state == "pending"]
    # Without our manager, MindSpeed's own would apply all the patches that are to be left out.
    ids = list({row.patch: None for row in rows if row.target != MINDSPEED_MANAGER})
    tell(first, len(ids))
    culprits, needed = search(ids, trial) if ids and first.status != 0 else ([], [])
    if first.status == 0:
        status, verdict = 0, "The command passes with all patches: there is nothing to find."
    elif culprits:
        together = " these together" if len(culprits) > 1 else ""
        status, verdict = 1, f"The command fails with{together}: {', '.join(culprits)}"
    elif ids and trial(frozenset()) != "fails":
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
