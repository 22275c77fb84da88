"""Edits of text: what matches, what is written, and what is refused."""

import textwrap

import pytest

from registry._source.edit.edits import EditError, edit_text, validate


def edit(body, find, with_, count=1, using=None):
    """The edited body of a function that has other code before and after it."""
    head, tail = "x.cuda()\ndef f(a=x.cuda()):\n", "\n\n# after\nx.cuda()\n"
    text = edit_text(head + "    " + body + tail, 2, [(find, with_, count)], using or {})
    assert text.startswith(head) and text.endswith(tail[1:])
    return text[len(head) + 4 : -len(tail)]


@pytest.mark.parametrize(
    ("body", "find", "with_", "expected"),
    [
        ("y = (x  # why\n  ).cuda( )  # kept", "x.cuda()", "x", "y = x  # kept"),
        ("y = x.to('cuda')", '($X).to("cu" "da")', "$X.npu()", "y = x.npu()"),
        ("y = a.b + a.b, a + c", "$X + $X", "2 * $X", "y = 2 * a.b, a + c"),
        ("y = 1, 1.0, True", "1", "2", "y = 2, 1.0, True"),
        ("y = 1, 1.0, True", "True", "2", "y = 1, 1.0, 2"),
        ("y = g('$X'), g('a')", "g('$X')", "h('$Y', b'$')  # $Z", "y = h('$Y', b'$'), g('a')"),
        ("y = g(*a), g(a)", "g($X)", "$X", "y = g(*a), a"),
        ("y = a[:, 1:]", "a[$I]", "(b or c)[$I]", "y = (b or c)[:, 1:]"),
        ("y = 'é€' + g('ü') + 'ß'", "g($X)", "h('ñ', $X)", "y = 'é€' + h('ñ', 'ü') + 'ß'"),
        ("return x.cuda()", "  $MY_X.cuda()\n", "$MY_X", "return x"),
        # Parentheses come only where they are needed.
        ("y = g(a + b)", "g($X)", "$X * 2", "y = (a + b) * 2"),
        ("y = g(a) * 2", "g($X)", "$X + 1", "y = (a + 1) * 2"),
        ("y = -g(a or b)", "g($X)", "$X + 1", "y = -((a or b) + 1)"),
        ("y = (g(a)) * 2", "g($X)", "$X + 1", "y = (a + 1) * 2"),
        ("y = g(1)", "g($X)", "$X.real", "y = (1).real"),
        ("h(g(a))", "g($X)", "$X, 1", "h((a, 1))"),
        ("y = g(a +\n  b)", "g($X)", "$X", "y = (a +\n  b)"),
        ("y = sum(i for i in a)", "(i for i in $X)", "$X", "y = sum(a)"),
        ("y = sum(i for i in a)", "sum($X)", "max($X, key=k)", "y = max((i for i in a), key=k)"),
        ("return(a)+b", "a + b", "c", "return(c)"),
        # Statements.
        (
            "a = 1  # kept\n    b = 2",
            "a = $X",
            "c = $X\nd = c",
            "c = 1\n    d = c  # kept\n    b = 2",
        ),
        ("a = 1\n\n    b = 2\n    c = 3", "a = 1; b = 2", "d = 4", "d = 4\n    c = 3"),
        ("a()\n    b()\n    c()", "b()", "", "a()\n    c()"),
        ("a()", "a()", "if b:\n  a()\n\n  c()", "if b:\n      a()\n\n      c()"),
        ("if a:\n        b()", "b()", "", "if a:\n        pass"),
        ("if a: b()", "b()", "c = 1", "if a: c = 1"),
        ("if a: b()", "b()", "c()\nd()", "if a:\n        c()\n        d()"),
        ("if a: \\\n  b()", "b()", "c()\nd()", "if a:\n        c()\n        d()"),
        ("a()  # \\\n    b()", "b()", "c()\nd()", "a()  # \\\n    c()\n    d()"),
        ("a(); b(); c();", "b()", "", "a()\n    c();"),
        ("a(); b()", "a()", "c = 1  # why", "c = 1  # why\n    b()"),
        ("a(); b()", "b()", "if c: d()", "a()\n    if c: d()"),
        ("a()", "a()", 's = """1\n 2"""\nb(s)', 's = """1\n 2"""\n    b(s)'),
        ('g("""1\n2""")', "g($X)", "if a:\n    h($X)", 'if a:\n        h("""1\n2""")'),
        ("@d\n    def g(): pass\n    a()", "@d\ndef g(): pass", "g = h", "g = h\n    a()"),
        (
            "match a:\n     case 1: b()",
            "b()",
            "c\nd",
            "match a:\n     case 1:\n         c\n         d",
        ),
        ("if a: b\n    elif c: d", "if c: d", "if e: d", "if a: b\n    elif e: d"),
        ("if a: b\n    elif c: d", "if c: d", "d; e", "if a: b\n    else:\n        d; e"),
        ("if a: b\n    elif c: d\n    e", "if c: d", "", "if a: b\n    e"),
    ],
)
def test_one_match(body, find, with_, expected):
    assert edit(body, find, with_) == expected


