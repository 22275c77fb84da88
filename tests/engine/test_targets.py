"""Rules 6, 7, 10, 15 and 16: what a path may name."""

import functools
import importlib.util
import inspect
import pickle
import sys

import pytest

import registry

CLASSES = """
    import functools
    class Base:
        def __init__(self, x=None): self.x = x
        def method(self): return "method"
        @staticmethod
        def static(): return "static"
        @classmethod
        def make(cls): return cls.__name__
        @property
        def prop(self): return "prop"
        @prop.setter
        def prop(self, value): self.x = value
        @functools.cached_property
        def cached(self): return "cached"
        builtin = len
        class Inner:
            def method(self): return "inner"
    class Child(Base): pass
"""


@pytest.fixture
def kinds(lib):
    lib.modules(kinds=CLASSES)
    return importlib.import_module("kinds")


@pytest.mark.parametrize("owner", ["Base", "Child"])
@pytest.mark.parametrize(
    ("member", "use", "expected"),
    [
        ("method", lambda it: it.method(), "a(method)"),
        ("static", lambda it: it.static(), "a(static)"),
        ("make", lambda it: it.make(), "a(Child)"),
        ("prop", lambda it: it.prop, "a(prop)"),
        ("cached", lambda it: (it.cached, vars(it)["cached"])[1], "a(cached)"),
        ("builtin", lambda it: it.builtin("xy"), "a(2)"),
        ("Inner.method", lambda it: it.Inner().method(), "a(inner)"),
    ],
)
def test_kind_is_kept_and_dict_restored(kinds, owner, member, use, expected):
    classes = (kinds.Base, kinds.Child, kinds.Base.Inner)
    before = [dict(vars(cls)) for cls in classes]
    registry.register_patch(f"kinds.{owner}.{member}", "fixes.a", wrap=True)
    with registry.apply():
        assert use(kinds.Child()) == expected
    assert [dict(vars(cls)) for cls in classes] == before


def test_replaced_members_keep_their_kind(kinds):
    registry.register_patch("kinds.Base.static", lambda: "new")
    registry.register_patch("kinds.Base.make", lambda cls: cls)
    registry.register_patch("kinds.Base.prop", lambda self: self.x)
    registry.apply()
    child = kinds.Child()
    child.prop = 5
    assert (child.static(), child.make(), child.prop) == ("new", kinds.Child, 5)


def test_wrapper_on_an_inherited_member_follows_the_base_classs_patch(lib, kinds):
    lib.manifest("""
        profiles: {child: {patches: [child]}, base: {patches: [base]}}
        patches:
          child: {targets: {kinds.Child.method: {wrap: fixes.a}}}
          base: {targets: {kinds.Base.method: {wrap: fixes.b}}}
    """)
    with registry.apply(["child", "base"]):
        assert kinds.Child().method() == "a(b(method))"
    registry.apply("child")
    with registry.apply("base"):
        assert kinds.Child().method() == "a(b(method))"
        assert registry.original("kinds.Child.method")(None) == "method"
    assert kinds.Child().method() == "a(method)"


def test_class_takes_arguments_again_after_its_inherited_new_is_reverted(kinds):
    registry.register_patch("kinds.Base.__new__", lambda cls, x: object.__new__(cls))
    with registry.apply():
        assert kinds.Base(1).x == 1
    assert (kinds.Base(2).x, kinds.Child(3).x) == (2, 3)


def test_tensor_view(project):
    torch = pytest.importorskip("torch")
    before, calls = dict(vars(torch.Tensor)), []

    def counted(view):
        return lambda self, *shape: calls.append(shape) or view(self, *shape)

    registry.register_patch("torch.Tensor.view", counted, wrap=True)
    with registry.apply():
        assert torch.zeros(4).view(2, 2).shape == (2, 2)
    assert calls == [(2, 2)]
    assert dict(vars(torch.Tensor)) == before


def test_immutable_class_is_an_error(project):
    registry.register_patch("builtins.str.upper", lambda self: self)
    with pytest.raises(registry.TargetError, match="immutable type"):
        registry.apply()


