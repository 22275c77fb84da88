"""Edits of functions that are already imported."""

import asyncio
import importlib
import inspect
import linecache
import os.path
import sys
import traceback

import pytest

from registry._source.edit.edits import EditError
from registry._source.edit.recompile import edited, mangled_name
from registry._source.edit.unwrapping import function_behind


@pytest.fixture
def load(project):
    def load(text, name="up"):
        project.write(f"{name}.py", text)
        return importlib.import_module(name)

    return load


def edit(function, find, with_, **values):
    using = {name: mangled_name(name, "fix") for name in values}
    function.__code__ = edited(function.__code__, function.__globals__, [(find, with_, 1)], using)
    function.__globals__.update({using[name]: value for name, value in values.items()})


def test_every_holder_runs_the_edit_and_then_the_original_again(load):
    up = load("""
        def logged(f): return lambda *a: f(*a)
        class Model:
            def step(self, x):
                return (x *  # a comment
                        2)
        class Child(Model): pass
        TABLE = {"step": logged(Model.step)}
        def run(x, step=Model.step): return step(None, x)
    """)
    bound, original, text = up.Child().step, up.Model.step.__code__, inspect.getsource(up.Model)

    def results():
        return {bound(1), up.TABLE["step"](None, 1), up.run(1)}

    edit(up.Model.step, "$X * 2", "triple($X)", triple=lambda x: x * 3)
    assert results() == {3} and not hasattr(up, "triple")
    assert "triple" in inspect.getsource(bound)
    up.Model.step.__code__ = original
    assert results() == {2} and inspect.getsource(bound) in text


def test_two_patches_may_use_one_name_and_either_may_go(load):
    up = load("def f(g): return 1, 2, g")
    original = up.f.__code__
    vars(up).update({mangled_name("g", "a"): "A", mangled_name("g", "b"): "B"})

    def result(*patches):
        code = original
        for patch in patches:
            find = {"a": "1", "b": "2"}[patch]
            code = edited(code, vars(up), [(find, "g", 1)], {"g": mangled_name("g", patch)})
        up.f.__code__ = code
        return up.f("own")

    assert result("a", "b") == ("A", "B", "own")
    assert result("b") == (1, "B", "own")
    assert result("a") == ("A", 2, "own")


def test_a_function_that_has_run_under_a_debugger(load):
    up = load("def f(x): return x.real + 1")

    def trace(*_):
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        assert sum(map(up.f, range(99))) == 4950  # often enough to specialise its bytecode
        edit(up.f, "1", "2")
    finally:
        sys.settrace(previous)
    assert up.f(0) == 2


def test_super_private_names_and_defaults(load):
    up = load("""
        class Base:
            def f(self, x): return x
        class Outer:
            if True:
                class Model(Base):
                    __a, __b = 10, 20
                    def f(self, x=1, *, y=2):
                        return super().f(x + y) + self.__a
    """)
    bound = up.Outer.Model().f
    edit(bound.__func__, "self.__a", "__twice(self.__b)", __twice=lambda x: 2 * x)
    assert bound() == 43
    edit(bound.__func__, "super().f($X)", "$X * 2")
    assert bound() == 46
    edit(bound.__func__, "(x + y) * 2", "super().f(x)")
    assert bound() == 41


def test_a_class_in_a_string_is_not_taken_for_the_functions_own(load):
    up = load('''
        class Real:
            __a = 1
            """
        class Quoted:
            """
            def f(self): return 0
    ''')
    edit(up.Real.f, "0", "self.__a")
    assert up.Real().f() == 1


def test_closures(load):
    up = load("""
        c = "global"
        def make(a, b, c):
            def f():
                return a, b
            return f
    """)
    f, sibling = up.make(1, 2, 3), up.make(4, 5, 6)
    with pytest.raises(EditError, match=r"uses 'c' .* new closure cell"):
        edit(f, "a", "c")
    with pytest.raises(EditError, match="binds 'a'"):
        edit(f, "return a, b", "a = 0\nreturn a, b")
    edit(f, "a", "0")
    assert (f(), sibling()) == ((0, 2), (4, 5))