@pytest.mark.parametrize(
    ("body", "find", "with_", "count", "expected"),
    [
        ("g(a.cuda(), b).cuda().c.cuda()", "$X.cuda()", "$X", 3, "g(a, b).c"),
        ("y = g(g(a))", "g($X)", "$X + $X", 2, "y = (a + a) + (a + a)"),
        ("y = g(a) if g(b) else g(c)", "g($X)", "$X", "all", "y = a if b else c"),
        ("s.a = s.a + 1; del s.a", "s.a", "s.b", 3, "s.b = s.b + 1; del s.b"),
        ("if a:\n        g()\n        g()", "g()", "", 2, "if a:\n        pass"),
        ("def g(b=a):\n        return a", "a", "c", 2, "def g(b=c):\n        return c"),
    ],
)
def test_several_matches(body, find, with_, count, expected):
    assert edit(body, find, with_, count) == expected


@pytest.mark.parametrize(
    ("value", "find", "with_", "expected"),
    [
        ('f"<{a + 1:>3}>"', "a + 1", "a * 5", "< 10>"),
        ('f"<{a}>"', "a", 'd["k"]', "<v>"),
        ('f"<{a}>"', "a", "{1: 2}", "<{1: 2}>"),
        ('f"<{a}>"', "a", "(lambda: 3)() if a != 1 else 0", "<3>"),
        ('f"{a=}"', "a", "a + 1", "a=3"),
        ('f"{1:>{a}}"', "a", "3", "  1"),
        ('("é"\n  f"{a}"\n  f"""\n {a + 1}""")', "a + 1", "9", "é2\n 9"),
        ('f"k{a}" + "k"', '"k"', '"z"', "k2z"),
        ('f"<{a}>"', 'f"<{$X}>"', "$X + 1", 3),
        ('str(d["k"])', "str($X)", 'f"${$X}"', "$v"),
    ],
)
def test_f_strings(value, find, with_, expected):
    body = edit(f"return {value}", find, with_)
    names = {"a": 2, "d": {"k": "v"}}
    exec(f"def f():\n    {body}", names)
    assert names["f"]() == expected


def test_using_renames_only_the_variables_that_with_spells_out():
    with_ = "g($X, g=o.g, s='g')"
    assert edit("h(g)", "h($X)", with_, using={"g": "G"}) == "G(g, g=o.g, s='g')"


def test_each_edit_is_made_in_the_result_of_the_one_before():
    edits = [("1", "2", 1), ("2", "3", 2)]
    assert edit_text("def f(): return 1, 2", 1, edits, {}) == "def f(): return 3, 3"


def test_find_knows_a_using_name_that_an_earlier_edit_wrote():
    edits = [("1", "g(1)", 1), ("g($X)", "g($X, 0)", 2)]
    text = edit_text("def f(): return 1, g(2)", 1, edits, {"g": "G"})
    assert text == "def f(): return G(1, 0), G(2, 0)"


