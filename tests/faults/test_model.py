"""Random sequences of operations against a model that knows only lists of names."""

import importlib
import sys
import warnings
from dataclasses import dataclass, field
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

import registry

SOURCE = """
    def f(): return "f"
    def e(): return "e" + "1" + "2"
    def locked(): return "locked"
    class C:
        @staticmethod
        def s(): return "s"
        def m(self): return "m"
"""
FIXES = """
    def tagged(original, *, tag): return lambda: f"{tag}({original()})"
    def starred(original): return lambda: f"*({original()})"
    def method(original, *, tag): return lambda self: f"{tag}({original(self)})"
"""
MODULES = ("zoo.one", "zoo.two", "user")
# What registrations patch, each with the user's alias that follows it.
TARGETS = {"zoo.one.f": "user.g", "zoo.two.f": "user.f", "zoo.one.C.s": None}
OTHERS = ("zoo.one.e", "zoo.two.e", "zoo.two.locked")
UPSTREAM = {"f": "f", "s": "s", "e": "e12", "locked": "locked", "m": "m"}

MANIFESTS = {
    "empty": "patches: {}",
    "pattern": "options: {tag: a}\npatches: {p: {targets: {'zoo.*.f': {wrap: fixes.tagged}}}}",
    "named": """
        name: pkg
        options: {tag: a}
        patches: {p: {targets: {zoo.one.f: {wrap: fixes.tagged}}}}
    """,
    "off": "patches: {pkg/p: {enabled: false}}",
    "edit_all": """
        patches: {p: {targets: {'zoo.*.e': {edit: {find: "'1'", with: "'1' + '!'"}}}}}
    """,
    "edit_one": """
        patches: {p: {targets: {zoo.one.e: {edit: {find: "'2'", with: "'2' + '?'"}}}}}
    """,
    "wrap_edited": "patches: {p: {targets: {zoo.one.e: {wrap: fixes.starred}}}}",
    "method": "options: {tag: a}\npatches: {p: {targets: {'zoo.*.C.m': {wrap: fixes.method}}}}",
    "stale": "patches: {p: {targets: {zoo.two.locked: {wrap: fixes.starred}}}}",
}
# What the one patch of each manifest does, and to which targets.
EFFECTS = {
    "pattern": ("tagged", ("zoo.one.f", "zoo.two.f")),
    "named": ("tagged", ("zoo.one.f",)),
    "edit_all": ("1!", ("zoo.one.e", "zoo.two.e")),
    "edit_one": ("2?", ("zoo.one.e",)),
    "wrap_edited": ("*", ("zoo.one.e",)),
    "method": ("tagged", ("zoo.one.C.m", "zoo.two.C.m")),
    "stale": ("*", ("zoo.two.locked",)),
}
WITH_OPTIONS = ("pattern", "named", "method")

targets = st.sampled_from(sorted(TARGETS))
registries = st.sampled_from(["default", "own"])


class Layer(NamedTuple):
    target: str
    kind: str  # replace, wrap or edit
    text: str


@dataclass
class Applied:
    """One transaction."""

    who: str
    manifest: str
    tag: str | None
    registrations: int
    strict: bool
    handle: object = field(compare=False, default=None)

    def is_switched_by(self, other):
        is_kin = (self.who, self.manifest) == (other.who, other.manifest)
        has_options = self.manifest in WITH_OPTIONS
        default = "a" if has_options else None
        return is_kin and (self.tag or default) != (other.tag or default)


def module_of(path):
    return next(name for name in MODULES if path.startswith(f"{name}."))


