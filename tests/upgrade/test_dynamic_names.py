"""Names in the ways that Transformers makes them: lazy packages and decorated classes."""

import pytest

REPLACE = "sys.modules[__name__] = _LazyModule(__name__, __file__, {})"
SCANNED = "from up.utils import _LazyModule\n" + REPLACE.format("define_import_structure(__file__)")
LAZY = {
    "up/__init__.py": f"""
        from .utils import _LazyModule
        _import_structure = {{"trainer": ["Trainer"], "cache": []}}
        if has_torch():
            _import_structure["cache"].extend(["Cache"])
            _import_structure["optim"] = ["Adam"]
        else:
            _import_structure["dummy_pt_objects"] = [name for name in dir(dummies)]
        OLD_MODULES = {{"training": "trainer"}}
        serve("made_up")
        structure = define_import_structure(Path(__file__).parent / "models", prefix="models")
        {REPLACE.format("structure")}
        sys.meta_path.append(Finder(OLD_MODULES))
    """,
    "up/utils.py": """
        class _LazyModule:
            def __getattr__(self, name):
                if name.endswith("TokenizerFast"): ...
    """,
    "up/convert_slow_tokenizer.py": 'CONVERTERS = {"BartTokenizer": RobertaConverter}',
    "up/trainer.py": "class Trainer:\n def step(self): ...",
    "up/cache.py": "class Cache: ...\nclass Unlisted: ...",
    "up/dummy_pt_objects.py": "class Adam: ...\nclass Stale: ...",
    "up/optim.py": "class Adam: ...",
    "up/models/__init__.py": SCANNED,
    "up/models/llama/__init__.py": SCANNED,
    "up/models/llama/image_processing_llama.py": "def resize(): ...",
    "up/models/llama/modular_llama.py": "class Draft: ...\n__all__ = ['Draft']",
    "up/models/llama/modeling_llama.py": """
        class Norm: ...
        class LlamaTokenizer: ...
        @requires(
            backends=("torch",)
        )
        def marked(): ...
        class Llama: ...
        __all__ = [
            "Llama",
            "LlamaTokenizer",
        ]
    """,
}


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("Trainer.step", "up.trainer.Trainer.step"),
        ("Cache", "up.cache.Cache"),
        ("Adam", "up.optim.Adam"),
        ("Llama", "up.models.llama.modeling_llama.Llama"),
        ("models.Llama", "up.models.llama.modeling_llama.Llama"),
        ("models.llama.marked", "up.models.llama.modeling_llama.marked"),
        ("LlamaTokenizerFast", "up.models.llama.modeling_llama.LlamaTokenizer"),
        ("training.Trainer", "up.trainer.Trainer"),
        ("models.llama.image_processing_llama_fast", "up.models.llama.image_processing_llama"),
        *((path, "unknown") for path in ("made_up", "Stale", "BartTokenizer", "BartTokenizerFast")),
        *((path, "absent") for path in ("Trainr", "Unlisted", "Norm", "Draft", "LamaTokenizer")),
        ("models.lama.modeling_llama.Norm", "absent"),
    ],
)
def test_lazy_package(read, path, expected):
    found = read(LAZY)(f"up.{path}")
    assert (found.defined or found.kind) == expected


@pytest.mark.parametrize("table", ["make()", "{'a': ['f'], 'b': names()}", "{'a': ['f'], **more}"])
def test_a_lazy_package_with_a_computed_table_may_have_any_name(read, table):
    source = f"_import_structure = {table}\n{REPLACE.format('_import_structure')}"
    assert read({"up/__init__.py": source})("up.g").kind == "unknown"


def test_a_typo_in_a_lazy_package_fails_with_the_near_name(project):
    project.install(LAZY)
    project.manifest(["up.Lama"])
    result = project.check()
    assert (result.status, result.states) == (1, {"up.Lama": "missing"})
    assert "Did you mean 'Llama'?" in result.rows["up.Lama"]["detail"]


