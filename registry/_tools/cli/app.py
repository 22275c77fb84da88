"""The commands in one place, and what becomes of their errors."""

import sys
import warnings
from collections.abc import Callable
from io import TextIOWrapper
from typing import Annotated

import typer

from registry._errors import PatchError
from registry._tools.cli import bisect, manifest, migrate, run, upgrade, watch

app = typer.Typer(
    help="Declarative, validated and reversible monkey patches.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
command: Callable[..., None]
for command in (manifest.init, manifest.plan, manifest.explain, manifest.schema):
    app.command()(command)
for command in (upgrade.lock, upgrade.check, migrate.migrate):
    app.command()(command)
for command in (run.run, bisect.bisect, watch.watch):
    # Options after the first word of CMD are its own, with or without the `--`.
    app.command(context_settings={"allow_interspersed_args": False})(command)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("patch-registry"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the release.")
    ] = False,
) -> None:
    pass


def main() -> None:
    """Exit status: 0 fine, 1 findings, 2 bad input."""
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="patch-registry")
    except (PatchError, OSError) as error:
        print(error, file=sys.stderr)
        sys.exit(2)
