import json
import math
import sys

import pytest

from registry._tools.bisect import minimise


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
