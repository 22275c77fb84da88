import json
import sys

import pytest


@pytest.fixture
def audited(project):
    project.modules(
        up="""
            def hot(): pass
            def cold(): pass
            def lost(): pass
            class Layer:
                def __init__(self, size): self.size = size
                @staticmethod
                def static(): pass
            LIMIT = 1
            class Early(Layer): pass
            TABLE = {"hot": hot}
            def with_default(function=hot): pass
            def make(function): return lambda: function()
            closed = make(hot)
        """,
        unused="def f(): pass",
        fixes="""
            import up
            def new(): pass
            def passing(original): return lambda: original()
            class Layer(up.Layer): pass
        """,
        train="""
            import multiprocessing, pickle, up
            def work():
                up.hot()
                if FORKED: up.lost = print
            FORKED = __name__ == "__main__"
            if __name__ == "__main__":
                print("its own output")
                pickle.loads(pickle.dumps(up.hot))()
                for method in ("fork", "spawn"):
                    process = multiprocessing.get_context(method).Process(target=work)
                    process.start()
                    process.join()
                assert up.Layer(3).size == 3
                up.Layer.static()
        """,
    )
    project.targets(
        "up.hot: {wrap: fixes.passing}",
        "up.cold: fixes.new",
        "up.lost: fixes.new",
        "up.Layer: fixes.Layer",
        "up.Layer.static: fixes.new",
        "up.LIMIT: {value: 2}",
        "unused.f: fixes.new",
    )
    return project


def test_audit_counts_across_processes_and_names_what_had_no_effect(audited):
    result = audited.cli("run", "--audit", "--json", "--", sys.executable, "train.py")
    assert result.returncode == 0, result.stderr
    audit = json.loads(result.stdout)
    assert {row["target"]: (row["state"], row["calls"]) for row in audit["targets"]} == {
        "up.hot": ("called", 3),
        "up.cold": ("never called", 0),
        "up.lost": ("displaced", 0),
        "up.Layer": ("called", 1),
        "up.Layer.static": ("called", 1),
        "up.LIMIT": ("bound", 0),
        "unused.f": ("never bound", 0),
    }
    assert {(row["target"], row["holder"]) for row in audit["references"]} == {
        ("up.hot", "up.TABLE['hot']"),
        ("up.hot", "a default argument of up.with_default"),
        ("up.hot", "the closure of up.closed"),
        ("up.Layer", "subclass up.Early"),
    }


def test_text_goes_to_standard_error(audited):
    result = audited.cli("run", "--audit", "--", sys.executable, "train.py")
    assert result.stdout == "its own output\n"
    assert "never called  fix: up.cold" in result.stderr


def test_without_the_flag_the_replacement_itself_is_bound(audited):
    code = "import up, fixes; print(up.cold is fixes.new)"
    assert audited.cli("run", "--", sys.executable, "-c", code).stdout == "True\n"


def test_counted_class_refuses_what_it_refused_and_forked_workers_are_no_finding(project):
    project.modules(up="class Plain: pass", fixes="class Plain: pass")
    project.targets("up.Plain: fixes.Plain")
    code = "import os, up\nif not os.fork(): os._exit(0)\nos.wait()\nup.Plain(1)"
    errors = project.cli("run", "--audit", "--", sys.executable, "-c", code).stderr
    assert "TypeError" in errors
    assert "did not exit normally" not in errors


def test_a_launchers_wait_for_an_import_is_not_why_a_workers_target_was_skipped(project):
    project.modules(up="def a(): pass\ndef b(): pass", fixes="def new(): pass", unused="f = 1")
    project.targets(
        "up.a: fixes.new",
        "up.b: {replace: fixes.new, when: {python: '<3'}}",
        "unused.f: fixes.new",
    )
    launcher = "import subprocess, sys; subprocess.run([sys.executable, '-c', 'import up'])"
    result = project.cli("run", "--audit", "--json", "--", sys.executable, "-c", launcher)
    details = {row["target"]: row["detail"] for row in json.loads(result.stdout)["targets"]}
    assert "<3" in details["up.b"]
    assert [path for path, detail in details.items() if "waits" in detail] == ["unused.f"]
    assert "import of up" not in details["unused.f"]


