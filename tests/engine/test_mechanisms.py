"""The engine's precautions, each with the situation that needs it."""

import gc
import importlib
import sys
import weakref
from importlib.machinery import PathFinder

import pytest

import registry
from registry._binding.core import locate
from registry._binding.core.journal import Journal
from registry._binding.core.places import Attribute
from registry._binding.reach import aliases
from registry._runtime.ledger import ledger


class Finder:
    """Records the names that it is asked for, and finds those that it is given."""

    def __init__(self, *finds, then=None):
        self.asked, self.finds, self.then = [], finds, then

    def find_spec(self, name, path=None, target=None):
        self.asked.append(name)
        if self.then:
            self.then()
        return PathFinder.find_spec(name, path) if name in self.finds else None


@pytest.fixture
def finders(monkeypatch):
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    return sys.meta_path


def test_no_finalizer_runs_under_the_lock(lib):
    """One that imports could wait for a thread that waits for that lock."""
    importlib.import_module("up.mod")
    lib.targets("up.mod.LIMIT: {value: 2}")
    locked, write = [], Journal.write

    def note(phase, info):
        locked.append(writing and ledger.binder.lock._is_owned())

    def allocate_and_write(*arguments):
        nonlocal writing
        writing = True
        _ = [[] for _ in range(20_000)]
        writing = False
        write(*arguments)

    writing = False
    gc.callbacks.append(note)
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Journal, "write", allocate_and_write)
            registry.apply()
    finally:
        gc.callbacks.remove(note)
    assert sys.modules["up.mod"].LIMIT == 2
    assert not any(locked)
    assert gc.isenabled()


def test_first_import_searches_only_the_modules_that_it_brought(lib, monkeypatch):
    lib.targets("up.mod.f: fixes.new")
    registry.apply()
    searched, sweep = set(), aliases.sweep
    monkeypatch.setattr(
        aliases, "sweep", lambda ids, among: searched.update(among) or sweep(ids, among)
    )
    importlib.import_module("up.mod")
    assert searched == {"up.mod", "fixes"}


def test_removing_the_hook_makes_no_import_skip_a_finder(lib, finders):
    lib.modules(other="")
    lib.targets("up.mod.f: fixes.new")
    second = Finder()
    finders[:0] = Finder(then=lambda: registry.revert() if second.asked == [None] else None), second
    registry.apply()
    second.asked = [None]
    importlib.import_module("other")
    assert second.asked == [None, "other"]


def test_hook_returns_to_the_front(lib, finders):
    lib.modules(other="")
    lib.targets("up.mod.f: fixes.new")
    registry.apply()
    sys.meta_path.insert(0, Finder("up.mod"))
    importlib.import_module("other")
    assert importlib.import_module("up.mod").f() == "new"


def test_finder_added_through_a_saved_list_works_and_stays(lib, finders):
    lib.modules(other="")
    lib.targets("up.mod.f: fixes.new")
    registry.apply()
    finders.append(last := Finder())
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("no_such_module")
    finders.insert(0, first := Finder())
    registry.revert()
    assert "no_such_module" in last.asked
    assert sys.meta_path is finders
    assert (finders[0], finders[-1]) == (first, last)


def test_replaced_submodule_is_its_packages_attribute_too(lib):
    import up.mod

    old = up.mod
    lib.targets("up.mod: {module: fixes, aliases: none}", "up.ext.op: {value: 1, create: true}")
    with registry.apply():
        assert up.mod is sys.modules["fixes"]
        import up.ext

        assert up.ext.op == 1
    assert up.mod is old
    assert not hasattr(up, "ext")


def test_undo_goes_on_past_a_place_that_refuses():
    class Box:
        def __setattr__(self, name, value):
            if (name, value) == ("stubborn", 0):
                raise PermissionError(name)
            super().__setattr__(name, value)

    box, journal = Box(), Journal()
    vars(box).update(plain=0, stubborn=0)
    for name in ("plain", "stubborn"):
        journal.write(Attribute(box, name), 1)
    with pytest.raises(PermissionError):
        journal.undo()
    assert box.plain == 0


def test_owner_that_drops_a_write_is_an_error(lib):
    lib.modules(
        config="""
            class Frozen:
                size = 1
                def __setattr__(self, name, value): pass
            settings = Frozen()
        """
    )
    lib.targets("config.settings.size: {value: 2}")
    with pytest.raises(registry.TargetError, match="did not keep the value"):
        registry.apply(lazy=False)


def test_value_that_the_program_changes_stays_the_manifests_for_workers(lib):
    lib.targets("up.mod.LIMIT: {value: [1]}")
    registry.apply()
    importlib.import_module("up.mod").LIMIT.append(2)
    code = "import up.mod; print(up.mod.LIMIT)"
    assert lib.python(code, env=registry.worker_env()) == "[1]"


def test_late_failure_also_undoes_a_transaction_that_cannot_stand_alone(lib, states):
    lib.modules(late="", fixes="def new(): pass\ndef needy(original): return original.first")
    lib.modules(
        more="def first(original):\n    new = lambda: 1\n    new.first = new\n    return new"
    )
    lib.targets("up.mod.f: {wrap: more.first}", "late.gone: fixes.new")
    lib.manifest("patches: {needy: {targets: {up.mod.f: {wrap: fixes.needy}}}}", "needy.yaml")
    from up import mod

    registry.apply()
    registry.apply(manifest="needy.yaml")
    with pytest.raises(registry.TargetError, match="late has no 'gone'"):
        importlib.import_module("late")
    assert (mod.f(), states()) == ("f", {"fix": "failed", "needy": "failed"})


def test_import_that_ends_while_its_name_is_read(lib, monkeypatch):
    from up import mod

    def ends_now(name):
        vars(mod).setdefault("late", len)
        return False

    monkeypatch.setattr(locate, "is_loading", ends_now)
    lib.targets("up.mod.late: fixes.new")
    registry.apply()
    assert mod.late() == "new"


def test_old_generations_of_a_module_are_freed_but_for_those_still_imported(lib):
    lib.modules(
        model="def f(): return 'f'\nclass Weights: pass\nWEIGHTS = Weights()",
        user="from model import f",
    )
    lib.targets("model.f: fixes.new")
    user = importlib.import_module("user")
    registry.apply()
    weights = []
    for _ in range(30):
        del sys.modules["model"]
        weights.append(weakref.ref(importlib.import_module("model").WEIGHTS))
    gc.collect()
    assert sum(reference() is not None for reference in weights) <= 5
    registry.revert()
    assert user.f() == sys.modules["model"].f() == "f"
