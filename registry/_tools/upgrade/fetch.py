"""Downloads one wheel with the user's own pip and its configuration. Nothing is ever built."""

import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.requirements import Requirement
from packaging.tags import Tag
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from registry._errors import LockError


def download(requirement: Requirement, folder: Path, *, waits_for_index: bool = True) -> Path:
    """A wheel that meets the requirement, for this Python and platform if there is one."""
    wanted = f"{requirement.name}{requirement.specifier}"
    if requirement.url:
        if not urlsplit(requirement.url).path.endswith(".whl"):
            raise LockError(
                f"cannot fetch {requirement}: pip would have to build it. "
                "Give a wheel, or a folder with its source."
            )
        wanted = requirement.url
    log = folder / "pip.log"
    options = ["--dest", str(folder), "--log", str(log)]
    if not waits_for_index:
        options += ["--retries", "0", "--timeout", "10"]
    failure = _pip([*options, wanted])
    if failure and (foreign := _foreign_wheel(requirement, log)):
        version, tag = foreign
        pinned = wanted if requirement.url else f"{requirement.name}=={version}"
        failure = _pip([*options, *_as_if_on(tag), pinned])
    if failure:
        raise LockError(
            f"cannot fetch a wheel of {requirement}: {failure} Check the version and pip's "
            "configuration, or give a wheel file or a source folder."
        )
    return next(folder.glob("*.whl"))


def _pip(arguments: Sequence[str]) -> str | None:
    """Runs `pip download`, and returns its complaint if it fails."""
    if find_spec("pip"):
        pip = [sys.executable, "-m", "pip"]
    elif program := shutil.which("pip"):
        pip = [program]
    else:
        return "pip is not installed."
    # An sdist would run its build backend even to be downloaded.
    fixed = ["--no-deps", "--only-binary", ":all:", "--ignore-requires-python", "--no-input"]
    done = subprocess.run(
        [*pip, "download", "--disable-pip-version-check", *fixed, *arguments],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode == 0:
        return None
    lines = done.stderr.strip().splitlines() or [f"it ended with status {done.returncode}"]
    errors = [line.removeprefix("ERROR: ") for line in lines if line.startswith("ERROR: ")]
    trouble = " It could not connect to the index." if "Retrying (" in done.stderr else ""
    complaint = errors[0] if errors else lines[-1]
    # It lists every version that it knows, which can be hundreds.
    complaint = re.sub(r"(from versions:) .*((?:, [^,]+){8}\))", r"\1 ...\2", complaint)
    return f'pip says "{complaint}".{trouble}'


def _foreign_wheel(requirement: Requirement, log: Path) -> tuple[Version, Tag] | None:
    """The newest matching wheel that pip saw and passed over. Only its log tells of those."""
    seen: dict[Version, Tag] = {}
    text = log.read_text(encoding="utf-8", errors="replace") if log.exists() else ""
    for filename in sorted(set(re.findall(r"[\w.!+%-]+\.whl", text))):
        try:
            name, version, _, tags = parse_wheel_filename(unquote(filename))
        except ValueError:
            continue
        if name == canonicalize_name(requirement.name):
            seen[version] = min(tags, key=str)
    best = max(requirement.specifier.filter(seen), default=None)
    return None if best is None else (best, seen[best])


def _as_if_on(tag: Tag) -> list[str]:
    implementation, python = tag.interpreter[:2], tag.interpreter[2:]
    return [
        f"--implementation={implementation}",
        f"--python-version={python}",
        f"--abi={tag.abi}",
        f"--platform={tag.platform}",
    ]
