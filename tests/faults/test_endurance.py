"""Threads, forks, many cycles, and whole libraries."""

import pytest

BUSY = """
    import faulthandler, importlib, os, sys, threading, registry
    faulthandler.dump_traceback_later(90, exit=True)
    sys.setswitchinterval(1e-5)
    names, errors, stop = [f"m{n}" for n in range(4)], [], threading.Event()
    registry.apply().revert()

    def repeat(work):
        def loop():
            try:
                while not stop.is_set():
                    work()
            except BaseException as error:
                errors.append(error)
                raise
        thread = threading.Thread(target=loop, daemon=True)
        thread.start()
        return thread
"""


@pytest.fixture
def busy(project):
    """Wrappers whose factories import, which is what deadlocks under a plain lock."""
    project.modules(
        **{f"m{n}": "import time\ntime.sleep(0.001)\ndef f(): return 'f'" for n in range(4)},
        fixes="""
            def w(original):
                for n in range(4):
                    __import__(f"m{n}")
                return lambda: f"w({original()})"
        """,
    )
    project.targets(*(f"m{n}.f: {{wrap: fixes.w}}" for n in range(4)))
    return project


def test_threads_import_while_another_applies_and_reverts(busy):
    code = """
    for _ in range(40):
        for name in names:
            sys.modules.pop(name, None)
        threads = [threading.Thread(target=__import__, args=[name]) for name in names * 2]
        for thread in threads[:5]:
            thread.start()
        registry.apply()
        for thread in threads[5:]:
            thread.start()
        if _ % 2:
            registry.revert()
        for thread in threads:
            thread.join()
        seen = {sys.modules[name].f() for name in names}
        assert seen == {"f" if _ % 2 else "w(f)"}, (seen, str(registry.status()))
        registry.revert()
    print("done")
    """
    assert busy.python(BUSY + code) == "done"


def test_fork_in_the_middle_leaves_the_child_usable(busy):
    code = """
    import m0, m1, m2, m3
    thread = repeat(lambda: registry.apply().revert())
    for _ in range(25):
        if not (child := os.fork()):
            import signal
            signal.alarm(30)
            registry.apply()
            patched = m0.f()
            registry.revert()
            hooks = [finder for finder in sys.meta_path if "registry" in type(finder).__module__]
            os._exit(0 if (patched, m0.f(), hooks) == ("w(f)", "f", []) else 1)
        assert os.waitpid(child, 0)[1] == 0
    stop.set()
    thread.join()
    print(errors)
    """
    assert busy.python(BUSY + code) == "[]"


def test_a_thousand_cycles_do_not_grow_memory(project):
    project.modules(up="def f(): pass\nclass C:\n def m(self): pass")
    code = """
        import gc, sys, registry, up
        for path in ("up.f", "up.C.m"):
            registry.register_patch(path, lambda original: lambda: original(), wrap=True)
        registry.register_patch("up.absent.op", print, create_dummy=True)

        def cycles(count):
            for _ in range(count):
                registry.apply().revert()
            sys._clear_type_cache()
            gc.collect()
            return sys.getallocatedblocks()

        start = cycles(1100)  # Python 3.10 gives a function its inline caches at call 1,024
        print(cycles(1000) - start)
    """
    assert int(project.python(code)) < 200  # one object lost in each cycle would be 1,000


EVERYTHING = """
    import functools, importlib, sys, types, warnings
    warnings.simplefilter("ignore")
    import registry, torch.nn, accelerate, megatron.core

    def bindings():
        found = {}
        for name, module in list(sys.modules.items()):
            for key, value in object.__getattribute__(module, "__dict__").items():
                found[name, key] = value
                if issubclass(type(value), type):
                    found.update(((name, key, member), raw) for member, raw in vars(value).items())
        return found

    def passing(original):
        return functools.wraps(original)(lambda *args, **kwargs: original(*args, **kwargs))

    LIBRARIES = ("torch.nn", "accelerate", "megatron.core")
    KINDS = (types.FunctionType, staticmethod, classmethod, property)
    registry.apply().revert()
    before, paths = bindings(), {}
    for (module, *names), value in before.items():
        public = not any(name.startswith("_") for name in names)
        if public and type(value) in KINDS and module.startswith(LIBRARIES):
            if before[module, names[0]].__module__ == module:
                paths[(module, *names)] = ".".join([module, *names])
    for path in paths.values():
        registry.register_patch(path, passing, wrap=True)
    report = registry.apply().report
    assert {patch.state for patch in report.patches} == {"applied"}
    during = bindings()
    for key in paths:
        assert during[key] is not before[key] and type(during[key]) is type(before[key]), key
    assert torch.nn.Linear(2, 3)(torch.zeros(2)).shape == (3,)
    registry.revert()
    after = bindings()
    theirs = [key for key in before if not key[0].startswith(("__main__", "registry"))]
    print(len(paths), [key for key in theirs if after.get(key, ...) is not before[key]])
"""


def test_every_public_function_of_three_libraries_comes_back(project):
    pytest.importorskip("megatron")
    count, changed = project.python(EVERYTHING).split(maxsplit=1)
    assert (int(count) > 2000, changed) == (True, "[]")
