"""A watched job does what it does without `watch`."""

import json
import sys
from importlib.util import find_spec
from pathlib import Path
from textwrap import dedent

import pytest

from tests.support import launch

LOOKS_AT_ITSELF = """
    '''The docstring.'''
    from __future__ import annotations
    import inspect, sys, traceback, lib

    def write(owner):
        owner.name = 1

    def setattr(owner, name, value):
        print("its own setattr", owner is lib.core)

    def order(what):
        print(what)
        return lib.core

    if __name__ == "__main__":
        print(__doc__, __file__, __spec__, sys.argv, sys.path[0], inspect.getsource(write))
        print([name for name, _ in inspect.getmembers(sys.modules[__name__], callable)])
        setattr(lib.core, "a", None)
        order("owner").LIMIT = order("value")
        write(type("Odd", (type(sys),), {"__dict__": None})("odd"))
        for failing in (lambda: write(int), lambda: write(None), lambda: __import__("broken")):
            try:
                failing()
            except Exception:
                traceback.print_exc()
        import raises
"""


def both_ways(project, *words):
    plain = project.run(sys.executable, *words)
    watched = project.cli("watch", "--", sys.executable, *words)
    assert watched.stderr.startswith(plain.stderr), watched.stderr
    assert (watched.returncode, watched.stdout) == (plain.returncode, plain.stdout)
    return plain


def test_output_tracebacks_and_source(lib):
    lib.modules(
        job=LOOKS_AT_ITSELF,
        broken="import lib\nlib.core.a = = 1",
        raises="import lib\nlib.core.a = print\nlib.core.missing.name = 1",
    )
    plain = both_ways(lib, "job.py", "word")
    assert "its own setattr True" in plain.stdout and "SyntaxError" in plain.stderr
    assert "no attribute 'missing'" in plain.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    "ending",
    [
        "import atexit; atexit.register(print, 'at exit')",
        "sys.exit('message')",
        "raise KeyboardInterrupt",
        "sys.excepthook = lambda kind, error, trace: print(trace.tb_next); 1 / 0",
        "sys.setprofile(lambda frame, event, _: print(event)); (lambda: 1)(); sys.setprofile(None)",
        pytest.param(
            "del lib.core.missing",
            marks=pytest.mark.skipif(sys.version_info < (3, 11), reason="it shows one more frame"),
        ),
    ],
)
def test_how_a_script_ends(lib, ending):
    plain = both_ways(lib, "-c", f"import sys, lib; lib.core.a = print; {ending}")
    assert plain.stdout or plain.stderr


def test_an_edit_binds_in_a_function_that_writes_attributes(lib, watch):
    lib.modules(up="def fill(box):\n    box.size = 1\n    return box.size")
    lib.targets("up.fill: {edit: [{find: box.size = 1, with: box.size = 2}]}")
    code = "import up, argparse; print(up.fill(argparse.Namespace()))"
    result, found = watch("-m", "registry", "run", "--", sys.executable, "-c", code)
    assert "2" in result.stderr.splitlines() and ("up.fill", "fix") in found


def test_a_function_that_travels_by_value_runs_without_this_package(lib, watch):
    """As cloudpickle sends it: its code, and the globals that it names."""
    lib.modules(up="def fill(box):\n    box.size = 3")
    send = """if True:
        import marshal, pickle, up
        code = up.fill.__code__
        names = {name: vars(up)[name] for name in code.co_names if name in vars(up)}
        open("sent", "wb").write(marshal.dumps((code, pickle.dumps(names))))
    """
    watch("-c", send)
    receive = """if True:
        import marshal, pickle, sys, types, lib
        sys.modules["registry"] = None
        code, names = marshal.load(open("sent", "rb"))
        types.FunctionType(code, pickle.loads(names))(lib)
        print(lib.size)
    """
    assert lib.python(receive) == "3"


