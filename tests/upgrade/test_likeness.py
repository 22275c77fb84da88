"""Which definitions count as copies of each other, for `like`."""

import textwrap

import pytest

from registry._source.likeness.text import ModuleText


def likeness(source, name, package=None):
    return ModuleText(textwrap.dedent(source), package).likeness(name)


def difference(copy, reference):
    found = copy.difference(reference)
    assert (found is None) == (not reference.difference(copy))
    assert (copy.digest == reference.digest) == (found is None or "decorators" in found)
    return found


NORM = """
import torch.nn as nn
EPS = 1e-6
def half(x): return x / 2
class LlamaNorm(nn.Module):
    power = 2
    def __init__(self):
        self.act = nn.ReLU()
    def _norm(self, x):
        return half(x) ** self.power + EPS
    def forward(self, x, scale=1):
        y = self._norm(x)
        return self.act(y) * scale
"""


def test_what_does_not_count():
    copy = '''
        """Another family."""
        from torch import nn
        EPS: float = 0.000001
        @final
        def half(x: "Tensor") -> Tensor:
            return (
        x/2)
        def unused(): ...
        @decorated("RMSNorm")
        class QwenNorm(nn.Module):
            def __init__(self, size):
                self.size, self.act = size, nn.GELU()
            @deprecate_kwarg('old')
            def run(
                self,
                x: Unheard,  # it's a tensor
                scale: int = 1,
            ):
                """Normalizes.

        def run(self): ...
                """
        # left of the def
                y: Tensor
                y: Tensor = self._norm(x)
                return self.act(y) * scale
            def _norm(self, x): return half(x) ** self.power + EPS
            power = 2
    '''
    assert not difference(likeness(copy, "QwenNorm.run"), likeness(NORM, "LlamaNorm.forward"))


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("* scale", "+ scale", "forward differs (line 13)"),
        ("scale=1", "scale=1.0", "the default of 'scale' in forward differs (line 11)"),
        ("scale=1", "*, scale=1", "the parameter 'scale' of forward differs (line 11)"),
        (", scale=1", "", "forward has fewer parameters (line 11)"),
        ("return self.act(y) * scale", "pass", "forward ends sooner (line 13)"),
        ("def forward", "async def forward", "forward is another kind of thing (line 11)"),
        ("+ EPS", "- EPS", "self._norm differs (line 10)"),
        ("x / 2", "x / 3", "half differs (line 4)"),
        ("1e-6", "1e-5", "EPS differs (line 3)"),
        ("power = 2", "power = 3", "self.power differs (line 6)"),
        ("EPS = 1e-6", "from c import EPS", "EPS comes from c.EPS (line 10)"),
        ("self.act = nn.ReLU()", "pass", "self.act comes from torch.nn.Module.act (line 13)"),
    ],
)
def test_says_where_it_differs(old, new, expected):
    copy = likeness(NORM.replace(old, new), "LlamaNorm.forward")
    assert difference(copy, likeness(NORM, "LlamaNorm.forward")) == expected


F = "\ndef f(x): return g(x)\n"
METHOD = "\n def f(self): return self.g()\n"


@pytest.mark.parametrize(
    "source",
    [
        "from m@ import g" + F,
        "from m import g@ as g" + F,
        "from m@ import *" + F,
        "def g(x): 0\nfrom m@ import *" + F,
        "def f(x):\n from m@ import g",
        "def g(x): return 0" + F + "def g(x): return @",
        "if a:\n def g(x): return 0\nelse:\n def g(x): return @" + F,
        "if a == @:\n def g(x): return 0\nelse:\n def g(x): return 1" + F,
        "try:\n import m@\n g = 1\nexcept ImportError:\n g = 0" + F,
        "def g(x): return @\ng = wrap(g)" + F,
        "def f(x): return 0\nf = wrap(f, @)",
        "def h(x): return @\nf = h",
        "g = @\ng += [lambda: g]" + F,
        "g = {}\ng['k'] = @" + F,
        "g = {}\nfor k in 'ab':\n g.update(k=@)" + F,
        "g, h = divmod(@, 3)" + F,
        "g = 0\ndef later():\n global g\n g = @" + F,
        "g = @\ndef f(x=g): ...\ng = 0",
        "g = lambda: h\nh = @" + F,
        "g = @\ndef f(x): return [g for g in x], g",
        "g = @\ndef f(x): return [g for g in g]",
        "g = @\ndef f(x):\n def inner(g): ...\n return g",
        "g = @\ndef f(x): return f'{g}'",
        "def g(x): return h(x)\ndef h(x): return g(x) + @" + F,
        "class g:\n def backward(self): return @" + F,
        "class B:\n def g(self): return @\nclass A(B):" + METHOD,
        "class B:" + METHOD + "class A(B):\n def g(self): return @",
        "class A:" + METHOD + " def g(self): ...\nclass Heir(A):\n def g(self): return @",
        "class A:" + METHOD + " def g(self): ...\nA.g = lambda self: @",
        "class A:" + METHOD + " def g(self): ...\n def __init__(self): self.g = h@",
        "from m import B@\nclass A(B@):" + METHOD,
        "from m import B@\nclass C:\n def g(self): ...\nclass A(B@, C):" + METHOD,
        "class R:\n def g(s): ...\nclass B(R): ...\nclass C(R):\n def g(s): return @\n"
        "class A(B, C):" + METHOD,
        "class B:\n def f(self): return @\nclass A(B):\n def f(self): return super().f()",
        "class B:" + METHOD + "class A(B):\n def f(self): B.f(self)\n def g(self): return @",
        "def h(m): return m.g()\nclass A:\n def f(self): h(self)\n def g(self): return @",
        "class A:\n def f(self): type(self).g()\n def g(): return @",
        "class A:\n def f(self): A.g()\n def g(): return @",
        "class A:\n def f(self): getattr(self, 'g')()\n def g(self): return @",
        "class A:\n def f(s): s.g\n @property\n def g(s): return @\n @g.setter\n def g(s, v): ...",
        "class B:\n def f(s): s.__g()\n def __g(s): return @\nclass A(B):\n def __g(s): ...",
        "try:\n from m@ import A\nexcept ImportError:\n class A:\n  def f(s): ...",
        "class A:\n n = @\n def f(self, x=n): ...",
        "if a:\n class A:\n  def f(s): ...\nelse:\n class A:\n  def f(s): return @",
    ],
)
def test_a_change_that_would_alter_the_result_counts(source):
    """`@` is 1 in the reference and 2 in the copy, unless it starts a decorator."""
    name = "A.f" if "class A" in source else "f"
    kept = source.replace("\n @", "\n \0")
    one, same, two = (likeness(kept.replace("@", n).replace("\0", "@"), name) for n in "112")
    assert not difference(same, one)
    assert difference(two, one)


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("def f@(n): return n and f@(n - 1)", "f@"),
        ("def f@(n): return g(n)\ndef g(n): return f@(n)", "f@"),
        ("class A:\n def f@(self): return self.f@()", "A.f@"),
        ("class A@(B):\n n = @\n def f(self): return super(A@, self).f()", "A@.f"),
        ("class A@(B):\n def f(self): return super(A@, self).f()", "A@"),
        ("class B@:\n def g(self): ...\nclass A(B@):" + METHOD, "A.f"),
        ("def g(x): return @\ndef g(x): return 0" + F, "f"),
        ("g = @\ndef f(g): return g", "f"),
        ("g = @\ndef f(x):\n g = x\n return lambda: g", "f"),
        ("from m@ import T\ndef f(x: T) -> T:\n y: T = x", "f"),
        ("if TYPE_CHECKING:\n from m@ import g\nelse:\n g = 0" + F, "f"),
    ],
)
def test_own_names_and_code_that_it_never_runs_do_not_count(source, name):
    one, two = (likeness(source.replace("@", n), name.replace("@", n)) for n in "12")
    assert not difference(two, one)


