"""`like` beside other patches: a kernel never cuts out someone's change to the code."""

import importlib
import pickle
import sys
import warnings

import pytest

import registry

MODEL = """
    SHIFT = 1
    def half(x): return x / 2
    class MLP:
        def _shifted(self, x): return x + SHIFT
        def forward(self, x): return self._shifted(half(x))
"""
KERNEL = "zoo.*.MLP.forward: {wrap: fixes.fused, like: zoo.reference.MLP.forward}"
# What a user's patch changes, and what `forward(6)` then gives.
CHANGES = {
    "zoo.mine.MLP.forward: {edit: {find: half(x), with: x}}": 7,
    "zoo.mine.MLP.forward: fixes.hundred": 100,
    "zoo.mine.half: fixes.third": 3,
    "zoo.mine.half: {edit: {find: '2', with: '6'}}": 2,
    "zoo.mine.half: {wrap: fixes.negated}": -2,
    "zoo.mine.MLP._shifted: fixes.hundred": 100,
    "zoo.mine.SHIFT: {value: 5}": 8,
}
ASSIGNMENTS = {
    "mine.MLP.forward = lambda self, x: 100": 100,
    "below = mine.MLP.forward\n"
    "mine.MLP.forward = functools.wraps(below)(lambda self, x: -below(self, x))": -4,
    "mine.half = lambda x: x / 3": 3,
    "mine.MLP._shifted = lambda self, x: 100": 100,
    "mine.SHIFT = 5": 8,
    "class MLP:\n    def forward(self, x): return 100\nmine.MLP = MLP": 100,
    "class MLP(mine.MLP):\n    def forward(self, x): return 100\nmine.MLP = MLP": 100,
}


@pytest.fixture
def mine(project):
    project.modules(
        zoo="",
        zoo__reference=MODEL,
        zoo__mine=MODEL,
        fixes="""
            def fused(original): return lambda self, x: "fused"
            def hundred(self, x): return 100
            def third(x): return x / 3
            def negated(original): return lambda *args: -original(*args)
            def marked(original): return lambda *args: f"marked {original(*args)}"
        """,
    )
    project.manifest(f"patches: {{kernel: {{targets: {{{KERNEL}}}}}}}", "kernel.yaml")
    return importlib.import_module("zoo.mine")


def match():
    return registry.status()["kernel"].targets[0]


@pytest.mark.parametrize("kernel_comes", ["first", "last"])
@pytest.mark.parametrize(("line", "result"), CHANGES.items())
def test_match_is_skipped_for_as_long_as_a_patch_changes_its_code(
    project, mine, line, result, kernel_comes
):
    project.targets(line)
    names = ["kernel.yaml", "patches.yaml"]
    with pytest.warns(registry.PatchWarning, match="zoo.mine.MLP.forward.*patch 'fix'") as caught:
        applied = {
            name: registry.apply(manifest=name)
            for name in (names if kernel_comes == "first" else names[::-1])
        }
    assert len(caught) == 1
    assert (mine.MLP().forward(6), match().state) == (result, "skipped")
    assert "patch 'fix'" in match().detail
    applied["patches.yaml"].revert()
    assert (mine.MLP().forward(6), match().state) == ("fused", "applied")


@pytest.mark.parametrize(("assignment", "result"), ASSIGNMENTS.items())
def test_match_that_someone_has_assigned_to_is_skipped(project, mine, assignment, result):
    project.modules(framework=f"import functools\nfrom zoo import mine\n{assignment}")
    importlib.import_module("framework")
    with pytest.warns(registry.PatchWarning, match="is replaced by"):
        registry.apply(manifest="kernel.yaml")
    assert (mine.MLP().forward(6), match().state) == (result, "skipped")
    assert "SHIFT" in assignment or "framework" in match().detail


def test_function_that_someone_has_assigned_to_is_skipped(project, mine):
    project.targets("zoo.*.half: {wrap: fixes.negated, like: zoo.reference.half}")
    mine.half = importlib.import_module("fixes").third
    with pytest.warns(registry.PatchWarning, match="zoo.mine.half .it is replaced by fixes"):
        assert registry.apply().report["fix"].state == "skipped"


def test_class_that_someone_replaces_later_is_named_at_exit(project, mine):
    project.modules(framework="class MLP:\n    def forward(self, x): return 100")
    code = "import registry, framework, zoo.mine; registry.apply(manifest='kernel.yaml')"
    errors = project.run(sys.executable, "-c", f"{code}; zoo.mine.MLP = framework.MLP").stderr
    assert "its class is replaced by one of framework: zoo.mine.MLP.forward" in errors


@pytest.mark.parametrize(("assignment", "result"), list(ASSIGNMENTS.items())[2:])
def test_later_assignment_to_a_helper_is_not_cut_out(project, mine, assignment, result):
    registry.apply(manifest="kernel.yaml")
    project.modules(framework=f"from zoo import mine\n{assignment}")
    importlib.import_module("framework")
    assert (mine.MLP().forward(6), match().state) == (result, "skipped")


def test_apply_again_does_not_bind_over_what_overwrote_the_match(mine):
    registry.apply(manifest="kernel.yaml")
    mine.MLP.forward = lambda self, x: 100
    assert "apply again" not in registry.status()["kernel"].detail
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        registry.apply(manifest="kernel.yaml")
    assert (mine.MLP().forward(6), match().state) == (100, "skipped")


def test_subclass_with_a_helper_of_its_own_keeps_it(mine):
    class Heir(mine.MLP):
        def _shifted(self, x):
            return "own"

    registry.apply(manifest="kernel.yaml")
    assert (Heir().forward(6), mine.MLP().forward(6)) == ("own", "fused")
    own = mine.MLP()
    own._shifted = lambda x: "instance"
    assert own.forward(6) == "instance"
    assert pickle.loads(pickle.dumps(mine.MLP.forward)) is mine.MLP.forward


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("order", [1, -1])
def test_other_wrappers_lie_on_top(project, mine, order):
    project.targets("zoo.mine.MLP.forward: {wrap: fixes.marked}")
    for name in ["kernel.yaml", "patches.yaml"][::order]:
        registry.apply(manifest=name)
    assert mine.MLP().forward(6) == "marked fused"