def test_values_and_table_entries(lib):
    from up import mod

    before = dict(mod.TABLE)
    lib.targets(
        "up.mod.LIMIT: {value: 1e-5}",
        "up.mod.TABLE[key]: {wrap: fixes.a}",
        "up.mod.TABLE[2]: {value: null}",
        "up.mod.TABLE[a.b]: {replace: fixes.new, create: true}",
    )
    with registry.apply():
        assert (mod.LIMIT, mod.TABLE["key"](), mod.TABLE[2]) == (1e-5, "a(f)", None)
        assert (mod.TABLE["a.b"](), mod.f()) == ("new", "f")
    assert (1, before) == (mod.LIMIT, mod.TABLE)


def test_attributes_of_an_instance(lib):
    lib.modules(
        conf="""
            class Config:
                __slots__ = ("level", "__dict__")
                def show(self): return "show"
            config = Config()
            config.level = 1
        """
    )
    from conf import config

    lib.targets("conf.config.level: {value: 2}", "conf.config.show: {wrap: fixes.a}")
    with registry.apply():
        assert (config.level, config.show()) == (2, "a(show)")
    assert (config.level, vars(config)) == (1, {})


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("up.mod.LIMITS", "up.mod has no 'LIMITS'. Did you mean 'LIMIT'?"),
        ("up.mod.TABLE[kye]", "up.mod.TABLE has no entry 'kye'. Did you mean 'key'?"),
        ("up.mod.TABEL.get", "up.mod has no 'TABEL'. Did you mean 'TABLE'?"),
    ],
)
def test_misspelt_target_creates_nothing(lib, path, message):
    from up import mod

    before = dict(vars(mod))
    registry.register_patch(path, "fixes.new")
    with pytest.raises(registry.TargetError) as caught:
        registry.apply()
    assert message in str(caught.value)
    assert vars(mod) == before


@pytest.mark.parametrize("imported", [False, True])
@pytest.mark.parametrize(
    ("path", "use"),
    [
        ("pkg.mpu.rank", lambda pkg: pkg.state.rank()),
        ("pkg.final.helper", lambda pkg: pkg.final()),
        ("pkg.final.final", lambda pkg: pkg.final()),
        ("pkg.final", lambda pkg: pkg.final()),
        ("pkg.Thing.name", lambda pkg: pkg.Thing.name()),
    ],
)
def test_module_aliases_and_shadowed_submodules(lib, imported, path, use):
    lib.modules(
        pkg="from . import state\nfrom .final import final\nfrom .Thing import Thing\nmpu = state",
        pkg__state="def rank(): pass",
        pkg__final="def helper(): pass\ndef final(): return helper()",
        pkg__Thing="class Thing:\n @staticmethod\n def name(): pass",
    )
    if imported:
        importlib.import_module("pkg")
    registry.register_patch(path, "fixes.new")
    registry.apply()
    assert use(importlib.import_module("pkg")) == "new"


def test_target_that_a_lazy_package_serves(lib):
    lib.modules(
        lazy="""
            import importlib
            def __getattr__(name):
                return getattr(importlib.import_module("lazy.impl"), name)
        """,
        lazy__impl="def f(): return 'f'",
    )
    lib.targets("lazy.f: {wrap: fixes.a}")
    with registry.apply():
        import lazy

        assert lazy.f() == lazy.impl.f() == "a(f)"
    assert lazy.f() == "f"
    assert "f" not in vars(lazy)


def test_stub_imports_has_a_spec_and_is_gone_after_revert(lib):
    lib.targets(
        "ext.sub.op: {replace: fixes.new, create: true}",
        "ext.op: {replace: fixes.other, create: true}",
        "up.ext.op: {replace: fixes.new, create: true}",
    )
    with registry.apply():
        assert importlib.util.find_spec("ext").name == "ext"
        import ext.sub
        import up
        from ext.sub import op

        assert (op(), ext.op(), up.ext.op()) == ("new", "other", "new")
        assert importlib.util.find_spec("ext.sub").name == "ext.sub"
    assert not {"ext", "ext.sub", "up.ext"} & set(sys.modules)
    assert importlib.util.find_spec("ext") is None
    assert not hasattr(up, "ext")


