import importlib
import os
import subprocess
import sys
import textwrap

import pytest

import registry


class Project:
    """A folder of modules and manifests, on sys.path and current for one test."""

    def __init__(self, root):
        self.root = root

    def write(self, name, text=""):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), encoding="utf-8")
        importlib.invalidate_caches()
        return path

    def modules(self, **sources):
        """`pkg__mod="..."` writes pkg/mod.py; a name that has children is a package."""
        for name, text in sources.items():
            is_package = any(other.startswith(f"{name}__") for other in sources)
            self.write(name.replace("__", "/") + ("/__init__.py" if is_package else ".py"), text)

    def manifest(self, text, name="patches.yaml"):
        return self.write(name, "version: 1\n" + textwrap.dedent(text).lstrip("\n"))

    def targets(self, *lines, name="patches.yaml"):
        """A manifest with one patch, `fix`."""
        body = "".join(f"      {line}\n" for line in lines)
        return self.manifest(f"patches:\n  fix:\n    targets:\n{body}", name)

    def run(self, *command, env=None, timeout=120):
        return subprocess.run(
            [str(word) for word in command],
            cwd=self.root,
            env={**os.environ, **(env or {})},
            capture_output=True,
            text=True,
            timeout=timeout,
        )

    def python(self, code, **keywords):
        """Run code in a new interpreter, and return what it prints."""
        result = self.run(sys.executable, "-c", textwrap.dedent(code), **keywords)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    def cli(self, *arguments, **keywords):
        return self.run(sys.executable, "-m", "registry", *arguments, **keywords)


@pytest.fixture
def project(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("PATCH_REGISTRY_")]:
        monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    before = set(sys.modules)
    yield Project(tmp_path)
    registry.revert()
    registry.clear()
    for name in set(sys.modules) - before:
        if any(tmp_path.glob(f"**/{name.partition('.')[0]}")) or any(
            tmp_path.glob(f"**/{name.partition('.')[0]}.*")
        ):
            del sys.modules[name]


@pytest.fixture
def states():
    """The state of each patch in a report, by default the process's."""

    def read(report=None):
        return {patch.id: patch.state for patch in (report or registry.status()).patches}

    return read