def audit_of(project, code, flag="--audit"):
    result = project.cli("run", flag, "--json", "--", sys.executable, project.write("job.py", code))
    assert result.returncode == 0, result.stderr
    return {row["target"]: row for row in json.loads(result.stdout)["targets"]}


def test_calls_that_are_passed_on_are_counted_by_reason_and_not_compared(project):
    project.modules(
        up="def half(x): return x / 2\ndef third(x): return x / 3\ndef outer(x): return third(x)",
        fixes="""
            import registry
            def fused(original):
                def call(x):
                    if x <= 0:
                        return registry.passed_on(original, "negative" if x else "zero")(x)
                    return x * 0.5
                return call
            def passing(original): return lambda x: original(x)
        """,
    )
    project.targets(
        *(f"up.{name}: {{wrap: fixes.fused, compare: true}}" for name in ("half", "third")),
        "up.outer: {wrap: fixes.passing, compare: true}",
    )
    code = "import up\nfor x in (-1., -1., -1., 0., 2.): up.half(x)\nup.outer(-3.)"
    rows = audit_of(project, code, "--compare").values()
    assert [(row["calls"], row["passed_on"], row["compare"]["agrees"]) for row in rows] == [
        (5, {"negative": 3, "zero": 1}, True),
        (1, {"negative": 1}, None),
        (1, {}, True),
    ]
    text = project.cli("run", "--audit", "--", sys.executable, "job.py").stderr
    assert "5 calls       fix: up.half (5 calls, 3 passed on: negative; 1 passed on: zero)" in text
    assert "passed on     fix: up.third" in text


def test_edits_count_the_calls_through_any_holder(project):
    project.modules(up='def loss(x):\n    "Its text."\n    return x + 1 + 2\nTABLE = [loss]')
    edits = {name: f"{{edit: {{find: '{n}', with: '{n}0'}}}}" for name, n in (("a", 1), ("b", 2))}
    project.manifest(
        f"patches: {{a: {{targets: {{up.loss: {edits['a']}}}}}, "
        f"b: {{targets: {{up.lo*: {edits['b']}}}}}}}"
    )
    code = "import inspect, up; assert up.TABLE[0](0) == up.loss(0) == 30"
    code += "; assert '_count' not in inspect.getsource(up.loss)"
    result = project.cli("run", "--audit", "--json", "--", sys.executable, "-c", code)
    assert result.returncode == 0, result.stderr
    assert [row["calls"] for row in json.loads(result.stdout)["targets"]] == [2, 2]


def test_pattern_without_a_match_and_a_borrowed_member_are_not_misread(project):
    project.modules(
        up="def gate(self): return 1\nclass Experts: pass\nExperts.gate = gate",
        fixes="def plus(original): return lambda self: original(self) + 1",
    )
    project.targets(
        "up.*.gate: {wrap: fixes.plus}", "up.*.absent: {wrap: fixes.plus, optional: true}"
    )
    code = "import up; assert up.Experts().gate() == 2"
    text = project.cli("run", "--audit", "--", sys.executable, "-c", code).stderr
    assert "never bound   fix: up.*.absent (nothing that was imported matches it)" in text
    assert "called once" in text
    assert "not reached" not in text