def test_stub_hides_no_installed_module(lib):
    lib.modules(real="MARK = 1", broken="import its_missing_dependency")
    lib.targets(*(f"{m}.op: {{replace: fixes.new, create: true}}" for m in ("real", "broken")))
    with registry.apply():
        import real

        assert (real.MARK, real.op()) == (1, "new")
        with pytest.raises(ModuleNotFoundError, match="its_missing_dependency"):
            import broken  # noqa: F401
    assert not hasattr(real, "op")


def test_stub_stays_while_another_transaction_needs_it(lib):
    lib.manifest("""
        profiles: {one: {patches: [one]}, two: {patches: [two]}}
        patches:
          one: {targets: {ext.a: {replace: fixes.new, create: true}}}
          two: {targets: {ext.b: {replace: fixes.new, create: true}}}
    """)
    one = registry.apply("one", lazy=False)
    registry.apply("two")
    one.revert()
    assert [name for name in "ab" if hasattr(sys.modules["ext"], name)] == ["b"]


def test_dummy_raises_when_called(project):
    registry.register_patch("absent_ext.op", create_dummy=True)
    registry.register_patch("bare_ext", create_dummy=True)
    registry.apply()
    import absent_ext
    import bare_ext

    assert bare_ext.__spec__.name == "bare_ext"
    with pytest.raises(RuntimeError, match=r"absent_ext.op is a dummy"):
        absent_ext.op()


@pytest.mark.parametrize("first", [None, "up.mod", "newer"])
def test_module_replacement_that_imports_the_old_module(lib, first):
    lib.modules(newer="from up.mod import f as old\ndef f(): return old() + '!'")
    lib.targets("up.mod: {module: newer}")
    if first == "up.mod":
        importlib.import_module(first)
    with registry.apply():
        if first == "newer":
            importlib.import_module(first)
        import up.mod

        assert up.mod is sys.modules["up.mod"] is sys.modules["newer"]
        assert up.mod.f() == "f!"
    assert up.mod.f() == importlib.import_module("up.mod").f() == "f"


def test_replaced_module_is_never_executed(lib):
    lib.modules(pkg="from .cuda import new", pkg__cuda="raise OSError('no CUDA')")
    lib.targets("pkg.cuda: {module: fixes}", "pkg.moved: {module: fixes, create: true}")
    with registry.apply():
        import pkg.moved

        assert pkg.new() == pkg.moved.new() == "new"
    assert not {"pkg.cuda", "pkg.moved"} & set(sys.modules)
    assert not hasattr(pkg, "cuda")


def test_what_is_bound_is_the_replacement_itself(lib):
    lib.targets("up.mod.f: fixes.new")
    registry.apply()
    import fixes
    from up.mod import f

    assert f is fixes.new is pickle.loads(pickle.dumps(f))
    assert "new" in inspect.getsource(f)
    assert registry.original("up.mod.f")() == "f"


def test_report_names_subclasses_that_keep_the_old_base(kinds):
    class Better(kinds.Base):
        pass

    registry.register_patch("kinds.Base", Better)
    detail = registry.apply().report["kinds.Base"].detail
    assert detail == "these subclasses keep the old kinds.Base: kinds.Child"


def test_original_of_a_member_of_a_replaced_class(kinds):
    class Better(kinds.Base):
        def method(self):
            return registry.original("kinds.Base.method")(self) + "!"

    registry.register_patch("kinds.Base", Better)
    registry.apply()
    assert kinds.Base().method() == "method!"


@pytest.mark.parametrize("bare", [id, functools.partial(id)])
def test_bare_callable_in_a_methods_place_gets_self(kinds, bare):
    registry.register_patch("kinds.Base.method", bare)
    registry.apply()
    instance = kinds.Base()
    assert instance.method() == id(instance)


@pytest.mark.filterwarnings("ignore:functools.partial will be a method descriptor")
@pytest.mark.parametrize("member", ["bound", "partial"])
def test_replacement_of_a_callable_on_a_class_gets_the_same_arguments(project, member):
    project.modules(
        held="""
            import functools
            class Counter:
                def count(self, *arguments): return len(arguments)
            class Holder:
                bound = Counter().count
                partial = functools.partial(Counter().count)
        """
    )
    holder = importlib.import_module("held").Holder()
    count = getattr(holder, member)("x")
    registry.register_patch(f"held.Holder.{member}", lambda *arguments: -len(arguments))
    registry.apply()
    assert getattr(holder, member)("x") == -count


