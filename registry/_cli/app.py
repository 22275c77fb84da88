"""The commands in one place, and what becomes of their errors."""

import sys

import typer

from registry._cli import manifest, upgrade
from registry._errors import PatchError

app = typer.Typer(
    help="Declarative, validated and reversible monkey patches.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    manifest.init,
    manifest.plan,
    manifest.explain,
    manifest.schema,
    upgrade.lock,
    upgrade.check,
):
    app.command()(command)


def main() -> None:
    """Exit status: 0 fine, 1 findings, 2 bad input."""
    try:
        app(prog_name="patch-registry")
    except (PatchError, OSError) as error:
        print(error, file=sys.stderr)
        sys.exit(2)