def test_callable_objects_behave_as_themselves(project):
    project.modules(
        up="tick = act = method = cached = builtin = lambda: 0",
        fixes="""
            import functools
            class Ticker:
                count = 0
                def __call__(self): self.count += 1
                def read(self): return self.count
            tick = Ticker()
            act, method, cached = functools.partial(max, 0), tick.read, functools.cache(abs)
            builtin = max
        """,
    )
    names = ("tick", "act", "method", "cached", "builtin")
    project.targets(*(f"up.{name}: {{replace: fixes.{name}, aliases: none}}" for name in names))
    code = """
        import pickle, up, fixes
        up.tick()
        assert up.tick is fixes.tick and up.method.__self__ is up.tick
        assert up.tick.count == up.method() == pickle.loads(pickle.dumps(up.tick)).count == 1
        class Layer:
            act, builtin = staticmethod(up.act), up.builtin
        assert (Layer().act(-1), Layer().builtin(1, 2), up.cached(-1)) == (0, 2, 1)
        up.cached.cache_clear()
        assert up.act.func is max and up.act.args == (0,)
        assert pickle.loads(pickle.dumps(up.builtin)) is max
        assert pickle.loads(pickle.dumps(up.act)).args == (0,)
        Layer.act, Layer.plain = up.act, fixes.act
        assert hasattr(Layer().act, "__self__") == hasattr(Layer().plain, "__self__")
    """
    assert [row["calls"] for row in audit_of(project, code).values()] == [1] * 5


def test_family_that_like_left_out_is_named_unless_another_target_binds_it(project):
    project.modules(
        zoo="",
        zoo__a="def norm(x): return x / 2",
        zoo__b="def norm(x): return x / 3",
        zoo__c="def norm(x): return x / 4",
        fixes="def norm(x): return x",
    )
    project.targets(
        "zoo.*.norm: {replace: fixes.norm, like: zoo.a.norm}",
        "zoo.*.nor*: {replace: fixes.norm, like: zoo.b.norm}",
    )
    rows = audit_of(project, "from zoo import a, b, c")
    assert {path: row["state"] for path, row in rows.items()} == {
        "zoo.a.norm": "never called",
        "zoo.b.norm": "never called",
        "zoo.c.norm": "never bound",
    }
    text = project.cli("run", "--audit", "--", sys.executable, "job.py").stderr
    assert "never bound   fix: zoo.c.norm (it is unlike the reference" in text


def test_patches_of_one_model_are_counted_and_do_not_travel(project):
    project.modules(up="class Layer:\n    def forward(self): pass")
    code = """
        import registry, up, warnings
        registry.register_patch("up.Layer.forward", lambda self: 1)
        registry.apply(on=(layer := up.Layer()))
        layer.forward(), up.Layer().forward()
        with warnings.catch_warnings(record=True) as caught:
            registry.worker_env()
        assert "do not get what is applied on a Layer" in str(caught[0].message)
    """
    assert audit_of(project, code)["up.Layer.forward"]["calls"] == 1


def test_compiled_job_has_no_further_graph_break(project):
    pytest.importorskip("torch")
    project.modules(
        up="""
            import torch
            def act(x): return x * 2
            def declined(x): return x * 2
            def edited(x): return x * 2
            class Layer(torch.nn.Module):
                def forward(self, x): return x
        """,
        fixes="""
            import registry, torch, up
            def act(x): return x + x
            def declining(original): return lambda x: registry.passed_on(original, "always")(x)
            class Layer(up.Layer):
                def forward(self, x): return x + 1
        """,
    )
    project.targets(
        "up.act: {replace: fixes.act, compare: true}",
        "up.declined: {wrap: fixes.declining, compare: true}",
        "up.edited: {edit: {find: '2', with: '3'}}",
        "up.Layer: fixes.Layer",
    )
    code = """
        import torch, up
        layer = up.Layer()
        def step(x): return layer(up.edited(up.declined(up.act(x))))
        assert torch.compile(step, fullgraph=True, backend="eager")(torch.ones(1)) == 13
    """
    rows = audit_of(project, code, "--compare")
    assert {(row["state"], row["compiled"]) for row in rows.values()} == {("called", True)}
    assert rows["up.declined"]["passed_on"] == {"always": 1}
