"""References that are no globals: `aliases: deep`, `status(deep=True)`, and early warnings."""

import gc
import importlib
import pickle
import sys
import threading
import warnings
import weakref
from unittest import mock

import pytest

import registry

UP = """
    import functools
    def f(): return "old"
    def run(first=0, step=f): return step()
    def keyword(*, step=f): return step()
    def call(step): return step()
    TABLE = {"f": f, "inner": {"f": f}}
    PARTIAL, ARGUMENT, KEYWORD = (
        functools.partial(f), functools.partial(call, f), functools.partial(call, step=f)
    )
    class Holder:
        def __init__(self): self.step = f
    holder = Holder()
    def results():
        return {run(), keyword(), TABLE["f"](), TABLE["inner"]["f"](), PARTIAL(), ARGUMENT(),
                KEYWORD(), holder.step()}

    def g(): return "old"
    STEPS, cached = (g,), functools.lru_cache(g)
    closed = (lambda kept: lambda: kept())(g)

    class Base:
        def method(self): return "old"
        @staticmethod
        def static(): return "old"
    class Heir(Base): pass
    class Twin:
        static = None
        def method(self): return "twin"
    class Hooked:
        def __init__(self, model): self.saved, self.static = model.method, model.static
"""
FIXES = """
    import functools
    from up import f as before
    SAVED = {"f": before}
    def new(): return "new " + before()
    def by_default(kept=before): return "new " + kept()
    def by_table(): return "new " + SAVED["f"]()
    def closure(original): return lambda *args: "new " + original(*args)
    def as_partial(original): return functools.partial(lambda kept: "new " + kept(), original)
    class Callable:
        def __init__(self, original): self.original = original
        def __call__(self): return "new " + self.original()
    def with_helper(original):
        helper = Callable(original)
        return lambda: helper()
    def with_table(original):
        kept = {"f": functools.partial(original)}
        return lambda: "new " + kept["f"]()
    def shared(*args): return "shared"
    class Other: pass
"""


@pytest.fixture
def up(project):
    project.modules(up=UP, fixes=FIXES)
    return importlib.import_module("up")


@pytest.mark.parametrize(
    "action",
    [
        *(f"replace: fixes.{name}" for name in ("new", "by_default", "by_table")),
        *(
            f"wrap: fixes.{name}"
            for name in ("closure", "as_partial", "Callable", "with_helper", "with_table")
        ),
    ],
)
def test_deep_reaches_each_holder_but_the_patchs_own(project, up, action):
    project.targets(f"up.f: {{{action}, aliases: deep}}")
    defaults = up.run.__defaults__
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with registry.apply():
            assert up.results() == {"new old"}
            assert registry.status(deep=True)["fix"].targets[0].holders == []
            later = {"f": up.f}
    assert up.results() == {later["f"]()} == {"old"}
    assert up.run.__defaults__ is defaults


def test_deep_follows_a_second_layer_and_reverts_in_any_order(project, up):
    project.targets("up.f: {wrap: fixes.closure, aliases: deep}")
    project.manifest("patches: {b: {targets: {up.f: {wrap: fixes.as_partial}}}}", "b.yaml")
    first, second = registry.apply(), registry.apply(manifest="b.yaml")
    assert up.results() == {"new new old"}
    first.revert()
    assert up.results() == {"new old"}
    second.revert()
    assert up.results() == {"old"}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("count", [1, 300])
def test_deep_rebinds_the_methods_that_objects_hold(project, up, count):
    hooks = [up.Hooked(up.Base()) for _ in range(count)]
    saved = hooks[0].saved
    project.targets(
        *(f"up.Base.{m}: {{wrap: fixes.closure, aliases: deep}}" for m in ("method", "static"))
    )
    with registry.apply():
        hooks.append(up.Hooked(up.Base()))
        assert {call() for hook in hooks for call in (hook.saved, hook.static)} == {"new old"}
    assert {call() for hook in hooks for call in (hook.saved, hook.static)} == {"old"}
    assert hooks[0].saved is saved


