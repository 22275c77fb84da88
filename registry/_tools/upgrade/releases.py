"""What `--against` names, as folders of source: a requirement, a wheel or a source folder."""

import tempfile
import zipfile
import zlib
from collections.abc import Callable, Mapping
from importlib.metadata import Distribution, distributions
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from registry._errors import LockError
from registry._source.reader.finder import COMPILED
from registry._tools.upgrade.fetch import download

Progress = Callable[[str], None]

# pip takes a name with one of these endings for a file, and builds it.
_ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".bz2", ".tbz", ".xz", ".txz", ".tlz", ".lz", ".lzma")


class Release(NamedTuple):
    """Source to read in place of an installed package."""

    given: str  # as the user wrote it
    label: str
    modules: Mapping[str, tuple[str, ...]]  # top-level name -> the folders that hold it
    distributions: tuple[Distribution, ...]


def obtain(given: str, scratch: Path, progress: Progress) -> Release:
    """Whatever has to be downloaded or unpacked goes under `scratch`."""
    path = Path(given).expanduser()
    if given and path.is_dir():
        return _from_folder(given, path.resolve())
    work = Path(tempfile.mkdtemp(dir=scratch))
    if given.endswith(".whl") and path.is_file():
        return _from_wheel(given, path, work)
    requirement = _requirement(given)
    progress(f"Fetching {given}")
    return fetch(requirement, work)


def fetch(requirement: Requirement, work: Path, *, waits_for_index: bool = True) -> Release:
    return _from_wheel(
        str(requirement), download(requirement, work, waits_for_index=waits_for_index), work
    )


def _requirement(given: str) -> Requirement:
    try:
        requirement = Requirement(given)
    except InvalidRequirement:
        requirement = None
    name = (requirement.name if requirement else given).lower()
    if name.endswith(_ARCHIVES):
        raise LockError(f"--against {given}: only wheels are read. Unpack it and give the folder.")
    if requirement is None or name.endswith(".whl"):
        raise LockError(
            f"--against {given}: there is no such wheel or folder, and it is not a requirement "
            "such as 'accelerate==1.16.0'."
        )
    return requirement


def _from_wheel(given: str, wheel: Path, work: Path) -> Release:
    root = work / "unpacked"
    try:
        with zipfile.ZipFile(wheel) as archive:
            for member in archive.infolist():
                if member.filename.endswith(COMPILED):
                    # Only the name matters, and the contents can be gigabytes: an empty folder
                    # stands in, which `extract` keeps inside the root as it does any member.
                    archive.extract(zipfile.ZipInfo(f"{member.filename}/"), root)
                elif member.filename.endswith((".py", ".dist-info/METADATA")):
                    archive.extract(member, root)
    except (OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise LockError(f"--against {given}: cannot read the wheel: {error}.") from None
    roots = [root, *root.glob("*.data/purelib"), *root.glob("*.data/platlib")]
    found = _distributions(roots)
    if not found:
        raise LockError(f"--against {given}: this is not a wheel, as it has no METADATA.")
    return Release(given, f"{found[0].name} {found[0].version}", _modules(roots), found)


def _from_folder(given: str, folder: Path) -> Release:
    package = folder
    while (package.parent / "__init__.py").exists():
        package = package.parent
    if (folder / "__init__.py").exists() and package.name.isidentifier():
        return Release(given, given, {package.name: (str(package.parent),)}, ())
    roots = [folder / "src", folder] if (folder / "src").is_dir() else [folder]
    return Release(given, given, _modules(roots), _distributions(roots))


def _distributions(roots: list[Path]) -> tuple[Distribution, ...]:
    found = [*distributions(path=list(map(str, roots)))]
    found += [Distribution.at(root) for root in roots if (root / "PKG-INFO").is_file()]
    return tuple({name: one for one in found if (name := name_of(one))}.values())


def name_of(distribution: Distribution) -> str | None:
    """The normalized name, unless the metadata is broken."""
    for file in ("METADATA", "PKG-INFO"):
        for line in (distribution.read_text(file) or "").splitlines():
            if line.startswith("Name:"):
                return canonicalize_name(line.removeprefix("Name:").strip())
    return None


def _modules(roots: list[Path]) -> dict[str, tuple[str, ...]]:
    names = {
        name
        for root in roots
        for path in root.glob("*")
        if (name := path.name.partition(".")[0]).isidentifier() and _holds_code(path)
    }
    return dict.fromkeys(sorted(names), tuple(map(str, roots)))


def _holds_code(path: Path) -> bool:
    suffixes = (".py", *COMPILED)
    if path.suffix:
        return path.suffix in suffixes
    return any(inner.suffix in suffixes for inner in path.rglob("*"))
