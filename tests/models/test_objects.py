"""`on=`, on plain objects."""

import copy
import gc
import importlib
import pickle
import weakref

import pytest

import registry

UP = """
    def rotate(): return "old"
    TABLE = {"key": 1}
    class Layer:
        def __init__(self, size=1): self.size = size
        def forward(self): return "old"
        @staticmethod
        def static(): return "old"
    class Heir(Layer): pass
    class Own(Layer):
        def forward(self): return "own"
    class Slotted:
        __slots__ = ()
        def forward(self): return "old"
    class Final:
        def __init_subclass__(cls): raise TypeError("it is final")
        def forward(self): return "old"
"""
FIXES = """
    def new(*args): return "new"
    def other(*args): return "other"
    def tagged(original, *, tag="t"): return lambda *args: f"{tag}({original(*args)})"
    def marked(original): return lambda *args: f"marked({original(*args)})"
"""
WRAP = "up.Layer.forward: {wrap: fixes.tagged}"


@pytest.fixture
def up(project):
    project.modules(up=UP, fixes=FIXES)
    project.targets(WRAP)
    return importlib.import_module("up")


@pytest.mark.parametrize("path", ["up.Layer.forward", "up.La*.for*"])
def test_only_the_objects_that_have_the_member_are_patched(project, up, path):
    project.targets(f"{path}: {{wrap: fixes.tagged}}")
    objects, other = [up.Layer(), up.Heir(), up.Own()], up.Layer()
    with registry.apply(on=objects):
        assert [one.forward() for one in objects] == ["t(old)", "t(old)", "own"]
        made = [other, up.Layer(), type(objects[0])(2), copy.copy(objects[0])]
        made += [copy.deepcopy(objects[0]), pickle.loads(pickle.dumps(objects[0]))]
        assert {(type(one), one.forward()) for one in made} == {(up.Layer, "old")}
        assert repr(type(objects[1])) == repr(up.Heir)
    assert [type(one) for one in objects] == [up.Layer, up.Heir, up.Own]
    assert vars(objects[0]) == {"size": 1}


def test_each_model_has_its_own_options_and_only_its_own_apply_switches_them(up):
    policy, reward = up.Layer(), up.Layer()
    first = registry.apply(on=policy, options={"tag": "a"})
    registry.apply(on=reward, options={"tag": "b"})
    assert registry.apply(on=policy, options={"tag": "a"}) is first
    with registry.apply(on=policy, options={"tag": "c"}):
        assert (policy.forward(), reward.forward()) == ("c(old)", "b(old)")
    assert (policy.forward(), reward.forward()) == ("a(old)", "b(old)")


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("reverted", [0, 1])
def test_overlapping_sets_of_objects_revert_in_any_order(up, order, reverted):
    shared, other = up.Layer(), up.Layer()
    requests = [([shared], "a"), ([shared, other], "b")][::order]
    applied = [registry.apply(on=on, options={"tag": tag}) for on, tag in requests]
    assert shared.forward() == f"{requests[1][1]}({requests[0][1]}(old))"
    applied[reverted].revert()
    assert shared.forward() == f"{requests[1 - reverted][1]}(old)"
    applied[1 - reverted].revert()
    assert type(shared) is type(other) is up.Layer


@pytest.mark.parametrize("first", ["class", "object"])
def test_it_lies_on_top_of_the_classs_patches(project, up, first):
    project.targets("up.Layer.forward: fixes.new", name="class.yaml")
    layer = up.Layer()
    if first == "object":
        registry.apply(on=layer)
    with registry.apply(manifest="class.yaml"):
        registry.apply(on=layer)
        assert layer.forward() == "t(new)"
    assert layer.forward() == "t(old)"


