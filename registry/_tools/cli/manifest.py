"""The commands that write or read a manifest: init, plan, explain, schema."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from registry._errors import ConflictError, ConstraintError, ManifestError, suggest
from registry._model import ambiguity, meanings
from registry._tools.cli.common import (
    DisableOption,
    EnableOption,
    JsonOption,
    ManifestOption,
    OptionsOption,
    ProfileOption,
    parse_options,
    print_json,
)

SCHEMA_FILE = "patches.schema.json"
STARTER = f"""\
# yaml-language-server: $schema=./{SCHEMA_FILE}
version: 1
include: [builtin]  # the bundled profiles

profiles:
  default:
    description: What registry.apply() applies when no profile is named.
    extends: []  # for example [npu-fsdp2]
    patches: [example]

patches:
  example:
    reason: Shows the form of a patch. Replace it with your own.
    enabled: false
    when:
      python: ">=3.10"
    targets:
      # What to patch: what to bind. A module beside this file can hold your replacements.
      statistics.mean: statistics.fmean
"""


def init(manifest: ManifestOption = None, as_json: JsonOption = False) -> None:
    """Write a starter manifest, and the schema that editors check it with."""
    from registry._manifest.schema import json_schema

    file = Path(manifest or "patches.yaml").expanduser()
    schema_file = file.with_name(SCHEMA_FILE)
    if file.exists():
        raise ManifestError(f"{file} exists already. Name another file with -m.")
    file.parent.mkdir(parents=True, exist_ok=True)
    schema_file.write_text(json.dumps(json_schema(), indent=2) + "\n", encoding="utf-8")
    file.write_text(STARTER, encoding="utf-8")
    if as_json:
        print_json({"manifest": str(file), "schema": str(schema_file)})
    else:
        print(f"Wrote {file} and {schema_file}. Next: patch-registry plan")


def schema(as_json: JsonOption = True) -> None:
    """Print the manifest's JSON Schema, which is JSON with or without --json."""
    from registry._manifest.schema import json_schema

    print_json(json_schema())


def plan(
    manifest: ManifestOption = None,
    profile: ProfileOption = None,
    option: OptionsOption = None,
    enable: EnableOption = None,
    disable: DisableOption = None,
    check: Annotated[
        bool, typer.Option("--check", help="Exit with status 1 if apply would refuse here.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Show what would apply on this machine, and why. Imports no target and no replacement."""
    from registry._manifest import load
    from registry._plan.plan import make_plan
    from registry._plan.request import read_request
    from registry._runtime.status import forecast

    try:
        options = parse_options(option, manifest)
        planned = make_plan(read_request(profile, manifest, options, enable, disable))
    except (ConflictError, ConstraintError) as refusal:
        print(refusal, file=sys.stderr)
        raise typer.Exit(1 if check else 2) from None
    report = forecast(planned)
    print(json.dumps(report.to_dict(), indent=2) if as_json else report)
    if check and any(fails for _, _, fails in planned.obstacles()):
        raise typer.Exit(1)
    if not (report.patches or profile or as_json):
        for known in load(manifest).profiles.values():
            print(f"  -p {known.name:<20}{known.description or ''}".rstrip(), file=sys.stderr)


def explain(
    patch_id: Annotated[str, typer.Argument(metavar="ID")],
    manifest: ManifestOption = None,
    profile: ProfileOption = None,
    option: OptionsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show everything about one patch, and whether it would apply here."""
    from registry._manifest import load
    from registry._manifest.document import dump
    from registry._plan.switches import as_names
    from registry._tools.explain import explanation

    declared = load(manifest)
    found = meanings(patch_id, declared.patches, declared.name)
    if len(found) > 1:
        raise ManifestError(f"{declared.file}: {ambiguity(patch_id, found)}")
    if not found:
        near = suggest(patch_id, declared.patches)
        raise ManifestError(f"{declared.file}: there is no patch {patch_id!r}.{near}")
    facts = explanation(declared, found[0], as_names(profile), parse_options(option, manifest))
    if as_json:
        print_json(facts)
    else:
        shown = {key: value for key, value in facts.items() if value not in (None, "", [], {})}
        print(dump(shown), end="")
