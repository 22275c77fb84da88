"""The patch's own side of `check`: names of parameters, imports, and which file is read."""

import pytest

MLP = """
    class MLP:
        def forward(self, x, scale=1): ...
    class OtherMLP:
        def forward(self, x, scale=1): ...
"""
RENAMED = "def forward(self, hidden, scale=1): ..."
WRAPPER = "def wrapper(original):\n    return lambda self, hidden, scale=1: 0"


@pytest.mark.parametrize(
    "targets",
    [
        {"up.MLP.forward": "fixes.forward"},
        {"up.MLP.forward": {"wrap": "fixes.wrapper"}},
        {"up.*MLP.forward": "fixes.forward"},
        {"up.*MLP.forward": {"replace": "fixes.forward", "like": "up.MLP.forward"}},
    ],
)
def test_locking_accepts_a_renamed_parameter_and_says_so(project, targets):
    project.install(MLP)
    project.manifest(targets, f"{RENAMED}\n{WRAPPER}")
    before = project.check()
    assert before.status == 1
    assert "If no caller passes 'x' by name" in before.out
    assert "the replacement has x as hidden" in project.run("lock").out
    after = project.check("--fail-on", "unknown")
    assert (after.status, set(after.states.values())) == (0, {"ok"})

    project.manifest(targets, f"{RENAMED}\n{WRAPPER}".replace("scale", "factor"))
    assert project.check().status == 1  # a further one, since the lock


@pytest.mark.parametrize(
    "parameters",
    [
        "scale, x=1",
        "hidden",
        "hidden, bias, scale=1",
        "*, hidden",
    ],
)
def test_locking_accepts_no_other_misfit(project, parameters):
    project.install(MLP)
    project.manifest({"up.MLP.forward": "fixes.forward"}, f"def forward(self, {parameters}): ...")
    assert "renamed" not in project.lock()["up.MLP.forward"]
    assert project.check().states == {"up.MLP.forward": "signature"}


def test_an_accepted_name_hides_no_other_fault(project):
    project.install(MLP)
    fixes = WRAPPER.replace("original", "original, *, level")
    project.manifest({"up.MLP.forward": {"wrap": "fixes.wrapper"}}, fixes)
    project.lock()
    assert "needs the option 'level'" in project.check().rows["up.MLP.forward"]["detail"]


@pytest.mark.parametrize(
    ("statement", "fails"),
    [
        ("from up import Gone", True),
        ("from up.gone import f", True),
        ("from up.gone import *", True),
        ("import up.gone", True),
        ("import helpers", True),
        ("from up import f, inner", False),
        ("import torch_npu.anything", False),
        ("from up import Created", False),
        ("try:\n    from up import Gone\nexcept ImportError:\n    pass", False),
        ("import typing\nif typing.TYPE_CHECKING:\n    from up import Gone", False),
    ],
)
def test_a_replacement_whose_module_imports_what_is_gone(project, statement, fails):
    project.install({"up/__init__.py": "def f(): ...", "up/inner.py": ""})
    project.write({"helpers.py": "from up import Gone"})
    targets = {"up.f": "fixes.f", "up.Created": {"value": 1, "create": True}}
    project.manifest(targets, f"{statement}\ndef f(): ...")
    row = project.check().rows["up.f"]
    assert (row["state"], row["fails"]) == (("missing", True) if fails else ("ok", False))
    assert ("fixes.f cannot be imported: line 1 of" in row["detail"]) == fails


def test_a_name_that_a_third_package_lacks_is_only_unknown(project):
    project.install({"up.py": "def f(): ...", "third.py": "# C code fills this module."})
    project.manifest({"up.f": "fixes.f"}, "from third import Type\ndef f(): ...")
    result = project.check()
    assert (result.status, result.states) == (0, {"up.f": "unknown"})


def test_imports_are_read_from_the_release_that_is_checked(project):
    project.install("def f(): ...\nclass Output: ...")
    project.manifest({"up.f": "fixes.f"}, "from up import Output\ndef f(): ...")
    assert project.check().status == 0
    moved = {"up/__init__.py": "def f(): ...", "up/outputs.py": "class Output: ..."}
    detail = project.check("--against", project.wheel(moved, "2.0")).rows["up.f"]["detail"]
    assert "up.outputs.Output" in detail


def test_a_file_beside_the_manifest_does_not_hide_an_installed_package(project, monkeypatch):
    manifest = "version: 1\npatches: {fix: {reason: A test., targets: {up.f: backend.ops.f}}}"
    project.install(
        {
            "up.py": "def f(): ...",
            "backend/__init__.py": "",
            "backend/ops.py": "def f(): ...",
            "frame/__init__.py": "",
            "frame/backend.py": "",
            "frame/patches.yaml": manifest,
        }
    )
    assert project.check("-m", "frame:patches.yaml").states == {"up.f": "ok"}

    project.write({"backend.py": ""})  # nor from a replacement that merely imports it
    project.manifest({"up.f": "fixes.f"}, "from backend.ops import f")
    monkeypatch.chdir(project.index)
    assert project.check("-m", str(project.root / "patches.yaml")).states == {"up.f": "ok"}
