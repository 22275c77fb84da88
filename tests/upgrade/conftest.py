import json
import os
import sys
import textwrap
import zipfile
from types import SimpleNamespace

import pytest

from registry._source.reader.definition import define
from registry._source.reader.finder import Finder
from registry._source.reader.reader import Reader


def _write(folder, files):
    for name, text in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), encoding="utf-8")
    return folder


@pytest.fixture
def read(tmp_path_factory):
    """`read(files)` gives a function from a dotted name to its definition in those files."""

    def read(files):
        files = {"up.py": files} if isinstance(files, str) else files
        folder = _write(tmp_path_factory.mktemp("source"), files)
        reader = Reader(Finder(first=[str(folder)]))
        return lambda path, **options: define(reader, path, **options)

    return read


class Project:
    """A user's folder, with a site directory and a local wheel index of its own."""

    def __init__(self, root, capsys):
        self.root, self.site, self.index = root / "project", root / "site", root / "index"
        self.lock_file = self.root / "patches.lock"
        self._capsys = capsys
        for folder in (self.root, self.site, self.index):
            folder.mkdir()

    def write(self, files):
        _write(self.root, files)

    def manifest(self, targets, fixes="def anything(*args, **kwargs): ...", **patch):
        """One patch called `fix`. A list of targets are all replaced by something that fits."""
        if not isinstance(targets, dict):
            targets = dict.fromkeys(targets, "fixes.anything")
        patches = {"fix": {"reason": "A test.", "targets": targets, **patch}}
        text = json.dumps({"version": 1, "patches": patches})
        self.write({"patches.yaml": text, "fixes.py": fixes})

    def install(self, files, version="1.0", name="up-dist"):
        files = self._with_metadata(files, name, version, f"{name.replace('-', '_')}.dist-info")
        _write(self.site, files)

    def wheel(self, files, version="1.0", name="up-dist", tag="py3-none-any"):
        stem = f"{name.replace('-', '_')}-{version}"
        files = self._with_metadata(files, name, version, f"{stem}.dist-info")
        files[f"{stem}.dist-info/WHEEL"] = f"Wheel-Version: 1.0\nTag: {tag}\n"
        path = self.index / f"{stem}-{tag}.whl"
        with zipfile.ZipFile(path, "w") as archive:
            for file, text in files.items():
                archive.writestr(file, textwrap.dedent(text))
        return str(path)

    def _with_metadata(self, files, name, version, info):
        files = {"up/__init__.py": files} if isinstance(files, str) else files
        return {
            **files,
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
            f"{info}/RECORD": "".join(f"{file},,\n" for file in files),
        }

    def run(self, *arguments):
        from registry._tools.cli import main

        self._capsys.readouterr()
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sys, "argv", ["patch-registry", *arguments])
            try:
                status = main()
            except SystemExit as stop:
                status = stop.code
        out, err = self._capsys.readouterr()
        return SimpleNamespace(status=status or 0, out=out, err=err)

    def lock(self, *arguments):
        result = self.run("lock", *arguments)
        assert result.status == 0, result.err
        return json.loads(self.lock_file.read_text())["targets"]

    def check(self, *arguments):
        result = self.run("check", "--json", *arguments)
        assert result.status in (0, 1), result.err
        result.data = json.loads(result.out)
        result.rows = {row["target"]: row for row in result.data.get("targets", ())}
        result.states = {target: row["state"] for target, row in result.rows.items()}
        return result


@pytest.fixture
def project(tmp_path, monkeypatch, capsys):
    project = Project(tmp_path, capsys)
    for name in [name for name in os.environ if name.startswith(("PIP_", "PATCH_REGISTRY_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(project.index))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.syspath_prepend(project.site)
    monkeypatch.chdir(project.root)
    return project
