"""The migrate command."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from registry._tools.cli.common import JsonOption, print_json


def migrate(
    path: Annotated[Path, typer.Argument(help="A source file or folder. It is read, not run.")],
    as_json: JsonOption = False,
) -> None:
    """Print a manifest for the register_patch calls in a source tree."""
    from registry._manifest.document import dump
    from registry._tools.migrate import tree

    manifest, calls, untranslated = tree.migrate(path)
    if as_json:
        print_json({"manifest": manifest, "untranslated": [u._asdict() for u in untranslated]})
    else:
        print(dump(manifest), end="")
        for entry in untranslated:  # quoted, so that no text of theirs can end the comment
            print(f"# not translated: {json.dumps(str(entry))}")
    for entry in untranslated:
        print(entry, file=sys.stderr)
    print(f"{calls} calls translated, {len(untranslated)} left to you.", file=sys.stderr)
    raise typer.Exit(1 if untranslated else 0)
