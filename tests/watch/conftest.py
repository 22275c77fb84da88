import json
import sys

import pytest


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def watch(project):
    """Run Python under `watch --json`. Gives its result, and the patches by target and package."""

    def run(*words, options=(), status=0):
        result = project.cli("watch", "--json", *options, "--", sys.executable, *words)
        assert result.returncode == status, result.stderr
        assert "patches may be missing" not in result.stderr
        patches = json.loads(result.stdout)["patches"]
        return result, {(patch["target"], patch["by"]): patch for patch in patches}

    return run


@pytest.fixture
def lib(project):
    project.modules(
        lib="from . import core, user",
        lib__user="from .core import a, b",
        lib__core="""
            def a(): return "a"
            def b(): return "b"
            def c(): return "c"
            def d(): return "d"
            def e(): return "e"
            LIMIT = 1
            class Base:
                def inherited(self): return "inherited"
            class Model(Base):
                flag = False
                def forward(self): return "forward"
                @staticmethod
                def static(): return "static"
                @classmethod
                def make(cls): return "make"
            class Norm:
                def forward(self): return "norm"
            class Table:
                def get(self): return "get"
            TABLE = Table()
        """,
    )
    return project