@pytest.mark.parametrize("last", ["def f199(): return 'old'", "class f199(str): pass"])
def test_many_deep_targets_are_found_by_identity_alone(project, up, last):
    source = "".join(f"def f{n}(): return 'old'\n" for n in range(199)) + last
    project.modules(many=source, importer="from many import f0, f199")
    many, importer = map(importlib.import_module, ("many", "importer"))

    class Touchy:
        __hash__ = __eq__ = __call__ = lambda *_: pytest.fail("a bystander was compared")

    importer.bystander = Touchy()
    tables = [{"f": getattr(many, f"f{n}"), "other": Touchy()} for n in range(200)]
    before = [id(table["f"]) for table in tables]
    project.targets(*(f"many.f{n}: {{wrap: fixes.closure, aliases: deep}}" for n in range(200)))
    with registry.apply():
        assert {table["f"]()[:3] for table in tables} == {"new"}
        assert (importer.f0, importer.f199) == (many.f0, many.f199)
    assert [id(table["f"]) for table in tables] == before


def test_deep_keeps_nothing_else_alive(project, up, request):
    hooks = [up.Hooked(up.Base()) for _ in range(300)]
    project.targets("up.Base.method: {wrap: fixes.closure, aliases: deep}")
    unrelated = up.Twin()
    reference = weakref.ref(unrelated)
    request.addfinalizer(gc.enable)
    gc.disable()
    registry.apply()
    del unrelated
    assert (hooks[0].saved(), reference()) == ("new old", None)


def test_deep_on_an_inherited_method_leaves_the_base_class(project, up):
    base, heir = up.Hooked(up.Base()), up.Hooked(up.Heir())
    project.targets("up.Heir.method: {wrap: fixes.closure, aliases: deep}")
    registry.apply()
    assert (base.saved(), up.Base().method(), heir.saved()) == ("old", "old", "new old")


@pytest.mark.filterwarnings("error")
def test_deep_revert_gives_each_holder_what_it_would_have_had(project, up):
    project.targets("up.*.method: {replace: fixes.shared, aliases: deep}")
    with registry.apply():
        hooks = [up.Hooked(cls()) for cls in (up.Heir, up.Twin)]
        table = {"through the target": up.Twin.method, "by name": sys.modules["fixes"].shared}
        assert pickle.loads(pickle.dumps(up.Twin.method)) is up.Twin.method
    assert [hook.saved() for hook in hooks] == ["old", "twin"]
    assert [function(None) for function in table.values()] == ["twin", "shared"]


def test_deep_revert_does_not_guess_who_took_a_class_through_the_target(project, up):
    project.targets("up.Twin: {replace: fixes.Other, aliases: deep}")
    transaction = registry.apply()
    table = {"class": sys.modules["fixes"].Other}
    with pytest.warns(registry.PatchWarning, match="may have taken it by its own name"):
        transaction.revert()
    assert table["class"].__name__ == "Other"


def test_search_does_not_break_a_tuple_that_is_being_built(project):
    project.modules(many="".join(f"def f{n}(): pass\n" for n in range(200)), fixes="new = len")
    project.targets("many.f*: fixes.new")
    registry.apply(lazy=False)
    searching, filled, built = threading.Event(), threading.Event(), []

    def items():
        yield 1
        searching.wait()

    def build():
        built.append(tuple(items()))  # resized at its end, which fails if another object has it
        filled.set()

    def let_it_finish(*objects):
        searching.set()
        filled.wait(5)
        return get_referents(*objects)

    get_referents = gc.get_referents
    threading.Thread(target=build).start()
    with mock.patch("gc.get_referents", let_it_finish):
        registry.status(deep=True)
    assert built == [(1,)]


def test_deep_names_what_it_cannot_rewrite(project, up):
    project.targets(
        "up.g: {wrap: fixes.closure, aliases: deep}",
        "up.Base: {replace: fixes.Other, aliases: deep}",
    )
    with pytest.warns(registry.PatchWarning) as caught:
        registry.apply()
    assert [str(warning.message).partition("`deep`: ")[2] for warning in caught] == [
        "the closure of up.closed; the wrapper up.cached; up.STEPS[0].",
        "subclass up.Heir.",
    ]