ODD_JOBS = {
    "gives code other globals": """
        import up
        lib.core.a.__code__ = up.fill.__code__
        print(lib.core.a(lib.core.TABLE))
    """,
    "frees what it overwrites": """
        class Large:
            def __call__(self): pass
            def __del__(self): print("freed")
        lib.core.a = Large()
        lib.core.a = None
        lib.core.Model.flag = [Large()]
        lib.core.Model.flag = 1
        print("after")
    """,
    "leaves an object to be finalized at exit": """
        class Log:
            def __del__(self): print("last words")
        lib.core.log = Log()
        lib.core.Model.static = None
    """,
    "has a timeout": """
        def handler(frame, event, _):  # a signal's handler may run in any frame, as this does
            if frame.f_code.co_name in ("_can_be_patched", "following"): raise TimeoutError
        def following(): pass
        try:
            sys.setprofile(handler)
            lib.core.TABLE.size = 1
            following()
        except TimeoutError:
            print("timed out")
    """,
    "has a class that refuses a look": """
        class Touchy(type):
            def __getattribute__(cls, name): raise RuntimeError
        Touchy("Odd", (), {}).size = 1
        print("written")
    """,
    "has no file descriptor left": """
        import resource
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
        lib.core.a = print
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        print("patched")
    """,
    "compiles modules in its own way": """
        from importlib.machinery import SourceFileLoader
        sys.dont_write_bytecode = True
        SourceFileLoader.source_to_code = lambda *_, **__: compile("print('own')", "up", "exec")
        import up
    """,
    "has shown a warning that comes once": """
        import warnings
        warnings.showwarning = lambda *_: print("shown")
        def warn(): warnings.warn("once")
        warn()
        import up
        warn()
    """,
}


@pytest.mark.parametrize("job", ODD_JOBS)
def test_a_job_that(lib, job):
    lib.modules(up="def fill(box):\n    box.size = 3\n    return box.size")
    assert both_ways(lib, "-c", f"import sys, lib\n{dedent(ODD_JOBS[job])}").stdout


def test_a_jitted_function_keeps_its_bytecode(lib):
    lib.modules(
        kernels="""
            def njit(**options): return lambda function: print(function.__code__.co_names)
            @njit(cache=True)
            def fill(record): record.size = 1
        """
    )
    assert both_ways(lib, "-c", "import kernels").stdout == "('size',)\n"


def test_only_watch_reads_its_cache_which_follows_the_source(lib, watch, cache, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    lib.modules(frame="import lib\nlib.core.a = print")
    names = "import frame; print(sorted(vars(frame)))"
    assert "__watch__" in watch("-c", names)[0].stderr
    assert "__watch__" not in lib.python(names)

    files = {file: file.stat().st_ino for file in cache.glob("patch-registry/watch/*")}
    assert ("lib.core.a", "frame") in watch("-c", names)[1]  # though there is a .pyc by now
    assert files and files == {file: file.stat().st_ino for file in files}

    for file in files:
        file.write_bytes(file.read_bytes()[:-1])
    assert ("lib.core.a", "frame") in watch("-c", names)[1]

    lib.modules(frame="import lib\nlib.core.b = print")
    assert list(watch("-c", names)[1]) == [("lib.core.b", "frame")]

    monkeypatch.setenv("XDG_CACHE_HOME", str(lib.root / "frame.py"))  # no folder can be made there
    assert list(watch("-c", names)[1]) == [("lib.core.b", "frame")]


def test_a_slow_first_run_says_so(project):
    project.modules(**{f"part{number}": "" for number in range(60)})
    job = "import time\nfor number in range(60): __import__(f'part{number}')\ntime.sleep(0.3)"
    impatient = "from registry._tools.cli import main, watch; watch.PROGRESS_SECONDS = 0.05; main()"
    command = sys.executable, "-c", impatient, "watch", sys.executable, "-c", job
    assert "modules prepared so far" in project.run(*command).stderr
    assert "modules prepared so far" not in project.run(*command).stderr


@pytest.mark.skipif(not find_spec("torch"), reason="needs torch")
def test_two_ranks_of_fsdp2_have_the_same_losses_eager_and_compiled(tmp_path):
    def train(name, *prefix):
        script = Path(__file__).with_name("fsdp2_job.py")
        output = launch.torchrun(script, tmp_path / name, prefix=prefix)
        return output, [json.loads(Path(f"{tmp_path / name}{r}").read_text()) for r in (0, 1)]

    report, watched = train("watched", sys.executable, "-m", "registry", "watch", "--")
    assert watched == train("plain")[1]
    assert watched[0]["compiled"][-1] < watched[0]["compiled"][0] and watched[0]["graphs"] > 0
    assert "__main__: 1 wrapped, 1 restored" in report and "may be missing" not in report
