"""The source reader: what names resolve to, and when it admits that it cannot tell."""

import sys
from importlib.util import spec_from_file_location

import pytest

from registry._source.reader.definition import define
from registry._source.reader.finder import Finder
from registry._source.reader.reader import Reader

PACKAGE = {
    "up/__init__.py": """
        raise_if_imported = 1 / 0
        from . import state
        from .impl import f as renamed, Child
        from .starred import *
        from .listed import *
        from .shadow import shadow
        import up.state as by_import
        mpu = state
    """,
    "up/state.py": "def rank(group): ...",
    "up/impl.py": """
        from .base import Base
        def f(a, /, b=1, *rest, c, d=2, **more): ...
        class Child(Base):
            class Inner:
                def deep(self, z): ...
            @staticmethod
            def static(a): ...
            @classmethod
            def make(cls, a): ...
            @property
            def size(self): ...
            @size.setter
            def size(self, value): ...
            def __hidden(self, __x): ...
    """,
    "up/base.py": """
        class Base:
            def __init__(self, size): ...
            def step(self, closure=None): ...
    """,
    "up/starred.py": "def public(x): ...\ndef _private(): ...",
    "up/listed.py": """
        __all__ = ["one"]
        __all__ += ["_two"]
        __all__.append("three")
        def one(): ...
        def _two(): ...
        def three(): ...
        def unlisted(): ...
    """,
    "up/shadow.py": "def shadow(a): ...\ndef helper(b): ...",
    "up/plain_folder/mod.py": "from ..state import rank",
    "up/native.cpython-39-darwin.so": "",
    "up/broken.py": "def f(:",
    "up/deep.py": "f = " + "-" * 20_000 + "1",
}


@pytest.mark.parametrize(
    ("path", "kind", "defined", "signature"),
    [
        ("up.renamed", "function", "up.impl.f", "(a, /, b=..., *rest, c, d=..., **more)"),
        ("up.mpu.rank", "function", "up.state.rank", "(group)"),
        ("up.by_import.rank", "function", "up.state.rank", "(group)"),
        ("up.plain_folder.mod.rank", "function", "up.state.rank", "(group)"),
        ("up.public", "function", "up.starred.public", "(x)"),
        ("up._two", "function", "up.listed._two", "()"),
        ("up.three", "function", "up.listed.three", "()"),
        ("up.shadow", "function", "up.shadow.shadow", "(a)"),
        ("up.shadow.helper", "function", "up.shadow.helper", "(b)"),
        ("up.Child", "class", "up.impl.Child", "(size)"),
        ("up.Child.step", "function", "up.base.Base.step", "(self, closure=...)"),
        ("up.Child.Inner.deep", "function", "up.impl.Child.Inner.deep", "(self, z)"),
        ("up.Child.static", "staticmethod", "up.impl.Child.static", "(a)"),
        ("up.Child.make", "classmethod", "up.impl.Child.make", "(cls, a)"),
        ("up.Child.size", "property", "up.impl.Child.size", "(self)"),
        ("up.Child._Child__hidden", "function", "up.impl.Child.__hidden", "(self, _Child__x)"),
    ],
)
def test_follows_names_to_their_definition(read, path, kind, defined, signature):
    found = read(PACKAGE)(path)
    assert (found.kind, found.defined, *map(str, found.signatures)) == (kind, defined, signature)
    assert "up" not in sys.modules


@pytest.mark.parametrize(
    "path", ["up.nope", "up._private", "up.unlisted", "up.Child.nope", "up.gone.f", "up.mpu.nope"]
)
def test_absent(read, path):
    assert read(PACKAGE)(path).kind == "absent"


def test_a_module_target_means_the_module_not_the_function_that_hides_it(read):
    assert read(PACKAGE)("up.shadow", module=True).kind == "module"


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("up.native.op", "compiled extension"),
        ("up.broken.f", "cannot parse"),
        ("up.deep.f", "cannot parse"),
        ("nowhere.f", "nowhere is not installed"),
    ],
)
def test_unreadable_modules(read, path, cause):
    found = read(PACKAGE)(path)
    assert found.kind == "unknown"
    assert cause in found.obstacle.cause


@pytest.mark.parametrize(
    ("source", "path", "cause"),
    [
        ("def __getattr__(name): ...", "up.f", "__getattr__"),
        ("for n in 'fg': globals()[n] = print", "up.f", "globals()"),
        ("import sys\nsys.modules[__name__] = object()", "up.f", "sys.modules"),
        ("exec('def f(): ...')", "up.f", "exec"),
        ("def f(): ...\ndef swap():\n global f\n f = print", "up.f", "global"),
        ("def f(): ...\nfrom math import *", "up.f", "star import"),
        ("def make(): ...\nf = make()", "up.f", "call of make"),
        ("f, g = divmod(1, 2)", "up.f", "computed"),
        ("from nowhere import f", "up.f", "nowhere is not installed"),
        ("import nowhere\nclass A(nowhere.Base): ...", "up.A.f", "nowhere is not installed"),
        ("class A(dict): ...", "up.A.get", "dict.get"),
        ("class A: ...\nfor n in 'fg': setattr(A, n, print)", "up.A.f", "setattr"),
        ("import attr\n@attr.s\nclass A: ...", "up.A.__init__", "attr.s"),
        ("class A: ...\nobj = A()", "up.obj.f", "run time"),
        ("T = {}\ndef register(k, v): T[k] = v", "up.T[a]", "computed"),
        ("T = {'a': 1}\nT.update(a=2)", "up.T[a]", "computed"),
        ("T = {'a': 1, **{}}", "up.T[a]", "computed"),
    ],
)
def test_admits_what_source_cannot_tell(read, source, path, cause):
    found = read(source)(path)
    assert found.kind == "unknown"
    assert cause in found.obstacle.cause