def test_status_names_the_holders_and_counts_instances(project, up):
    hook = up.Hooked(up.Base())
    project.targets("up.f: fixes.new", "up.Holder: fixes.Other", "up.Base.method: fixes.new")
    registry.apply()
    found = registry.status(deep=True).to_dict()["patches"][0]["targets"]
    assert [target["holders"] for target in found] == [
        [
            "a default argument of up.keyword",
            "a default argument of up.run",
            "the attribute step of a up.Holder",
            "the partial up.ARGUMENT",
            "the partial up.KEYWORD",
            "the partial up.PARTIAL",
            "up.TABLE['f']",
            "up.TABLE['inner']['f']",
        ],
        ["1 live instance"],
        ["the attribute saved of a up.Hooked, a bound method"],
    ]
    assert hook.saved() == "old"
    assert "holders" not in registry.status().to_dict()["patches"][0]["targets"][0]


def test_search_says_when_it_is_blind(project, up):
    project.targets("up.f: fixes.new")
    registry.apply()
    gc.freeze()
    try:
        assert "gc.freeze()" in str(registry.status(deep=True))
    finally:
        gc.unfreeze()


def test_deep_reaches_a_model_under_accelerates_hooks(project):
    torch, accelerate, transformers = map(
        pytest.importorskip, ("torch", "accelerate", "transformers")
    )
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "vocab_size": 8}
    model = transformers.LlamaModel(transformers.LlamaConfig(num_hidden_layers=1, **sizes))
    places = dict.fromkeys(("embed_tokens", "layers", "rotary_emb"), "cpu") | {"norm": "disk"}
    accelerate.dispatch_model(model, places, offload_dir=project.root / "offload")
    project.modules(fixes="def forward(self, hidden_states): return hidden_states * 0")
    target = "transformers.models.llama.modeling_llama.LlamaRMSNorm.forward"
    saved = model.norm._old_forward

    def is_zero():
        return not model(torch.tensor([[1]])).last_hidden_state.any()

    project.targets(f"{target}: fixes.forward")
    with registry.apply():
        assert not is_zero()
        assert "_old_forward of a transformers" in str(registry.status(deep=True))
    project.targets(f"{target}: {{replace: fixes.forward, aliases: deep}}")
    with registry.apply():
        assert is_zero()
    assert not is_zero()
    assert model.norm._old_forward is saved


@pytest.mark.parametrize("required", [False, True])
def test_patch_that_comes_too_late(project, up, required):
    project.manifest(f"""
        patches:
          fix: {{before_import: [up, other], required: {required}, targets: {{up.f: fixes.new}}}}
    """)
    expect = pytest.raises(registry.ConstraintError, match="too late for up\\.")
    with expect if required else pytest.warns(registry.PatchWarning, match="too late for up\\."):
        registry.apply()
    assert up.f() == ("old" if required else "new old")


def test_patch_that_is_in_effect_is_not_too_late(project):
    project.modules(up=UP, fixes=FIXES)
    project.manifest(
        "patches: {fix: {before_import: up, required: true, targets: {up.f: fixes.new}}}"
    )
    first = registry.apply()
    importlib.import_module("up")
    assert registry.apply() is first


@pytest.mark.parametrize(
    ("target", "said"),
    [
        ("model.Old: fixes.Other", "super(Old, self) in method"),
        ("model.New: fixes.Other", None),
        ("model.nn.Base: fixes.Other", "patches up.Base for all"),
        ("model.nn.Base.method: fixes.new", "patches up.Base.method for all"),
        ("model.nn.TABLE[f]: fixes.new", "patches up.TABLE for all"),
        ("model.Base.method: fixes.new", None),
        ("os.path.commonprefix: {wrap: functools.cache}", None),
    ],
)
def test_what_is_cheap_to_see_is_a_warning_at_once(project, up, target, said):
    project.modules(
        model="""
            import up as nn
            from up import Base
            class Old(Base):
                def method(self): return super(Old, self).method()
            class New(Base):
                def method(self): return super().method(), New
        """
    )
    project.targets(target)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        registry.apply(lazy=False).revert()
    assert [said in str(warning.message) for warning in caught] == [True] * bool(said)
