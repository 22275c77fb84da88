"""The migrate command."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from registry._log import listed
from registry._tools.cli.common import JsonOption, print_json
from registry._tools.cli.launch import plan_for, variables_for
from registry._tools.cli.watch import ByOption, watched

if TYPE_CHECKING:
    from registry._tools.migrate.tree import Migration


def migrate(
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="PATH | --record -- CMD...", help="A source file or folder is read, not run."
        ),
    ],
    record: Annotated[
        bool,
        typer.Option("--record", help="Run a command, and write what MindSpeed or --by applies."),
    ] = False,
    by: ByOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print a manifest for the register_patch calls in a source tree, or in a command's run."""
    from registry._manifest.document import dump
    from registry._tools.migrate import obstacles, tree

    if by and not record:
        raise typer.BadParameter("--by goes with --record: only a run shows who assigns what.")
    if record:
        migration, warnings, status = _record_package(words, by) if by else _record_mindspeed(words)
        manifest, calls, untranslated = migration
        if status:
            warnings.append(f"the command failed with status {status}, so patches may be missing.")
        summary = f"{calls} patches recorded, {len(untranslated)} left to you."
    elif len(words) > 1:
        raise typer.BadParameter("give one PATH, or --record to run a command.")
    else:
        manifest, calls, untranslated = tree.migrate(Path(words[0]))
        warnings = obstacles.find(manifest, tree.reader_for(Path(words[0])))
        summary = f"{calls} calls translated, {len(untranslated)} left to you."
        if untranslated or warnings:
            summary += " `migrate --record -- CMD` writes what a run really applies."
    if as_json:
        listed = [entry._asdict() for entry in untranslated]
        more = {"warnings": warnings} if warnings else {}
        print_json({"manifest": manifest, "untranslated": listed, **more})
    else:
        print(dump(manifest), end="")
        for label, entries in (("not translated", untranslated), ("warning", warnings)):
            for entry in entries:  # quoted, so that no text of theirs can end the comment
                print(f"# {label}: {json.dumps(str(entry))}")
    print(*untranslated, *warnings, summary, sep="\n", file=sys.stderr)
    raise typer.Exit(1 if untranslated or warnings else 0)


def _record_package(command: list[str], packages: list[str]) -> tuple["Migration", list[str], int]:
    from registry._tools.migrate import recording
    from registry._tools.watch import report

    with watched(command, packages, migrating=True, quiet=True) as (folder, status):
        rows = report.read(folder)
        migration, warnings = recording.read(folder, report.none_by(" or ".join(packages), rows))
    # A process saves each patch at once, but looks for its replacement's name only now and then.
    known = {*migration.manifest["patches"]}
    known.update(entry.reason.partition(":")[0] for entry in migration.untranslated)
    seen = {row.target for row in rows if row.by in packages and row.state != "restored"}
    if lost := sorted(seen - known):
        warnings.append(
            f"left out, as another process or one that was killed has them: {listed(lost)}."
        )
    return migration, warnings, status


def _record_mindspeed(command: list[str]) -> tuple["Migration", list[str], int]:
    from tempfile import TemporaryDirectory

    from registry._tools.command import require, supervise
    from registry._tools.migrate import recording
    from registry._workers.state import RECORD

    require(command)
    request = plan_for("builtin", ["mindspeed"], None, None, None).request
    # An adaptor that imports registry.compat itself needs no MindSpeed.
    patches = tuple(patch._replace(when=None) for patch in request.patches)
    variables = variables_for(request._replace(patches=patches))
    with TemporaryDirectory(prefix="patch-registry-", ignore_cleanup_errors=True) as folder:
        status = supervise(command, variables | {RECORD: folder}, quiet=True)
        if_empty = (
            "the command applied no patches through MindSpeed's manager or registry.compat. It has "
            "to import the adaptor, in a Python that has patch-registry installed. For patches "
            "that are plain assignments, add --by PACKAGE."
        )
        return *recording.read(Path(folder), if_empty), status