def test_a_name_that_every_family_has_is_no_hint(project):
    files = {f"up/m{number}.py": "def forward(): ..." for number in range(50)}
    project.install({"up/__init__.py": "", **files})
    project.manifest(["up.gone.forward"])
    assert "moved" not in project.check().rows["up.gone.forward"]["detail"]


ADD = "def add(cls):\n cls.extra = 1\n return cls\n"


@pytest.mark.parametrize(
    "source",
    [
        ADD + "@add\nclass A: ...",
        ADD + "class A: ...\nA = add(A)",
        ADD + "@add\nclass B: ...\nclass A(B): ...",
        ADD + "def d(n): return add\n@d(1)\nclass A: ...",
        "def d(n):\n def inner(c):\n  same = c\n  setattr(same, 'extra', n)\n  return c\n"
        " return inner\n@d(1)\nclass A: ...",
        "def d(c): return later(1, to=c)\ndef later(n, to): to.extra = n\n@d\nclass A: ...",
        "try:\n from nowhere import add\nexcept ImportError:\n def add(c): c.extra = 1\n"
        "@add\nclass A: ...",
        "class B:\n def __init_subclass__(cls): cls.extra = 1\nclass A(B): ...",
    ],
)
def test_a_decorator_adds_only_what_its_source_assigns(read, source):
    found = read(source)
    assert (found("up.A.extra").kind, found("up.A.typo").kind) == ("unknown", "absent")


@pytest.mark.parametrize(
    "decorator",
    [
        "from nowhere import d",
        "def d(c):\n for n in names: setattr(c, n, 1)",
        "def d(c): return type('New', (c, Mixin), {})",
        "def d(c):\n class New(c, Mixin): ...\n return New",
        "def d(c): return registry.enter(c)",
        "class d: ...",
    ],
)
def test_a_decorator_that_cannot_be_followed_may_add_anything(read, decorator):
    assert read(f"{decorator}\n@d\nclass A: ...")("up.A.f").kind == "unknown"


HOOK = """
MOVED = {'old': 'new'}
def __getattr__(name):
    if name in MOVED:
        globals()[name] = load(name)
        return globals()[name]
    if name == 'older':
        return 1
    raise AttributeError(name)
"""
COPIED = "class B:\n def f(self): ...\nclass A(B): ...\nA.f = copy_func(A.f)"


@pytest.mark.parametrize(
    ("source", "path", "kind"),
    [
        (HOOK, "old", "unknown"),
        (HOOK, "older", "unknown"),
        (HOOK, "typo", "absent"),
        (HOOK + "def more(name): MOVED[name] = 1", "typo", "unknown"),
        ("def load(name): sys.modules[name] = 1", "typo", "absent"),
        ("def get(name): return getattr(sys.modules[__name__], name)", "typo", "absent"),
        (COPIED, "A.f", "function"),
        ("class A:\n def f(self): ...\ndel A.f", "A.f", "unknown"),
        (ADD + "class A: ...\nA = add(A)", "A", "class"),
        ("def make(c): return c()\nclass A: ...\nA = make(A)", "A", "unknown"),
        ("from collections import OrderedDict\nclass A(OrderedDict): ...", "A.typo", "absent"),
        ("from collections import OrderedDict\nclass A(OrderedDict): ...", "A.keys", "unknown"),
        ("import enum\nclass A(enum.Enum):\n ONE = 1", "A.TWO", "absent"),
        ("import abc\nclass A(abc.ABC): ...", "A.__abstractmethods__", "unknown"),
    ],
)
def test_other_forms(read, source, path, kind):
    assert read(source)(f"up.{path}").kind == kind


def test_a_lock_without_the_constructor_of_a_decorated_class_still_passes(project):
    project.install(
        "def d(c): return c\nclass B:\n def __init__(self, a): ...\n@d\nclass A(B): ..."
    )
    project.manifest(["up.A"])
    assert project.lock()["up.A"]["signature"] == "(a)"
    lines = project.lock_file.read_text().splitlines()
    project.lock_file.write_text("\n".join(line for line in lines if '"signature"' not in line))
    assert project.check().states == {"up.A": "ok"}