def test_two_replacements_on_one_model_conflict_and_on_two_do_not(project, up):
    one, two = up.Layer(), up.Layer()
    for name in ("new", "other"):
        project.targets(f"up.Layer.forward: fixes.{name}", name=f"{name}.yaml")
    registry.apply(manifest="new.yaml", on=one)
    registry.apply(manifest="other.yaml", on=two)
    with pytest.raises(registry.ConflictError):
        registry.apply(manifest="other.yaml", on=one)
    assert (one.forward(), two.forward()) == ("new", "other")


def test_value_and_create_give_attributes(project, up):
    project.targets(
        "up.Layer.size: {value: 5}",
        "up.Layer.offset: {value: 0.5, create: true}",
        "up.Layer.static: fixes.new",
    )
    kept, changed = up.Layer(), up.Layer()
    with registry.apply(on=[kept, changed]):
        changed.size = 7
        assert (kept.size, changed.size, kept.offset, kept.static()) == (5, 7, 0.5, "new")
        assert not hasattr(up.Layer(), "offset")
    assert (vars(kept), vars(changed)) == ({"size": 1}, {"size": 7})


@pytest.mark.parametrize(
    "rest",
    [
        "up.rotate: fixes.new",
        "up.rot*: fixes.new",
        "up.Own: fixes.new",
        "'up.TABLE[key]': {value: 2}",
        "up.Layer.static: {edit: {find: \"'old'\", with: '1'}}",
        "colorsys.rgb_to_hls: fixes.new",
    ],
)
@pytest.mark.parametrize("required", [False, True])
def test_patch_with_another_kind_of_target_is_left_out_whole(project, up, rest, required):
    project.manifest(f"""
        patches:
          fix: {{required: {required}, hint: Try the process., targets: {{{WRAP}, {rest}}}}}
    """)
    layer = up.Layer()
    if required:
        with pytest.raises(registry.ConstraintError, match="cannot be kept to one model"):
            registry.apply(on=layer)
    else:
        with pytest.warns(registry.PatchWarning, match="are skipped: fix. Try the process."):
            patch = registry.apply(on=layer).report["fix"]
        assert (patch.state, "cannot be kept to one model" in patch.detail) == ("skipped", True)
    assert (type(layer), layer.forward(), up.rotate()) == (up.Layer, "old", "old")


@pytest.mark.filterwarnings("error")
def test_patch_that_the_process_has_is_no_loss(project, up):
    project.targets("up.rotate: fixes.new")
    registry.apply()
    assert registry.apply(on=up.Layer()).report["fix"].state == "skipped"


@pytest.mark.parametrize(
    "path", ["up.Slotted.forward", "absent.mod.Layer.forward", "up.S*.forward"]
)
def test_patch_that_meets_no_instance_is_skipped(project, up, path):
    project.targets(f"{path}: fixes.new")
    patch = registry.apply(on=up.Layer()).report["fix"]
    assert (patch.state, patch.detail) == ("skipped", "it meets no instance in a Layer")


@pytest.mark.parametrize(
    ("on", "message"),
    [
        (lambda up: [], "is empty"),
        (lambda up: up.Layer, "takes live objects"),
        (lambda up: "model", "takes live objects"),
        (lambda up: up, "takes live objects"),
        (lambda up: [up.Layer(), {}], "class of a dict cannot be changed"),
        (lambda up: up.Final(), "class of a Final cannot be changed.*it is final"),
    ],
)
def test_bad_input_patches_nothing(project, up, on, message):
    project.targets("up.*.forward: fixes.new")
    with pytest.raises(registry.TargetError, match=message):
        registry.apply(on=on(up))
    assert not list(registry.status())


def test_misspelt_member_is_an_error(project, up):
    project.targets("up.Layer.foward: fixes.new")
    with pytest.raises(registry.TargetError, match="Did you mean 'forward'"):
        registry.apply(on=up.Layer())


def test_object_with_slots(project, up):
    project.targets("up.Slotted.forward: fixes.new")
    with registry.apply(on=(slotted := up.Slotted())):
        assert slotted.forward() == "new"
    assert type(slotted) is up.Slotted


