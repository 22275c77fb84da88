import json
import math
import string
import sys

import pytest

from registry._tools.bisect import minimise, search


@pytest.mark.parametrize("culprits", [[0], [255], [100], [3, 200], [7, 8], [0, 128, 255]])
def test_finds_the_set_in_logarithmic_runs(culprits):
    ids, runs = [f"p{n}" for n in range(256)], []
    wanted = [ids[n] for n in culprits]
    assert minimise(ids, lambda chosen: runs.append(chosen) or chosen >= {*wanted}) == wanted
    assert len(runs) <= len(culprits) * (math.log2(len(ids)) + 1)


@pytest.mark.parametrize(
    ("code", "status", "culprits", "message"),
    [
        ("exit(up.b and up.d)", 1, ["b", "d"], "fails with these together: b, d"),
        ("import registry; registry.apply(); exit(up.c)", 1, ["c"], "fails with: c"),
        ("import time; time.sleep(60 * up.d)", 1, ["d"], "timed out"),
        ("exit(1)", 2, [], "fails with no patches"),
        ("exit(0)", 0, [], "passes with all"),
    ],
)
def test_command(project, code, status, culprits, message):
    project.modules(up="a = b = c = d = 0")
    project.manifest(
        "patches:\n" + "".join(f"  {n}: {{targets: {{up.{n}: {{value: 1}}}}}}\n" for n in "abcd")
    )
    limit = "5" if "sleep" in code else "60"
    command = (sys.executable, "-c", f"import up; print('noise'); {code}")
    result = project.cli("bisect", "--json", "--timeout", limit, "--", *command)
    assert (result.returncode, json.loads(result.stdout)) == (status, {"culprits": culprits})
    assert message in result.stderr


@pytest.mark.parametrize(
    ("to_start", "harmful", "to_finish", "found"),
    [
        ("ab", "m", "", ("m", "ab")),
        ("az", "cx", "", ("cx", "az")),
        ("ab", "m", "z", ("m", "ab")),
        ("ab", "a", "", ("", "ab")),
        ("ab", "", "", ("", "ab")),
    ],
)
def test_what_the_command_needs_is_named_and_not_blamed(to_start, harmful, to_finish, found):
    def trial(chosen):
        if chosen >= {*to_start, *harmful}:
            return "fails"
        return "passes" if chosen >= {*to_start, *to_finish} else "fails differently"

    assert tuple(map("".join, search(list(string.ascii_lowercase), trial))) == found


def test_half_of_a_pair_that_only_works_whole_is_not_blamed():
    def trial(chosen):
        if ("a" in chosen) != ("y" in chosen):
            return "fails differently"
        return "fails" if "m" in chosen else "passes"

    assert search(list(string.ascii_lowercase), trial).culprits == ["m"]


@pytest.mark.parametrize(
    ("code", "status", "verdict"),
    [
        ("assert up.a\nassert not up.a", 2, "No patch was found"),
        ("import os\nif up.b: exec(compile('1/0', str(os.getpid()), 'exec'))", 1, "fails with: b"),
    ],
)
def test_failures_are_told_apart_only_if_they_repeat(project, code, status, verdict):
    project.modules(up="a = b = 0")
    project.manifest(
        "patches:\n" + "".join(f"  {n}: {{targets: {{up.{n}: {{value: 1}}}}}}\n" for n in "ab")
    )
    result = project.cli("bisect", "--", sys.executable, "-c", f"import up\n{code}")
    assert result.returncode == status
    assert verdict in result.stdout


@pytest.mark.parametrize("check", ["assert not up.{}", "up.{} and exit(1)"])
def test_patches_that_only_a_later_run_reaches_are_left_out_too(project, check):
    """Each package applies its patch as it is imported, and the job stops at the first."""
    project.modules(up="a = b = c = 0")
    project.targets("up.a: {value: 1}")
    for name in "bc":
        apply = f"import registry; registry.Registry().apply(manifest='pkg_{name}:patches.yaml')"
        project.write(f"pkg_{name}/__init__.py", apply)
        patches = f"patches: {{late: {{targets: {{up.{name}: {{value: 1}}}}}}}}"
        project.manifest(f"name: pkg_{name}\n{patches}", f"pkg_{name}/patches.yaml")
    lines = ["import up", check.format("a"), "import pkg_b", check.format("b")]
    lines += ["import pkg_c", check.format("c")]
    result = project.cli("bisect", "--json", "--", sys.executable, "-c", "\n".join(lines))
    assert (result.returncode, json.loads(result.stdout)) == (1, {"culprits": ["fix"]})
    assert "with 0 of 3 patches: passes" in result.stderr
