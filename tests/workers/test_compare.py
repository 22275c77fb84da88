"""`run --compare` on plain Python. test_compare_torch.py has tensors and layers."""

import json
import re
import sys
import textwrap
from itertools import pairwise
from types import SimpleNamespace

import pytest

from registry._tools.audit.isolation import thread
from tests.support.trials import compared


def declare(project, up, fixes, **tolerances):
    """Each function of `fixes` replaces its namesake in `up`, or the `forward` of that class."""
    project.modules(up=up, fixes=fixes)
    names = re.findall(r"^def (\w+)", textwrap.dedent(fixes), re.MULTILINE)
    paths = {name: f"up.{name}.forward" if name.istitle() else f"up.{name}" for name in names}
    lines = (
        f"{path}: {{replace: fixes.{name}, compare: {tolerances.get(name, 'true')}}}"
        for name, path in paths.items()
    )
    project.targets(*lines)


def compare(project, code):
    project.write("job.py", code)
    done = project.cli("run", "--compare", "--json", "--", sys.executable, "job.py")
    assert done.returncode == 0, done.stderr
    audit = json.loads(done.stdout, parse_constant=pytest.fail)
    return {
        t["target"].split(".")[1]: t["compare"] | {"counted": t["calls"]} for t in audit["targets"]
    }


def test_plain_python_is_compared_without_importing_torch(project):
    declare(
        project,
        """
        import pathlib, random, time
        class Box:
            __slots__ = ("item",)
            def __init__(self, item): self.item = item
        def same(x): return {"a": [x, Box(0.1 + 0.2)], "b": float("nan")}
        def nested(): return {"a": [1, Box("x")]}
        def kind(): return [1]
        def loose(): return 1.0
        def strict(): return 0.1 + 0.2
        def popping(items, box): box.item += 1; return items.pop()
        def effect(items): items.append(1)
        def draw(): return random.random()
        def raising(): raise SystemExit("no card")
        def lazy(): yield 1
        def reading(items): return list(items)
        def slow(): time.sleep(0.02)
        def outer(): return same(1)["a"][0]
        def unused(): pass
        class Bare: pass
        def marking(bare): bare.marks = getattr(bare, 'marks', 0) + 1
        def path(): return pathlib.Path('a', 'b')
        """,
        """
        import pathlib, random, up
        def same(x): return {"a": [x, up.Box(0.3)], "b": float("nan")}
        def nested(): return {"a": [1, up.Box("y")]}
        def kind(): return (1,)
        def loose(): return 1.05
        def strict(): return 0.3
        def popping(items, box): return items[-1]
        def effect(items): items.append(2)
        def draw(): return random.random()
        def raising(): return 1
        def lazy(): yield 1
        def reading(items): return [*items]
        def slow(): pass
        def outer(): return 1
        def marking(bare): bare.marks = getattr(bare, 'marks', 0) + 1
        def path(): return pathlib.Path('a/b')
        def unused(): pass
        """,
        loose="{rtol: 0.1}",
        strict="{atol: 0}",
    )
    found = compare(
        project,
        """
        import random, sys, up
        for x in (*[1] * 5, "another shape"): up.same(x)
        up.nested(), up.kind(), up.loose(), up.strict(), up.outer()
        up.slow(), up.slow(), up.slow()
        items, box = [1, 2], up.Box(0)
        assert (up.popping(items, box), items, box.item) == (2, [1, 2], 0)
        up.effect(items)
        assert items == [1, 2, 2]
        up.marking(bare := up.Bare()), up.path()
        assert bare.marks == 1
        random.seed(0)
        twin = random.Random(0)
        assert (up.draw(), random.random()) == (twin.random(), twin.random())
        assert (up.raising(), list(up.lazy()), up.reading(iter("ab"))) == (1, [1], ["a", "b"])
        assert not {"torch", "numpy"} & set(sys.modules)
        """,
    )
    assert {name: result["agrees"] for name, result in found.items()} == {
        **dict.fromkeys(("same", "loose", "draw", "slow", "outer"), True),
        **dict.fromkeys(("marking", "path"), True),
        **dict.fromkeys(("nested", "kind", "strict", "effect", "popping"), False),
        **dict.fromkeys(("raising", "lazy", "reading", "unused"), None),
    }
    assert (found["same"]["calls"], found["same"]["counted"]) == (4, 6)
    assert found["loose"]["max_error"] == pytest.approx(0.05)
    assert found["slow"]["speedup"] > 1
    assert found["loose"]["speedup"] is None  # it would rest on one call
    assert found["popping"]["detail"] == "items[1] is there, and the original leaves none"
    assert found["nested"]["detail"].startswith("the result['a'][1].item has the value 'y'")
    assert found["raising"]["detail"] == "the original raised SystemExit: no card"


def test_one_process_that_disagrees_counts_though_it_ends_by_os_exit(project):
    declare(project, "def f(x): return x", "def f(x): return abs(x)")
    job = "import os, up\nup.f(1)\nif not os.fork(): up.f(-1); os._exit(0)\nos.wait()\nos._exit(0)"
    found = compare(project, job)["f"]
    assert (found["calls"], found["agrees"], found["max_error"]) == (2, False, 2)


def test_the_replacements_error_reaches_the_job_and_the_status_is_the_jobs(project):
    declare(project, "def f(): pass", "def f(): raise KeyError('mine')")
    done = project.cli("run", "--compare", "--", sys.executable, "-c", "import up; up.f()")
    assert done.returncode == 1
    assert "KeyError: 'mine'" in done.stderr
    assert "not compared  fix: up.f" in done.stderr