def read(path):
    module = module_of(f"{path}.")
    value = sys.modules[module]
    for name in path.split(".")[module.count(".") + 1 :]:
        value = getattr(value, name)
    return value


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        for name in ("zoo", *MODULES):
            sys.modules.pop(name, None)
        self.finders = list(sys.meta_path)
        self.registries = {"default": registry, "own": registry.Registry()}
        self.models = registry.Registry()
        self.registered = {"default": [], "own": []}
        self.open = []
        self.overwritten = set()  # the targets whose original is someone else's function
        self.displaced = set()
        self.objects = []  # each with its class, and the target that is its method
        self.on_objects = {}  # by the position of an object: its tag and its transaction
        self.touched = set()  # whose aliases may rightly hold an older original

    def patches(self):
        """Each patch in effect, with its layers. The default registry's lie lowest."""
        found = {}
        for applied in sorted(self.open, key=lambda applied: applied.who):
            who, manifest = applied.who, applied.manifest
            if manifest == "named":
                if not any(other.manifest == "off" for other in self.open):
                    found["pkg/p"] = self.layers_of(manifest, self.tag_of_package())
            elif manifest in EFFECTS:
                found[who, manifest] = self.layers_of(manifest, applied.tag or "a")
            for layer in self.registered[who][: applied.registrations]:
                found[who, layer.text] = [layer]
        return found

    def tag_of_package(self):
        """What the default registry passes wins over what the package's own does."""
        applying = [applied for applied in self.open if applied.manifest == "named"]
        applying.sort(key=lambda applied: applied.who)
        return next((applied.tag for applied in applying if applied.tag), "a")

    def layers_of(self, manifest, tag):
        effect, paths = EFFECTS[manifest]
        kind = "wrap" if effect in ("tagged", "*") else "edit"
        return [Layer(path, kind, tag if effect == "tagged" else effect) for path in paths]

    def layers(self, target):
        every = [layer for layers in self.patches().values() for layer in layers]
        return [layer for layer in every if layer.target == target]

    def expected(self, target):
        text = "theirs" if target in self.overwritten else UPSTREAM[target.rpartition(".")[2]]
        layers = [] if target in self.displaced else self.layers(target)
        for layer in layers:
            if layer.kind == "replace":
                text = layer.text
            elif layer.kind == "edit":
                text = text.replace(layer.text[0], layer.text)
        for layer in layers:
            if layer.kind == "wrap":
                text = f"{layer.text}({text})"
        return text

    @rule(who=registries, target_path=targets, wraps=st.booleans())
    def register(self, who, target_path, wraps):
        wraps = wraps or who == "own"  # which of two registries' replacements wins has its own test
        tag = f"{who}{len(self.registered[who])}"
        wrapper, replacement = (lambda below: lambda: f"{tag}({below()})"), (lambda: tag)
        new = wrapper if wraps else replacement
        self.registries[who].register_patch(target_path, new, True, wrap=wraps)
        self.registered[who].append(Layer(target_path, "wrap" if wraps else "replace", tag))

    @rule(
        who=registries,
        manifest=st.sampled_from(sorted(MANIFESTS)),
        tag=st.sampled_from([None, "b", "c"]),
        lazy=st.booleans(),
        strict=st.booleans(),
    )
    def apply(self, who, manifest, tag, lazy, strict):
        if manifest not in WITH_OPTIONS:
            tag = None
        if manifest == "named" and who == "own" and self.has("default", "named"):
            tag = None  # the default registry's would hide it, and make two applies one
        new = Applied(who, manifest, tag, len(self.registered[who]), strict)
        arguments = {"manifest": f"{manifest}.yaml", "options": {"tag": tag} if tag else None}
        if strict and manifest == "stale":
            self.is_refused(who, arguments)
            return
        new.handle = self.registries[who].apply(lazy=lazy, strict=strict, **arguments)
        entries = []
        for old in (*self.open, new):
            now = new if old.is_switched_by(new) else old
            if all(now.handle is not entry.handle for entry in entries):
                entries.append(now)
        self.open = entries
        self.rebound(new)

    def has(self, who, manifest):
        return any((one.who, one.manifest) == (who, manifest) for one in self.open)

    def is_refused(self, who, arguments):
        """The lock has another signature. The invariant then finds everything as it was."""
        importlib.import_module("zoo.two")
        with pytest.raises(registry.TargetError, match="signature"):
            self.registries[who].apply(strict=True, **arguments)

    def rebound(self, applied):
        """An apply binds on top of whatever displaced its own patches' targets."""
        paths = {layer.target for layer in self.registered[applied.who]}
        if applied.manifest != "named" or "pkg/p" in self.patches():
            paths.update(EFFECTS.get(applied.manifest, (None, ()))[1])
        self.displaced = {path for path in self.displaced - paths if self.layers(path)}

    @rule(name=st.sampled_from(MODULES))
    def import_(self, name):
        if name == "user" and name not in sys.modules:
            self.touched = set(self.displaced)
        importlib.import_module(name)

    @rule(name=st.sampled_from(MODULES[:2]))
    def reload(self, name):
        if name in sys.modules:
            importlib.reload(sys.modules[name])
            for target in TARGETS:
                if target.startswith(name):
                    self.overwritten.discard(target)
                    self.displaced.discard(target)
                    self.touched.add(target)

    @rule(target_path=st.sampled_from(["zoo.one.C.s", "zoo.two.f"]))
    def overwrite(self, target_path):
        if module_of(target_path) in sys.modules:
            owner, _, name = target_path.rpartition(".")
            theirs = lambda: "theirs"  # noqa: E731
            setattr(read(owner), name, staticmethod(theirs) if name == "s" else theirs)
            self.overwritten.add(target_path)
            self.touched.add(target_path)
            if self.layers(target_path):
                self.displaced.add(target_path)

    @rule(name=st.sampled_from(MODULES[:2]))
    def make_object(self, name):
        if name in sys.modules and len(self.objects) < 3:
            cls = sys.modules[name].C
            self.objects.append((cls(), cls, f"{name}.C.m"))

    @rule(index=st.integers(0, 2), tag=st.sampled_from(["a", "b"]))
    def apply_on_object(self, index, tag):
        if index < len(self.objects):
            arguments = {"manifest": "method.yaml", "options": {"tag": tag}}
            self.on_objects[index] = tag, self.models.apply(on=self.objects[index][0], **arguments)

    @rule(index=st.integers(0, 2))
    def revert_on_object(self, index):
        if index in self.on_objects:
            self.on_objects.pop(index)[1].revert()

    @rule(index=st.integers(0, 5))
    def revert_one(self, index):
        if self.open:
            self.open.pop(index % len(self.open)).handle.revert()
            self.displaced = {target for target in self.displaced if self.layers(target)}

    @rule(who=registries)
    def revert(self, who):
        self.registries[who].revert()
        self.open = [applied for applied in self.open if applied.who != who]
        self.displaced = {target for target in self.displaced if self.layers(target)}
        if not (self.open or self.on_objects):
            assert sys.meta_path == self.finders

    @invariant()
    def targets_behave_as_the_model(self):
        for target in (*TARGETS, *OTHERS):
            if module_of(target) in sys.modules:
                assert read(target)() == self.expected(target), target

    @invariant()
    def objects_lie_on_top_of_their_class(self):
        for index, (one, cls, target) in enumerate(self.objects):
            of_class = cls.m(one)
            if cls is read(target.removesuffix(".m")):  # else a reload has left the class behind
                assert of_class == self.expected(target)
            if index not in self.on_objects:
                assert (type(one), vars(one)) == (cls, {})
                continue
            tag = self.on_objects[index][0]
            is_inherited = f"{tag}(" in of_class  # and so is not put on a second time
            assert one.m() == (of_class if is_inherited else f"{tag}({of_class})")

    @invariant()
    def aliases_follow(self):
        for target, alias in TARGETS.items():
            if alias and "user" in sys.modules:
                if target not in self.touched:
                    assert read(alias) is read(target)
                elif not self.layers(target):
                    assert read(alias)() in ("f", "theirs")

    @invariant()
    def status_shows_what_is_displaced(self):
        states = {patch.state for patch in registry.status(process=True).patches}
        assert ("displaced" in states) == bool(self.displaced)

    def teardown(self):
        for one in (self.models, *self.registries.values()):
            one.revert()
            one.clear()


def test_random_sequences(project):
    user = "from zoo.one import f as g\nfrom zoo.two import f"
    project.modules(zoo="", zoo__one=SOURCE, zoo__two=SOURCE, user=user, fixes=FIXES)
    for name, text in MANIFESTS.items():
        project.manifest(text, f"{name}.yaml")
    project.write("zoo/two.py", SOURCE.replace("locked()", "locked(gone)"))
    locking = project.cli("lock", "-m", "stale.yaml", env={"PYTHONPATH": str(project.root)})
    assert locking.returncode == 0, locking.stderr
    project.write("zoo/two.py", SOURCE)
    quick = settings(
        max_examples=150,
        stateful_step_count=30,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", registry.PatchWarning)
        run_state_machine_as_test(Machine, settings=quick)