def test_nested_definitions_keep_their_names_and_can_be_edited(load):
    up = load("""
        from __future__ import annotations
        class A:
            def f(self):
                def g(x: Undefined): return 1
                class B: pass
                return g, B
    """)
    edit(up.A.f, "1", "2")
    g, cls = up.A().f()
    assert (g.__qualname__, cls.__qualname__) == ("A.f.<locals>.g", "A.f.<locals>.B")
    assert g.__annotations__ == {"x": "Undefined"}
    edit(g, "2", "3")
    assert g(0) == 3


def test_generators_and_coroutines(load):
    up = load("""
        import types
        def numbers(): yield 1
        @types.coroutine
        def pause():
            yield
            return 1
        async def stream(): yield await pause()
        async def main(): return [x + 1 async for x in stream()]
    """)
    for function in up.numbers, up.pause, up.main:
        edit(function, "1", "5")
    edit(up.stream, "await $X", "2 * await $X")
    assert list(up.numbers()) == [5]
    assert asyncio.run(up.main()) == [15]


@pytest.mark.skipif(sys.version_info < (3, 12), reason="type parameters came with Python 3.12")
def test_type_parameters(load):
    up = load("""
        def f[T](x: T): return T
        class A[K]:
            def g[V](self): return K, V
            def h(self): return 1
    """)
    edit(up.f, "T", "T.__name__")
    edit(up.A.g, "K, V", "V.__name__")
    assert (up.f(0), up.A().g()) == ("T", "V")
    with pytest.raises(EditError, match="uses 'K'"):
        edit(up.A.h, "1", "K")


@pytest.mark.parametrize("imports", ["import os, sys", "if 1: import os, sys"])
def test_the_code_is_what_python_compiles_from_the_edited_file(load, imports):
    text = f"{imports}\ndef g():\n    import x\ndef f(x):\n    return os.getcwd(), x.a()\n"
    up, written = load(text), load(text.replace("x.a()", "sys.exit(x.b())"), "written")
    edit(up.f, "x.a()", "sys.exit(x.b())")
    assert up.f.__code__ == written.f.__code__


def test_tools_see_the_edited_text(load):
    up = load("""
        import inspect
        def f(x):
            y = 1  # kept
            return y / x
        def g():
            return 1
    """)
    edit(up.f, "y = 1", "y = 2\nx -= 1")
    edit(up.g, "1", "inspect.getmodule(inspect.currentframe())")
    linecache.checkcache()
    assert inspect.getsource(up.f) == "def f(x):\n    y = 2\n    x -= 1  # kept\n    return y / x\n"
    assert inspect.getmodule(up.f) is inspect.getmodule(up.f.__code__) is up.g() is up
    with pytest.raises(ZeroDivisionError) as caught:
        up.f(1)
    frame = traceback.extract_tb(caught.tb)[-1]
    assert (frame.lineno, frame.line) == (6, "return y / x")
    assert up.__file__ in frame.filename


def test_a_cleared_line_cache_never_gives_the_old_text(load):
    up = load("def f(): return 1")
    edit(up.f, "1", "2")
    linecache.clearcache()
    with pytest.raises(OSError):
        inspect.getsource(up.f)
    edit(up.f, "2", "3")
    assert up.f() == 3


def test_repeating_an_edit_keeps_nothing_more(load):
    up = load("def f(): return 1")
    codes = [edited(up.f.__code__, vars(up), [("1", "2", 1)], {}) for _ in range(3)]
    assert len({code.co_filename for code in codes}) == 1
    assert sum(up.__file__ in name for name in linecache.cache) == 2


def test_functions_of_one_file_keep_their_own_texts(load):
    up = load("class A:\n    def f(): return 1\nclass B:\n    def f(): return 1\n")
    edit(up.A.f, "1", "2")
    edit(up.B.f, "1", "2")
    assert inspect.getsource(up.A.f) == inspect.getsource(up.B.f) == "    def f(): return 2\n"


