"""The watch command."""

import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from registry._tools.cli.common import JsonOption, print_json
from registry._tools.cli.launch import CommandArgument

if TYPE_CHECKING:
    from threading import Event

ByOption = Annotated[
    list[str] | None,
    typer.Option(
        "--by", metavar="PACKAGE", help="Only this package's patches, by the name that is imported."
    ),
]
PROGRESS_SECONDS = 5


def watch(
    command: CommandArgument,
    by: ByOption = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Also what the standard library and torch do.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Run a command, and report the monkey patches that anybody made in it."""
    from registry._tools.command import exit_like
    from registry._tools.watch import report

    packages = by or []
    with watched(command, packages, everything=everything, quiet=as_json) as (folder, status):
        rows = report.read(folder)
    if as_json:
        print_json({"patches": [row._asdict() for row in rows if not by or row.by in by]})
    else:
        print(report.render(rows, packages), file=sys.stderr)
    exit_like(status)


@contextmanager
def watched(
    command: list[str],
    packages: list[str],
    *,
    everything: bool = False,
    migrating: bool = False,
    quiet: bool,
) -> Iterator[tuple[Path, int]]:
    """Run a command to its end. Gives the folder with its records, and its exit status."""
    import os
    from tempfile import TemporaryDirectory
    from threading import Event, Thread

    from registry._tools.command import require, supervise
    from registry._tools.watch import recorder
    from registry._tools.watch.loading import is_left_out
    from registry._workers import state
    from registry._workers.environment import for_command

    require(command)
    with TemporaryDirectory(prefix="patch-registry-", ignore_cleanup_errors=True) as name:
        folder, ended = Path(name), Event()
        settings = {
            "everything": everything or any(map(is_left_out, packages)),
            "migrating": packages if migrating else [],
        }
        (folder / recorder.SETTINGS_FILE).write_text(json.dumps(settings))
        progress, faults = folder / recorder.PROGRESS_FILE, folder / recorder.FAULTS_FILE
        progress.touch()
        faults.touch()
        Thread(target=_show_progress, args=(progress, ended), daemon=True).start()
        # The command gets the patches that it would get without `watch`: usually none.
        inherited = state.pack(state.VARIABLE, state.state_in(os.environ))
        variables = for_command([]) | inherited | {state.WATCH: name}
        status = supervise(command, variables, quiet=quiet)
        ended.set()
        if not any(folder.glob("*.rows")):
            _say("no process was watched. It has to be a Python that has patch-registry installed.")
        for fault in dict.fromkeys(faults.read_text().splitlines()):
            _say(f"patches may be missing, as recording them failed with {fault}.")
        yield folder, status


def _show_progress(file: Path, ended: "Event") -> None:
    shown = 0
    while not ended.wait(PROGRESS_SECONDS):
        count = file.stat().st_size
        if count >= shown + 50:  # fewer hold nobody up
            _say(f"{count} modules prepared so far. This first run is slower than later ones.")
            shown = count


def _say(text: str) -> None:
    print(f"patch-registry: {text}", file=sys.stderr)
