"""Edits in a manifest. `tests/edits` has how they match and compile."""

import importlib
import inspect
import itertools
import json
import random
import sys

import pytest

import registry

UP = """
    import functools
    def logged(f):
        @functools.wraps(f)
        def call(*args): return f(*args)
        return call
    @logged
    def f(x):
        a = x + 1
        b = a * 2
        return b - 3
    class Base:
        def step(self, x): return x + 1
    class Heir(Base): pass
    TABLE = {"f": f}
"""
TRIPLE = "{edit: [{find: $X * 2, with: triple($X)}], using: {triple: fixes.triple}}"


@pytest.fixture
def up(project):
    project.modules(
        up=UP,
        fixes="""
            def triple(x): return x * 3
            def negated(original): return lambda x: -original(x)
        """,
    )
    return importlib.import_module("up")


def apply(project, name, target):
    project.manifest(f"patches: {{{name}: {{targets: {{up.f: {target}}}}}}}", f"{name}.yaml")
    return registry.apply(manifest=f"{name}.yaml")


def edit(find, with_):
    return json.dumps({"edit": {"find": find, "with": with_}})


def without_using(module):
    return {name: value for name, value in vars(module).items() if "_using_" not in name}


def test_every_holder_runs_the_edit_and_revert_leaves_only_what_it_used(project, up):
    names, code, hook = dict(vars(up)), up.f.__wrapped__.__code__, sys.excepthook
    with apply(project, "a", TRIPLE) as transaction:
        assert (up.f, up.f(1), up.TABLE["f"](1)) == (names["f"], 3, 3)
        assert "triple" in inspect.getsource(up.f)
        assert transaction.report["a"].targets == (("up.f", "applied"),)
    assert (without_using(up), sys.excepthook) == (names, hook)
    assert up.f.__wrapped__.__code__ is code


def test_edit_binds_at_import_and_holds_over_a_reload(project, up):
    del sys.modules["up"]
    apply(project, "a", TRIPLE)
    up = importlib.import_module("up")
    old = up.f
    importlib.reload(up)
    assert (old(1), up.f(1)) == (3, 3)
    registry.revert()
    assert (old(1), up.f(1)) == (1, 1)


@pytest.mark.parametrize("seed", range(5))
def test_edits_and_a_wrapper_apply_and_revert_in_any_order(project, up, seed):
    forms = {
        "a": edit("$X + 1", "$X + 10"),
        "b": TRIPLE,
        "c": edit("return $X - 3", "return $X - 7"),
        "w": "{wrap: fixes.negated}",
    }
    names, code, chance, applied = (
        dict(vars(up)),
        up.f.__wrapped__.__code__,
        random.Random(seed),
        {},
    )
    for name in chance.choices(list(forms), k=20):
        if name in applied:
            applied.pop(name).revert()
        else:
            applied[name] = apply(project, name, forms[name])
        a, b, c, w = (name in applied for name in forms)
        assert up.f(1) == (-1 if w else 1) * ((11 if a else 2) * (3 if b else 2) - (7 if c else 3))
        assert all(patch.state == "applied" for patch in registry.status().patches)
    registry.revert()
    assert without_using(up) == names
    assert up.f.__wrapped__.__code__ is code


@pytest.mark.parametrize(
    ("first", "second", "error", "message"),
    [
        *(
            (*pair, registry.ConflictError, "an edit")
            for pair in itertools.permutations([TRIPLE, "fixes.triple"])
        ),
        (edit("x + 1", "x + 5"), edit("x + 5", "x"), registry.TargetError, "only what another"),
        (edit("x + 1", "x + 5"), edit("x + 1", "x"), registry.TargetError, "Another patch has"),
        (TRIPLE, edit("x.cuda()", "x"), registry.TargetError, "The nearest is"),
    ],
)
def test_second_patch_that_cannot_stack_leaves_the_first(
    project, up, first, second, error, message
):
    apply(project, "a", first)
    result = up.f(1)
    with pytest.raises(error, match=message):
        apply(project, "b", second)
    assert up.f(1) == result != 1


@pytest.mark.parametrize(
    ("target", "error", "message"),
    [
        (f"up.Heir.step: {edit('x + 1', 'x')}", registry.TargetError, r"edit up\.Base\.step"),
        (f"up.Base: {edit('x + 1', 'x')}", registry.TargetError, "It is a class"),
        (f"math.sin: {edit('x + 1', 'x')}", registry.TargetError, "built in"),
        (f"up.f: {TRIPLE.replace('s.triple', 's.tripel')}", registry.ReplacementError, "'triple'"),
        (f"up.f: {edit('x +', 'x')}", registry.ManifestError, r"yaml:6: .*`find` does not parse"),
        (f"up.f: {edit('$X + 1', '$Y')}", registry.ManifestError, r"yaml:6: .*uses \$Y"),
        (f"up.f: {edit('x + 1', 'y = 1')}", registry.ManifestError, "not one expression"),
        ("up.f: {edit: [{find: a}]}", registry.ManifestError, "`with` is missing"),
        ("up.f: {edit: [{find: a, with: b, cont: 2}]}", registry.ManifestError, "mean 'count'"),
        ("up.f: {edit: [{find: a, with: b, count: 0}]}", registry.ManifestError, "number of match"),
        (
            "up.f: {wrap: fixes.negated, using: {a: b.c}}",
            registry.ManifestError,
            "goes with `edit`",
        ),
    ],
)
def test_bad_edit_patches_nothing(project, up, target, error, message):
    project.targets(f"up.Base.step: {edit('x + 1', 'x')}", target)
    with pytest.raises(error, match=message):
        registry.apply(lazy=False)
    assert (up.Base().step(1), up.f(1)) == (2, 1)


