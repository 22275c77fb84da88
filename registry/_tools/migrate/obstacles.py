"""Why a manifest from `migrate PATH` could not be applied, as far as the sources show it."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from registry._errors import ConstraintError, ManifestError
from registry._manifest import load
from registry._manifest.document import dump
from registry._model import Patch, Target
from registry._plan.conflicts import agree
from registry._plan.plan import make_plan
from registry._plan.request import select
from registry._source.reader.reader import Reader, is_absent
from registry._source.reader.things import Absent, Unknown


def find(manifest: dict[str, Any], reader: Reader) -> list[str]:
    try:
        patches = list(_selected_by_default(manifest))
    except ManifestError as error:
        problems = [line.partition(": ")[2] or line for line in str(error).splitlines()]
    else:
        problems = list(_problems([t for patch in patches for t in patch.targets], reader))
    return [f"the manifest cannot be applied as it is: {text}" for text in dict.fromkeys(problems)]


def _selected_by_default(manifest: dict[str, Any]) -> Iterator[Patch]:
    with TemporaryDirectory(prefix="patch-registry-") as folder:
        file = Path(folder, "patches.yaml")
        file.write_text(dump(manifest), encoding="utf-8")
        request = select(load(file))._replace(folders=())
    for patch in request.patches:
        try:
            yield from make_plan(request._replace(patches=(patch,))).to_bind
        except ConstraintError:
            continue  # it turns on an option that has no default


def _problems(targets: list[Target], reader: Reader) -> Iterator[str]:
    replaced: dict[object, Target] = {}  # by path, and by each definition that a path leads to
    for target in targets:
        for name in filter(None, (target.import_path, None if target.create else target.path)):
            if is_absent(reader.resolve(name)):
                yield f"{name} does not exist."
        if target.action != "wrap":
            things = (t for t in reader.resolve(target.path) if not isinstance(t, Absent | Unknown))
            for key in (target.path, *things):
                earlier, replaced[key] = replaced.get(key), target
                if earlier and not (target.force or agree(earlier, target)):
                    other = "it" if earlier.path == target.path else f"it as {earlier.path}"
                    yield f"{target.path} is replaced after another patch has replaced {other}."
