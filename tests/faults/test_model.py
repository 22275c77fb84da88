"""Random sequences of operations against a model that knows only lists of names."""

import importlib
import sys
import warnings

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

import registry

SOURCE = """
    def f(): return "f"
    class C:
        @staticmethod
        def s(): return "s"
"""
# Each target, with the user's alias that follows it.
TARGETS = {"one.f": "user.g", "two.f": "user.f", "one.C.s": None}
targets = st.sampled_from(sorted(TARGETS))


def read(path):
    module, *names = path.split(".")
    value = sys.modules[module]
    for name in names:
        value = getattr(value, name)
    return value


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        for name in ("one", "two", "user"):
            sys.modules.pop(name, None)
        self.finders = list(sys.meta_path)
        self.registered = []  # (target, tag, wraps)
        self.transactions = {}  # each with how many registrations it holds
        self.base = {target: target[-1] for target in TARGETS}
        self.displaced = set()
        self.touched = set()  # whose aliases may rightly hold an older original

    def layers(self, target):
        held = self.registered[: max(self.transactions.values(), default=0)]
        return [(tag, wraps) for path, tag, wraps in held if path == target]

    def expected(self, target):
        layers = [] if target in self.displaced else self.layers(target)
        text = [self.base[target], *(tag for tag, wraps in layers if not wraps)][-1]
        for tag in (tag for tag, wraps in layers if wraps):
            text = f"{tag}({text})"
        return text

    @rule(target_path=targets, wraps=st.booleans())
    def register(self, target_path, wraps):
        tag = f"p{len(self.registered)}"
        wrapper, replacement = (lambda below: lambda: f"{tag}({below()})"), (lambda: tag)
        registry.register_patch(target_path, wrapper if wraps else replacement, True, wrap=wraps)
        self.registered.append((target_path, tag, wraps))

    @rule(lazy=st.booleans())
    def apply(self, lazy):
        self.transactions[registry.apply(lazy=lazy)] = len(self.registered)
        self.displaced.clear()

    @rule(name=st.sampled_from(["one", "two", "user"]))
    def import_(self, name):
        if name == "user" and name not in sys.modules:
            self.touched = set(self.displaced)
        importlib.import_module(name)

    @rule(name=st.sampled_from(["one", "two"]))
    def reload(self, name):
        if name in sys.modules:
            importlib.reload(sys.modules[name])
            for target in (target for target in TARGETS if target.startswith(name)):
                self.base[target] = target[-1]
                self.displaced.discard(target)
                self.touched.add(target)

    @rule(target_path=targets)
    def overwrite(self, target_path):
        if target_path.partition(".")[0] in sys.modules:
            owner, _, name = target_path.rpartition(".")
            theirs = lambda: "theirs"  # noqa: E731
            setattr(read(owner), name, staticmethod(theirs) if name == "s" else theirs)
            self.base[target_path] = "theirs"
            self.touched.add(target_path)
            if self.layers(target_path):
                self.displaced.add(target_path)

    @rule(index=st.integers(0, 5))
    def revert_one(self, index):
        if self.transactions:
            transaction = list(self.transactions)[index % len(self.transactions)]
            transaction.revert()
            del self.transactions[transaction]
            self.displaced = {target for target in self.displaced if self.layers(target)}

    @rule()
    def revert(self):
        registry.revert()
        self.transactions.clear()
        self.displaced.clear()
        assert sys.meta_path == self.finders

    @invariant()
    def behaves_as_the_model(self):
        for target, alias in TARGETS.items():
            if target.partition(".")[0] in sys.modules:
                assert read(target)() == self.expected(target)
            if alias and "user" in sys.modules:
                if target not in self.touched:
                    assert read(alias) is read(target)
                elif not self.layers(target):
                    assert read(alias)() in ("f", "theirs")
        states = {patch.state for patch in registry.status().patches}
        assert ("displaced" in states) == bool(self.displaced)

    def teardown(self):
        registry.revert()
        registry.clear()


def test_random_sequences(project):
    project.modules(one=SOURCE, two=SOURCE, user="from one import f as g\nfrom two import f")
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
