"""The options and output that several commands share."""

import json
import re
from contextlib import suppress
from functools import cache, partial
from typing import Annotated, Any

import typer

from registry._errors import ManifestError

ManifestOption = Annotated[
    str | None,
    typer.Option(
        "--manifest",
        "-m",
        metavar="FILE",
        help="FILE or package:path. Default: $PATCH_REGISTRY_MANIFEST, ./patches.yaml, builtin.",
    ),
]
ProfileOption = Annotated[
    list[str] | None,
    typer.Option("--profile", "-p", metavar="NAME", help="A profile. May be repeated."),
]
OptionsOption = Annotated[
    list[str] | None,
    typer.Option("--option", "-o", metavar="KEY=VALUE", help="An option. May be repeated."),
]
EnableOption = Annotated[
    list[str] | None, typer.Option("--enable", metavar="ID", help="Add or enable a patch.")
]
DisableOption = Annotated[
    list[str] | None, typer.Option("--disable", metavar="ID", help="Leave a patch out.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def print_json(data: Any) -> None:
    print(json.dumps(data, indent=2))


def parse_options(pairs: list[str] | None, manifest: str | None = None) -> dict[str, Any]:
    """Numbers, booleans and [lists] are read as in a manifest. Anything else is text.

    So is a decimal for an option that the manifest has in quotes: release 8.10 is not 8.1.
    """
    from registry._manifest import load
    from registry._manifest.document import Document
    from registry._plan.options import has_quoted_decimal

    declared = cache(partial(load, manifest))  # only a decimal needs it
    options: dict[str, Any] = {}
    for pair in pairs or ():
        key, equals, text = pair.partition("=")
        name = key.strip()
        if not (name and equals):
            raise ManifestError(f"-o takes KEY=VALUE, not {pair!r}.")
        value: Any = text
        if re.fullmatch(r"\[.*\]|[-+.]?\w[\w.+-]*", text):
            with suppress(ManifestError):  # `[a-z]+[0-9]` only looks like a list
                value = Document(f"-o {name}", text).data
        if isinstance(value, float) and has_quoted_decimal(declared(), name):
            value = text
        options[name] = value
    return options