@pytest.mark.parametrize(
    ("source", "signatures"),
    [
        ("def f(a): ...\ndef f(b): ...", ["(b)"]),
        ("def g(a): ...\nf = g\ndef g(b): ...", ["(a)"]),
        ("if x:\n def f(a): ...\nelse:\n def f(b): ...", ["(a)", "(b)"]),
        ("if x:\n def f(a): ...\nelse:\n raise ImportError", ["(a)"]),
        ("try:\n from nowhere import f\nexcept ImportError:\n def f(a): ...", ["(a)"]),
        ("def f(a): ...\nif TYPE_CHECKING:\n def f(b): ...", ["(a)"]),
        ("def f(a): ...\nif __name__ == '__main__':\n f = 1", ["(a)"]),
        ("def f(a): ...\nf = decorate(f)", ["(a)"]),
        ("with context():\n def f(a): ...", ["(a)"]),
        ("f, g = (lambda a: 0), (lambda b: 0)", ["(a)"]),
    ],
)
def test_takes_the_bindings_that_can_be_last(read, source, signatures):
    found = read(source)("up.f")
    assert list(map(str, found.signatures)) == signatures
    assert (found.kind, found.conditional) == ("function", False)


@pytest.mark.parametrize(
    "source",
    [
        "def f(): ...\ndel f",
        "if TYPE_CHECKING:\n def f(): ...",
        "f: int",
        "def g(name): return globals()[name]",
        "def g():\n def f(): ...",
    ],
)
def test_names_that_do_not_exist_at_run_time(read, source):
    assert read(source)("up.f").kind == "absent"


def test_a_definition_under_one_branch_is_marked(read):
    assert read("if x:\n def f(): ...")("up.f").conditional


def test_lazy_package_is_read_as_a_type_checker_reads_it(read):
    stars = "".join(f"    from .m{number} import *\n" for number in range(600))
    lazy = f"if TYPE_CHECKING:\n{stars}else:\n    sys.modules[__name__] = Lazy()"
    files = {f"up/m{number}.py": f"def f{number}(a): ..." for number in range(600)}
    found = read({"up/__init__.py": lazy, **files})
    assert found("up.f0").defined == "up.m0.f0"
    assert found("up.other").kind == "unknown"


def test_import_cycles_end(read):
    found = read(
        {"up.py": "from other import *\nfrom other import g", "other.py": "from up import *"}
    )
    assert found("up.f").kind == found("up.g").kind == "absent"


def test_diamond_follows_the_method_resolution_order(read):
    found = read("""
        class A:
            def f(self): ...
        class B(A): ...
        class C(A):
            def f(self): ...
        class D(B, C): ...
    """)
    assert found("up.D.f").defined == "up.C.f"


def test_member_assigned_after_the_class(read):
    found = read("class A:\n def f(self): ...\ndef g(self, x): ...\nA.f = g")
    assert found("up.A.f").defined == "up.g"


def test_table_items(read):
    found = read(
        "def f(a): ...\ndef g(b): ...\nT = {'x': f, 'y': f, 3: f}\nT['y'] = g\nU = dict(x=g)"
    )
    defined = [found(f"up.{item}").defined for item in ("T[x]", "T[y]", "T[3]", "U[x]")]
    assert defined == ["up.f", "up.g", "up.f", "up.g"]
    assert found("up.U[z]").kind == "absent"


def test_namespace_package_spans_folders(tmp_path):
    for folder, module in (("one", "a"), ("two", "b")):
        (tmp_path / folder / "space").mkdir(parents=True)
        (tmp_path / folder / "space" / f"{module}.py").write_text("def f(): ...")
    reader = Reader(Finder(first=[str(tmp_path / "one"), str(tmp_path / "two")]))
    kinds = [define(reader, f"space.{name}").kind for name in ("a.f", "b.f", "b.g", "c.f")]
    assert kinds == ["function", "function", "absent", "unknown"]


def test_editable_install_behind_an_import_hook(tmp_path, monkeypatch):
    (tmp_path / "elsewhere.py").write_text("def f(a): ...")

    class Hook:
        def find_spec(self, name, path=None, target=None):
            if name == "hooked":
                return spec_from_file_location(name, tmp_path / "elsewhere.py")
            return None

    monkeypatch.setattr(sys, "meta_path", [*sys.meta_path, Hook()])
    assert define(Reader(Finder()), "hooked.f").kind == "function"