@pytest.mark.parametrize("source", ["from {} import g" + F, "def f():\n from {} import g"])
def test_relative_imports_are_compared_by_where_they_lead(source):
    def digest(module, package):
        return likeness(source.format(module), "f", package).digest

    assert digest(".ops", "zoo.llama") != digest(".ops", "zoo.qwen")
    assert digest("..ops", "zoo.llama") == digest("..ops", "zoo.qwen") == digest("zoo.ops", "x")


def test_a_class_is_compared_member_by_member():
    reference = likeness(NORM, "LlamaNorm")
    assert not difference(likeness(NORM.replace("Llama", "Qwen"), "QwenNorm"), reference)
    changed = likeness(NORM.replace("ReLU", "GELU"), "LlamaNorm")
    assert difference(changed, reference) == "LlamaNorm.__init__ differs (line 8)"


DEFINED = """
import os
from m import imported
LIMIT = 1
gone = 1
del gone
class Base:
    def step(self):
        def local(): ...
class Child(Base):
    size: int = 1
    class Inner:
        async def deep(self): ...
try:
    from fast import maybe
except ImportError:
    def maybe(): ...
TEXT = '''
def quoted(): ...
'''
"""


def test_definitions():
    assert list(ModuleText(DEFINED).definitions()) == [
        *("LIMIT", "Base", "Base.step", "Child", "Child.size", "Child.Inner", "Child.Inner.deep"),
        *("maybe", "TEXT"),
    ]


@pytest.mark.parametrize("name", ["nope", "imported", "LIMIT", "Child.size", "os.f", "Base.step.x"])
def test_only_functions_and_classes_have_a_likeness(name):
    assert likeness(DEFINED, name) is None


def test_text_that_is_not_python_raises_when_it_is_asked_about():
    text = ModuleText("def f(): return (")
    with pytest.raises(SyntaxError):
        text.likeness("f")


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + NORM.lstrip(),
        NORM.replace("\n", "\r\n"),
        NORM.replace("    ", "\t").rstrip(),
        NORM.replace("y = ", "y = \\\n"),
        NORM.replace("        return self.act", "\f        return self.act"),
    ],
)
def test_however_the_file_was_saved(saved):
    copy = ModuleText(saved).likeness("LlamaNorm.forward")
    assert not difference(copy, likeness(NORM, "LlamaNorm.forward"))


def test_the_digest_is_the_same_on_every_python():
    source = NORM.replace("x / 2", "[f'{x!r:>{EPS}} {n}' for n in (lambda *a, b=1: a)(x)]")
    assert likeness(source, "LlamaNorm.forward").digest == "53b2175540dd511b59ec"


@pytest.mark.parametrize("on", ["def half", "    def forward", "    def _norm"])
@pytest.mark.parametrize(
    ("before", "decorator"),
    [("from torch import no_grad", "no_grad()"), ("def final(f): return -f", "final")],
)
def test_decorator_that_could_change_the_result_counts(on, before, decorator):
    def decorated(definition):
        indent = on[: on.index("def")]
        return definition + NORM.replace(on, f"{indent}@{decorator}\n{on}")

    copy = likeness(decorated(before), "LlamaNorm.forward")
    assert "has other decorators" in difference(copy, likeness(NORM, "LlamaNorm.forward"))
    assert not difference(copy, likeness(decorated(before), "LlamaNorm.forward"))
    other = decorated(before.replace("-f", "f").replace("torch", "elsewhere"))
    assert difference(copy, likeness(other, "LlamaNorm.forward"))