def test_spellings_differ_by_patch():
    assert len({"f", mangled_name("f", "a"), mangled_name("f", "b"), mangled_name("g", "a")}) == 4


def test_a_frozen_module_is_read_from_its_file():
    code = edited(os.path.isabs.__code__, vars(os.path), [("os.fspath(s)", "'/'", 1)], {})
    assert type(edit)(code, vars(os.path))("relative")


@pytest.mark.parametrize(
    "text", ["def f(): return 1 + 3\n", "\ndef f(): return 1 + 2\n", "def f(: return\n", "x = 1\n"]
)
def test_a_file_that_changed_is_refused(load, project, text):
    up = load("def f(): return 1 + 2\n")
    project.write("up.py", text)
    with pytest.raises(EditError, match="changed since it was imported"):
        edit(up.f, "1", "0")


def test_a_change_elsewhere_in_the_file_does_no_harm(load, project):
    up = load("def f(): return 1\n")
    project.write("up.py", "def f(): return 1\ndef g(): pass\n")
    edit(up.f, "1", "0")
    assert up.f() == 0


def test_a_function_that_pytest_rewrote_is_refused():
    def rewritten(x):
        assert x == 1

    with pytest.raises(EditError, match="import hook"):
        edit(rewritten, "1", "2")


@pytest.mark.parametrize(
    ("name", "with_", "message"),
    [
        ("made", "return 2", "has no source"),
        ("short", "return 2", "lambda"),
        ("plain", "yield 1", "generator"),
        ("plain", "return super().plain()", "`super`.*new closure cell"),
        ("plain", "break", "does not compile: 'break' outside loop"),
        ("plain", "await self", "does not compile"),
    ],
)
def test_refusals(load, name, with_, message):
    up = load("""
        class A:
            exec("def made(): return 1")
            short = lambda: 1
            def plain(self): return 1
    """)
    with pytest.raises(EditError, match=message):
        edit(vars(up.A)[name], "return 1", with_)


DECORATED = """
    import contextlib, functools
    TABLE = {}
    def wraps(f): return functools.wraps(f)(lambda *a: f(*a))
    def bare(f): return lambda *a: f(*a)
    def hides(f):
        TABLE["f"] = f
        return lambda *a: TABLE["f"](*a)
    def same_name(g):
        def f(*a): return g(*a)
        return f
    def same_name_wraps(g): return functools.wraps(g)(same_name(g))
    class Keeps:
        def __init__(self, f): self.f = f
    class Base:
        def f(self): "inherited"
    def other(): "mine"
    def make(k):
        def inner(): "mine"; return k
        return inner
    class A:
        @%s
        def f(self): "mine"
        @bare
        def __g(self): "mine"
"""


@pytest.mark.parametrize(
    "decorator",
    [
        "staticmethod",
        "classmethod",
        "property",
        "functools.cached_property",
        "functools.lru_cache",
        "functools.singledispatchmethod",
        "contextlib.contextmanager",
        "functools.wraps(Base.f)",
        "same_name_wraps",
        "lambda f: classmethod(wraps(bare(functools.cache(bare(f)))))",
        "lambda f: wraps(other)",
        "lambda f: make(1)",
    ],
)
def test_the_function_behind_a_decorator(load, decorator):
    members = vars(load(DECORATED % decorator).A)
    assert "mine" in function_behind(members["f"], "f").__code__.co_consts
    assert "mine" in function_behind(members["_A__g"], "_A__g").__code__.co_consts


@pytest.mark.parametrize(
    ("decorator", "message"),
    [
        ("hides", "leaves no way"),
        ("Keeps", "leaves no way"),
        ("same_name", "2 functions"),
        ("lambda f: len", "built in"),
        ("lambda f: str.join", "built in"),
        ("lambda f: Base", "is a class"),
    ],
)
def test_no_function_behind(load, decorator, message):
    with pytest.raises(EditError, match=message):
        function_behind(vars(load(DECORATED % decorator).A)["f"], "f")
