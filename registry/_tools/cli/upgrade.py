"""The commands `lock` and `check`."""

import gc
import os
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from registry._bundle import BUILTIN_MANIFEST, CHECKOUT
from registry._errors import LockError
from registry._model import Manifest, Patch
from registry._tools.cli.common import JsonOption, ManifestOption, ProfileOption, print_json

AgainstOption = Annotated[
    list[str] | None,
    typer.Option(
        "--against",
        metavar="X",
        help="Read this in place of the installed package: a requirement, a wheel or a source "
        "folder. May be repeated.",
    ),
]


class Threshold(str, Enum):
    missing = "missing"
    signature = "signature"
    changed = "changed"
    unknown = "unknown"
    advice = "advice"


def lock(
    manifest: ManifestOption = None,
    profile: ProfileOption = None,
    against: AgainstOption = None,
    as_json: JsonOption = False,
) -> None:
    """Record what upstream looks like, in patches.lock beside the manifest."""
    from registry._manifest import lockfile
    from registry._tools.upgrade.locking import build_lock
    from registry._tools.upgrade.releases import obtain
    from registry._tools.upgrade.upstream import Upstream

    loaded, patches, path = _load(manifest, profile)
    if loaded.file == BUILTIN_MANIFEST and not _maintains_builtin(manifest):
        raise LockError(
            "there is no manifest of yours here, and the bundled one has its own lock. "
            "Give one with -m, or write one with 'patch-registry init'."
        )
    old = lockfile.read(path) or lockfile.Lock()
    with _workspace() as scratch:
        releases = [obtain(given, scratch, _progress) for given in against or ()]
        for release in releases:
            Upstream(loaded, [release]).require_bearing()
        new, outcomes = build_lock(loaded, patches, Upstream(loaded, releases), old)
    lockfile.write(path, new)
    if as_json:
        print_json({"lock": path, "targets": [outcome._asdict() for outcome in outcomes]})
        return
    own = {
        t.path
        for p in patches
        if p.file != BUILTIN_MANIFEST or p.file == loaded.file
        for t in p.targets
    }
    for outcome in outcomes:
        if outcome.state == "missing" or (outcome.state == "unknown" and outcome.target in own):
            print(f"{outcome.state:<10}{outcome.target}: {outcome.detail}")
        elif outcome.state == "locked" and outcome.detail:
            print(f"{'accepted':<10}{outcome.target}: {outcome.detail}")
    counts = Counter(outcome.state for outcome in outcomes)
    totals = ", ".join(f"{count} {state}" for state, count in counts.most_common())
    print(f"Wrote {path}: {totals or 'no targets'}.")


def check(
    manifest: ManifestOption = None,
    profile: ProfileOption = None,
    against: AgainstOption = None,
    fail_on: Annotated[
        Threshold, typer.Option(help="The mildest result that gives exit status 1.")
    ] = Threshold.changed,
    diff: Annotated[
        bool, typer.Option(help="Show what changed. The locked version is fetched if need be.")
    ] = True,
    every: Annotated[bool, typer.Option("--all", help="List every target.")] = False,
    markdown: Annotated[
        bool, typer.Option("--markdown", help="Print Markdown, for a pull request.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Compare the patches with upstream's source, importing neither."""
    from registry._manifest import lockfile
    from registry._tools.upgrade import render
    from registry._tools.upgrade.agreement import agreements
    from registry._tools.upgrade.checking import Checker
    from registry._tools.upgrade.diffs import LockedSource
    from registry._tools.upgrade.releases import obtain
    from registry._tools.upgrade.report import Weight
    from registry._tools.upgrade.upstream import Upstream

    if markdown and as_json:
        raise typer.BadParameter("give either --markdown or --json, not both.")
    loaded, patches, path = _load(manifest, profile)
    locked = lockfile.read(path)
    sources = list(dict.fromkeys(against or ()))
    several = len(sources) > 1
    reports = []
    with _workspace() as scratch:
        source = LockedSource(loaded, scratch, _progress) if diff and not several else None
        for number, given in enumerate(sources, 1):
            if several:
                _progress(f"[{number}/{len(sources)}] Checking against {given}")
            upstream = Upstream(loaded, [obtain(given, scratch, _progress)])
            gc.collect()  # the syntax trees of the release before
            upstream.require_bearing()
            report = Checker(loaded, upstream, locked, source).check(patches, given_only=several)
            reports.append(report)
        if not sources:
            reports.append(Checker(loaded, Upstream(loaded), locked, source).check(patches))

    least = Weight[fail_on.name.upper()]
    table = agreements(patches, reports) if several else None
    if as_json and table is not None:
        results = [report.to_dict(least) for report in reports]
        print_json({"results": results, "ranges": [row.to_dict() for row in table]})
    elif as_json:
        print_json(reports[0].to_dict(least))
    elif markdown:
        print(render.markdown(reports, table, least, every=every))
    else:
        typer.echo(render.text(reports, table, least, every=every))
    if any(report.fails(least) for report in reports):
        raise typer.Exit(1)


def _load(
    manifest: str | None, profiles: Sequence[str] | None
) -> tuple[Manifest, list[Patch], str]:
    """The manifest, the patches to look at, and the path of the lock."""
    from registry._manifest import load
    from registry._manifest.lockfile import lock_path
    from registry._plan.request import select
    from registry._plan.switches import as_names

    loaded = load(manifest)
    patches = select(loaded, as_names(profiles)).patches if profiles else loaded.patches.values()
    return loaded, list(patches), lock_path(loaded.file or BUILTIN_MANIFEST)


@contextmanager
def _workspace() -> Iterator[Path]:
    """A folder for downloads. Meanwhile the collector rests: syntax trees keep it busy in vain."""
    thresholds = gc.get_threshold()
    gc.set_threshold(0)
    try:
        with tempfile.TemporaryDirectory(prefix="patch-registry-") as folder:
            yield Path(folder)
    finally:
        gc.set_threshold(*thresholds)


def _maintains_builtin(manifest: str | None) -> bool:
    """Falling back to the bundled manifest from some other folder must not rewrite its lock."""
    return CHECKOUT is not None and (manifest is not None or os.path.realpath(".") == CHECKOUT)


def _progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
