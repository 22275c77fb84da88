import ast

import pytest

from registry._source.syntax.fingerprint import fingerprint

# Each line has syntax whose tree or dump differs between Pythons.
PORTABLE = """
class A(Base, metaclass=M):
    async def f(self, a: int = 0x10, /, *b, c=u"\\U0001fae8", **d) -> "A":
        with (one() as x, two() as y):
            print(f"{a!r:>{width}} " "and" f" {c:{x}{y}}{'':}", f"", f"{a=}", b"\\xff", 1e3, 2j)
        match a:
            case [None, *rest] | {"k": rest}:
                return {**d, 1: [e async for e in b if e], 2: a[1:, ...]}
"""


def test_is_the_same_on_every_python():
    """The digest is pinned: locks in users' repositories hold such digests."""
    assert fingerprint([ast.parse(PORTABLE)]) == "a6e8900d636c5dccdc3c"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("def f(a, b): return 'x'", 'def f(\n  a,  # why\n  b,\n):\n  """Doc."""\n  return ("x")'),
        ("def f(): pass", "def f(): 'Doc.'"),
        ("class f:\n x = 1_000", "class f:\n x = 1000\n 'About x.'"),
        ("def f(): ...", "import os\n\n\ndef other(): ...\ndef f(): ..."),
    ],
)
def test_ignores_comments_docstrings_and_layout(read, old, new):
    assert read(old)("up.f").fingerprint == read(new)("up.f").fingerprint


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("def f(a=1): ...", "def f(a=2): ..."),
        ("def f(): return 1", "def f(): return True"),
        ("def f(): return 1", "def f(): return '0x1'"),
        ("def f(): ...", "async def f(): ..."),
        ("def f(): ...", "@cache\ndef f(): ..."),
        ("def f(): ...", "def f(): ...\nf = cache(f)"),
        ("def f(): ...", "if x:\n def f(): ..."),
        ("def f():\n if a:\n  b()\n  c()", "def f():\n if a:\n  b()\n c()"),
        ("def f(): return x[1:]", "def f(): return x[:1]"),
        ("BASE = 1\nf = BASE * 2", "BASE = 3\nf = BASE * 2"),
        ("f = [1]", "f = [1]\nf.append(2)"),
        ("f = 1\nf += 1", "f = 2\nf += 1"),
        ("class f: ...", "class f: ...\nf.x = 1"),
    ],
)
def test_sees_every_other_change(read, old, new):
    assert read(old)("up.f").fingerprint != read(new)("up.f").fingerprint


def test_a_setter_is_part_of_its_property(read):
    source = "class A:\n @property\n def x(self): ...\n @x.setter\n def x(self, v): self.v = {}"
    first, second = (read(source.format(value))("up.A.x") for value in "v0")
    assert first.fingerprint != second.fingerprint