def test_registry_does_not_keep_a_model_alive(up):
    layer = up.Layer()
    reference, transaction = weakref.ref(layer), registry.apply(on=layer)
    del layer
    gc.collect()
    assert (reference(), transaction.report["fix"].state) == (None, "skipped")


def test_object_with_a_method_of_its_own_is_named(up):
    layer = up.Layer()
    layer.forward = lambda: "own"
    with pytest.warns(registry.PatchWarning, match="does not reach 1 of the objects"):
        assert registry.apply(on=layer).report["fix"].state == "displaced"


def test_failed_apply_leaves_the_objects_as_they_were(project, up):
    project.targets(WRAP, "up.Layer.static: {wrap: math.sqrt}")
    layer = up.Layer()
    with pytest.raises(registry.ReplacementError):
        registry.apply(on=layer)
    assert type(layer) is up.Layer


def test_status_of_a_model_has_what_concerns_it(project, up):
    project.modules(elsewhere="def f(): pass")
    project.manifest(
        """
        patches:
          process: {targets: {up.rotate: fixes.new, up.Own.forward: fixes.new}}
          far: {targets: {elsewhere.f: fixes.new}}
          off: {when: {python: "<3"}, targets: {up.La*.static: fixes.new}}
        """,
        "process.yaml",
    )
    registry.apply(manifest="process.yaml", lazy=False)
    mine, other = up.Heir(), up.Layer()
    registry.apply(on=mine)

    def seen(model):
        report = registry.status(on=model)
        return {p.id: (p.state, [t.target for t in p.targets]) for p in report.patches}

    common = {"process": ("applied", ["up.rotate"]), "off": ("skipped", ["up.La*.static"])}
    assert seen(other) == common
    assert seen(mine) == common | {"fix": ("applied", ["up.Layer.forward"])}


@pytest.mark.parametrize("like", ["", "like: up.Layer.forward"])
def test_later_assignment_to_the_class_is_not_cut_out(project, up, like):
    project.modules(fusing="def fused(original): return lambda self: 'fused'")
    wrapper = "fusing.fused" if like else "fixes.tagged"
    project.targets(f"up.Layer.forward: {{wrap: {wrapper}, {like}}}")
    transaction = registry.apply(on=(layer := up.Layer()))
    up.Layer.forward = lambda self: "theirs"
    assert layer.forward() == ("theirs" if like else "t(theirs)")
    assert transaction.report["fix"].state == ("skipped" if like else "applied")


def test_replacements_on_overlapping_objects_conflict(project, up):
    shared = up.Layer()
    for name in ("new", "other"):
        project.targets(f"up.Layer.forward: fixes.{name}", name=f"{name}.yaml")
    registry.apply(manifest="new.yaml", on=shared)
    with pytest.raises(registry.ConflictError):
        registry.apply(manifest="other.yaml", on=[shared, up.Layer()])
    assert shared.forward() == "new"


def test_status_says_that_a_models_replacement_hides_the_classs_wrapper(project, up):
    project.manifest("patches: {own: {targets: {up.Layer.forward: fixes.new}}}", "own.yaml")
    registry.apply()
    registry.apply(manifest="own.yaml", on=(layer := up.Layer()))
    patch = registry.status(on=layer)["fix"]
    assert (patch.state, "patch 'own' replaces it" in patch.detail) == ("displaced", True)


def test_attributes_of_the_objects_count_for_patterns_and_if_missing(project, up):
    project.targets("up.Layer.size: {value: 5, create: if-missing}", WRAP)
    with registry.apply(on=(layer := up.Layer())):
        assert layer.size == 1
    project.targets("up.La*.size: {value: 5}")
    with registry.apply(on=layer):
        assert (layer.size, isinstance(up.Layer(), type(layer))) == (5, True)


def test_transactions_of_models_that_are_gone_end(up):
    for _ in range(3):
        registry.apply(on=up.Layer())
        gc.collect()
    assert len(registry.status().patches) == 1