def test_pattern_edits_each_match(project, up):
    project.targets(f"up.*.step: {edit('x + 1', 'x + 5')}")
    report = registry.apply().report
    assert (up.Heir().step(1), report["fix"].targets) == (6, (("up.Base.step", "applied"),))


def test_code_that_someone_else_swaps_is_displaced(project, up):
    apply(project, "a", TRIPLE)
    up.f.__wrapped__.__code__ = (lambda x: 0).__code__
    assert registry.status()["a"].state == "displaced"
    with pytest.warns(registry.PatchWarning, match="overwritten"):
        registry.revert()


def test_worker_runs_the_edit_which_the_audit_counts_and_a_traceback_shows(project, up):
    project.targets(f"up.f: {edit('b - 3', 'b / 0')}")
    result = project.cli("run", "--audit", "--", sys.executable, "-c", "import up; up.f(1)")
    assert "return b / 0" in result.stderr
    assert "called once   fix: up.f" in result.stderr
    assert "not reached" not in result.stderr


def test_failed_apply_leaves_no_name_that_the_edit_used(project, up):
    names = dict(vars(up))
    project.targets(f"up.f: {TRIPLE}", "up.gone: fixes.triple")
    with pytest.raises(registry.TargetError):
        registry.apply()
    assert vars(up) == names


def test_code_that_an_edit_started_or_made_outlives_the_revert(project):
    project.modules(
        up="""
            def maker(): return lambda x: abs(x)
            def steps():
                yield 0
                yield abs(9)
        """
    )
    change = "{edit: {find: abs($X), with: root($X)}, using: {root: math.sqrt}}"
    project.targets(f"up.maker: {change}", f"up.steps: {change}")
    up = importlib.import_module("up")
    with registry.apply():
        made, started = up.maker(), up.steps()
        next(started)
    assert (made(4), next(started), up.maker()(4)) == (2, 3, 4)
    with registry.apply():
        assert up.maker()(4) == 2


@pytest.mark.parametrize("name", ["direct", "decorated", "elsewhere", "far"])
def test_cache_in_front_of_an_edit_is_cleared_both_ways(project, name):
    project.modules(
        up="""
            import functools
            def logged(f): return lambda x: f(x)
            @functools.lru_cache
            def direct(x): return False
            @functools.cache
            @logged
            def decorated(x): return False
            def plain(x): return False
            elsewhere = functools.cache(plain)
            @logged
            def wrapped(x): return False
            far = functools.cache(wrapped)
        """
    )
    target = {"elsewhere": "plain", "far": "wrapped"}.get(name, name)
    project.targets(f"up.{target}: {edit('False', 'True')}")
    cached = getattr(importlib.import_module("up"), name)
    assert not cached("before")
    with registry.apply():
        assert cached("before") and cached("during")
    assert not (cached("before") or cached("during"))


def test_copies_of_a_function_follow_its_edit_and_a_factorys_other_results_do_not(project):
    project.modules(
        up="""
            import types
            def f(): return 1
            def copy_of(g): return types.FunctionType(g.__code__, g.__globals__)
            earlier = copy_of(f)
            def make(n):
                def made(): return n + 1
                return made
            made, sibling = make(0), make(10)
        """
    )
    project.targets(f"up.f: {edit('1', '2')}", f"up.made: {edit('1', '2')}")
    up = importlib.import_module("up")
    with registry.apply():
        later = up.copy_of(up.f)
        assert (up.earlier(), later(), up.made(), up.sibling()) == (2, 2, 2, 11)
    assert (up.earlier(), later(), up.made()) == (1, 1, 1)


def test_one_of_two_edits_reverts_after_the_file_has_changed(project, up):
    first = apply(project, "a", edit("$X + 1", "$X + 10"))
    apply(project, "b", edit("return $X - 3", "return $X - 7"))
    project.write("up.py", "# pulled\n\n" + UP)
    first.revert()
    assert up.f(1) == -3


@pytest.mark.parametrize(
    ("find", "with_", "is_refused"),
    [
        ("$X * 2", "sum($X for a in range(2))", True),
        ("$X * 2", "(lambda a: $X)(0)", True),
        ("$X * 2", "sum($X for i in range(2))", False),
        ("$X * 2", "sum(a for a in [$X] * 2)", False),
    ],
)
def test_edit_cannot_capture_a_variable_of_the_function(project, up, find, with_, is_refused):
    if is_refused:
        with pytest.raises(registry.TargetError, match="variable 'a' of its own"):
            apply(project, "a", edit(find, with_))
    else:
        apply(project, "a", edit(find, with_))
    assert up.f(1) == 1


def test_debugger_stops_in_an_edited_function_that_is_named(project, up):
    project.targets(f"up.Base.step: {edit('x + 1', 'x + 2')}")
    code = """
        import io, pdb, registry, up
        registry.apply()
        commands, shown = io.StringIO("break up.Base.step\\ncontinue\\ncontinue\\n"), io.StringIO()
        pdb.Pdb(stdin=commands, stdout=shown).run("up.Base().step(1)", {"up": up})
        print(shown.getvalue())
    """
    assert "-> def step(self, x): return x + 2" in project.python(code)
