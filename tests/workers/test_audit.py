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