def test_property_written_in_c_stays_a_property(project):
    project.modules(files="import io\nclass Text(io.StringIO): pass")
    registry.register_patch("files.Text.closed", lambda get: lambda it: [get(it)], wrap=True)
    registry.apply()
    assert importlib.import_module("files").Text().closed == [False]


def test_entry_of_a_table_that_lies_over_another(lib):
    lib.modules(tables="import collections\nTABLE = collections.ChainMap({}, {'key': 1})")
    from tables import TABLE

    lib.targets("tables.TABLE[key]: {value: 2}")
    with registry.apply():
        assert TABLE["key"] == 2
    assert TABLE.maps == [{}, {"key": 1}]


def test_submodules_of_a_replaced_package(project):
    project.modules(old="", old__sub="WHO = 'old'", new="", new__sub="WHO = 'new'")
    project.targets("old: {module: new}")
    with registry.apply():
        import new.sub
        from old.sub import WHO

        assert (WHO, new.sub.__name__) == ("new", "new.sub")
    import old.sub

    assert (old.sub.WHO, new.sub.WHO) == ("old", "new")


DESCRIPTORS = """
    import functools
    class Lazy:
        def __get__(self, instance, owner=None): return 1
    class C:
        def base(self, x): return x
        part = functools.partialmethod(base, "part")
        @functools.singledispatchmethod
        def pick(self, x): return "other"
        @pick.register
        def _(self, x: int): return "int"
        lazy = Lazy()
    class D(C): pass
"""


def test_wrapper_on_a_partial_or_dispatching_method(lib):
    lib.modules(kinds=DESCRIPTORS)
    lib.targets("kinds.C.part: {wrap: fixes.a}", "kinds.C.pick: {wrap: fixes.a}")
    registry.apply()
    from kinds import C

    assert (C().part(), C().pick(1), C().pick("")) == ("a(part)", "a(int)", "a(other)")


def test_function_is_refused_in_the_place_of_an_unknown_descriptor(lib):
    lib.modules(kinds=DESCRIPTORS)
    lib.targets("kinds.C.lazy: {wrap: fixes.a}")
    with pytest.raises(registry.ReplacementError, match="a function for a Lazy"):
        registry.apply(lazy=False)


@pytest.mark.parametrize("order", ["CD", "DC"])
def test_one_wrapper_on_a_class_and_its_heir_runs_once(lib, states, order):
    lib.modules(kinds=DESCRIPTORS)
    from kinds import C, D

    applied = {}
    for name in order:
        lib.manifest(
            f"patches: {{{name}: {{targets: {{kinds.{name}.base: {{wrap: fixes.a}}}}}}}}", name
        )
        applied[name] = registry.apply(manifest=name)
    assert (C().base(1), D().base(1), set(states().values())) == ("a(1)", "a(1)", {"applied"})
    applied["C"].revert()
    assert (C().base(1), D().base(1)) == (1, "a(1)")


def test_optional_member_is_not_created_in_a_package_that_is_absent(lib):
    lib.targets(
        "backend.platform.Platform.memory: {replace: fixes.new, create: true, optional: true}"
    )
    assert registry.apply().report["fix"].state == "skipped"
    assert "backend" not in sys.modules


@pytest.mark.parametrize("off", ["enabled: false", "when: {python: '<3'}"])
def test_patch_that_does_not_apply_claims_no_module_beside_its_manifest(lib, off):
    lib.write("frame/json.py", "# the framework's fixes for json")
    lib.manifest(
        f"""
        patches:
          one: {{{off}, targets: {{up.mod.f: json.dumps}}}}
          two: {{targets: {{up.mod.g: fixes.new}}}}
        """,
        "frame/patches.yaml",
    )
    registry.apply(manifest="frame/patches.yaml", lazy=False)
    assert sys.modules["up.mod"].g() == "new"