def test_tabs_and_windows_line_ends_are_kept():
    text = "class A:\r\n\t@d\r\n\tdef f(self): a()\r\n\tdef g(self): a()\r\n"
    assert edit_text(text, 2, [("a()", "b('''\n''')\nc()", 1)], {}) == (
        "class A:\r\n\t@d\r\n\tdef f(self):\r\n\t\tb('''\r\n''')\r\n\t\tc()\r\n"
        "\tdef g(self): a()\r\n"
    )


def test_a_function_goes_on_past_lines_that_are_not_indented():
    text = 'def f(\n):\n    s = """\ndef g():\n"""\n# note\n    t = [\n1]\n    return 1\nz = 1\n'
    assert edit_text(text, 1, [("1", "2", 2)], {}) == text.replace("1", "2", 2)


def test_a_miss_shows_the_nearest_code_with_its_line():
    text = textwrap.dedent("""\
        import os
        class A:
            def f(self, x):
                n = len(x)
                y = x.cuda(blocking=False)
                return y
    """)
    for find in "$X.cuda(non_blocking=True)", "y = x.cuda()":
        with pytest.raises(EditError) as caught:
            edit_text(text, 3, [(find, "x", 1)], {})
        assert f"{find!r} is not in the body of f()" in str(caught.value)
        assert str(caught.value).endswith(":\n     5 | y = x.cuda(blocking=False)")


@pytest.mark.parametrize(
    ("body", "find", "with_", "count", "message"),
    [
        ("g(1)\n    g(2)", "g($X)", "$X", 1, r"2 matches, and `count` is 1.*\n.*3 \| g\(1\)\n.*4"),
        ("g(1)", "g($X)", "$X", 2, "has 1 match, and `count` is 2"),
        ("pass", "x.cuda()", "x", "all", "is not in the body of f"),
        ("x.a.a.a", "$X.a.a", "$X", "all", "overlap"),
        ("a; a; a", "a; a", "b", "all", "overlap"),
        ("g()\n    y = g()", "g()", "", "all", r"not one expression.*\n +4 \| y = g\(\)$"),
        ("a = 1", "a", "g()", 1, "cannot stand where"),
        ("a[1:]", "a[$I]", "g($I)", 1, "cannot stand where"),
        ("match a:\n     case b.c: pass", "b.c", "d", 1, "cannot stand where"),
        ("a()", "a()", "mine = 1", 1, "binds 'mine'"),
        ("a()", "a()", "from b import mine", 1, "binds 'mine'"),
        ("a()", "a()", "def mine(): pass", 1, "binds 'mine'"),
        ("a()", "a()", "lambda mine: mine", 1, "binds 'mine'"),
    ],
)
def test_refusals(body, find, with_, count, message):
    with pytest.raises(EditError, match=message):
        edit(body, find, with_, count, {"mine": "spelt"})


@pytest.mark.parametrize(
    ("text", "line"),
    [("f = lambda: 1\n", 1), ("@d\nclass A: 1\n", 1), ("def f(: 1\n", 1), ("def f(): 1\n", 9)],
)
def test_a_line_that_starts_no_function(text, line):
    with pytest.raises(EditError, match=f"ine {line}"):
        edit_text(text, line, [("1", "2", 1)], {})


@pytest.mark.parametrize(
    ("find", "with_", "message"),
    [
        ("g(", "a", "`find` does not parse"),
        ("if a:", "a", "`find` does not parse"),
        ("a", "a +", "`with` does not parse"),
        ("a", "\0", "`with` does not parse"),
        ("# nothing", "a", "names no code"),
        ("$X", "a", "names no code"),
        ("g($X)", "$X + $Y", r"uses \$Y, which `find` lacks"),
        ("g('$Y')", "$Y", r"uses \$Y"),
        ("a.$X", "a", r"cannot have \$X there"),
        ("g($X)", "g($X=1)", r"`with` cannot have \$X there"),
        ("g($$$ARGS)", "a", r"cannot have \$\$\$ARGS there"),
        ("g(a$)", "a", r"cannot have a\$ there"),
        ("a + b", "c = 1", "not one expression"),
        ("a.b", "", "not one expression"),
    ],
)
def test_invalid_edits(find, with_, message):
    with pytest.raises(EditError, match=message):
        validate(find, with_)