@pytest.mark.parametrize(("flag", "key"), [("--audit", "true"), ("--compare", "false")])
def test_it_takes_both_the_flag_and_the_key(project, flag, key):
    declare(project, "def f(): print('original')", "def f(): pass", f=key)
    done = project.cli("run", flag, "--", sys.executable, "-c", "import up; up.f()")
    assert (done.returncode, done.stdout) == (0, "")
    assert ("no target has `compare: true`" in done.stderr) == (flag == "--compare")


def test_a_patterns_matches_are_counted_and_those_that_disagree_are_named(project):
    project.modules(
        up="".join(f"def f{n}(): return {n == 7}\n" for n in range(100)),
        fixes="def new(): return False",
    )
    project.targets("'up.f*': {replace: fixes.new, compare: true}")
    code = "import up\nfor n in range(60): getattr(up, f'f{n}')()"
    done = project.cli("run", "--compare", "--", sys.executable, "-c", code)
    _, calls, agreeing, wrong = done.stderr.splitlines()
    assert calls == "  60 calls      fix: up.f* (matches: 60 called, 40 never called)"
    assert agreeing.startswith("  agrees        fix: up.f* (59 matches, 59 compared, max error 0")
    assert wrong.startswith("  DISAGREES     fix: up.f7 (1 compared, max error 1")


def test_what_a_call_writes_is_compared_and_the_job_is_as_without_the_flag(project):
    both = """
        def calling(callback): callback(1)
        def logging(owner): owner.file.write("once"); return 1
        def holding(owner): return owner.size
        def careful(owner):
            try: owner.file.write("!")
            except Exception: return 0
        def closing(handle): handle.steps += 1
        def reordering(table): table["b"] = 2
        def getting(queue): return queue.get()
    """
    declare(
        project,
        textwrap.dedent(both)
        + "def cache(x, past): past.append(x); return sum(past)\n"
        + "def over(row): return [2 * x for x in row]\n"
        + "def silent(callback): callback(1)\n"
        + "def keeping(owner, n): return n\n"
        + "def once(): return 1\n",
        textwrap.dedent(both)
        + "def cache(x, past): return sum(past) + x\n"
        + "def over(row): row[:] = [2 * x for x in row]; return row\n"
        + "def silent(callback): pass\n"
        + "def keeping(owner, n): owner.cached = n; return n\n"
        + "def once(): CALLS.append(1); return 1\nCALLS = []\n",
    )
    found = compare(
        project,
        """
        import fixes, functools, queue, types, up
        class Handle:
            steps = 0
            def __del__(self): pass
        class Ordered(dict):
            def __init__(self): self.order = []
            def __setitem__(self, key, value):
                self.order.append(key), super().__setitem__(key, value)
            def clear(self): self.order.clear(), super().clear()
        def main():
            up.cache(1, []), up.over([1, 2])
            seen = []
            ways = seen.append, lambda x: seen.append(x), functools.partial(list.append, seen)
            for callback in ways: up.calling(callback)
            up.silent(ways[1])
            assert seen == [1, 1, 1]
            with open("log", "w") as file:
                owner = types.SimpleNamespace(file=file, size=3)
                up.logging(owner), up.holding(owner), up.careful(owner)
            assert open("log").read() == "once!"
            for n in range(3): up.keeping(owner, n), up.once()
            up.closing(handle := Handle())
            table = Ordered(); table["a"] = 1; up.reordering(table)
            assert (handle.steps, table.order, fixes.CALLS) == (1, ["a", "b"], [1, 1, 1])
            jobs = queue.Queue(); jobs.put(1)
            assert up.getting(jobs) == 1
        main()
        """,
    )
    assert {name: result["agrees"] for name, result in found.items()} == {
        **dict.fromkeys(("calling", "holding", "reordering", "keeping", "once"), True),
        **dict.fromkeys(("cache", "over", "silent"), False),
        **dict.fromkeys(("logging", "careful", "closing", "getting"), None),
    }
    assert (found["calling"]["calls"], found["keeping"]["calls"]) == (3, 3)
    assert found["cache"]["detail"] == "past[0] is missing, which the original leaves"
    assert (
        found["careful"]["detail"] == "it uses owner.file, a TextIOWrapper, which cannot be copied"
    )


def zero(value):
    return 0


@pytest.mark.parametrize(
    ("usual", "rare"),
    [
        (True, False),
        (1, 2),
        (0.0, 0.1),
        ("mean", "sum"),
        (None, 1),
        ([1], [1, 1]),
        ({"causal": True}, {"causal": False}),
        (SimpleNamespace(causal=True), SimpleNamespace(causal=False)),
    ],
)
def test_a_call_that_differs_in_one_setting_is_compared(usual, rare):
    trials = compared(lambda value: int(value == rare), zero, *[(usual,)] * 100, (rare,))
    assert trials[-1].agrees is False


def test_samples_are_few_and_spread_over_the_whole_job():
    steps = [(step,) for step in range(10_000)]
    trials = compared(lambda step: step, zero, *steps)
    sampled = [trial.forward_error for trial in trials]
    assert len(sampled) < 50
    assert all(later <= 1.3 * earlier + 4 for earlier, later in pairwise([*sampled, len(steps)]))


def test_a_call_that_is_passed_on_is_not_compared_and_uses_up_no_sample():
    def declining(x):
        thread.passed_on += x < 0
        return 0

    assert len(compared(declining, zero, *[(-1,)] * 20, *[(1,)] * 3)) == 3
    rehearsed = []
    assert not compared(declining, lambda x: rehearsed.append(x), *[(-1,)] * 10_000)
    assert len(rehearsed) < 200
