"""A fault at each write of a change, before the write and after it."""

import importlib
import itertools
import os
import sys
from pathlib import Path

import pytest

import registry
from registry._binding.core.journal import Journal
from registry._runtime.ledger import ledger


@pytest.fixture
def rich(project):
    project.modules(
        up="from .mod import f, Base",
        up__mod="""
            def f(): return "f"
            class Base:
                @classmethod
                def make(cls): return "make"
            class Child(Base): pass
            class Old: pass
            TABLE = {"key": 1}
        """,
        up__old="",
        up_late="def h(): return 'h'\ndef k(): return 'k'",
        up_fixes="""
            def new(): return "new"
            def tagged(original, *, tag): return lambda *args: tag + original(*args)
            class New:
                def m(self): return "m"
        """,
    )
    project.manifest("""
        options: {tag: a}
        patches:
          fix:
            env: {FAULT_FLAG: "1"}
            targets:
              up.mod.f: {wrap: up_fixes.tagged}
              up.mod.Child.make: {wrap: up_fixes.tagged}
              up.mod.Old: up_fixes.New
              up.mod.Old.m: {wrap: up_fixes.tagged}
              up.mod.TABLE[key]: {value: 2}
              up.absent.op: {replace: up_fixes.new, create: true}
              up.old: {module: up_fixes}
              up_late.h: up_fixes.new
              up_late.k: {wrap: up_fixes.tagged}
    """)
    for name in ("up.old", "up_fixes"):
        importlib.import_module(name)
    registry.apply().revert()  # loads the engine, so that sys.modules stays as it is


def fail_at_each_write(monkeypatch, action, error, after):
    """Run `action` with a fault at write 0, 1, 2 and so on. Yields after each, until one passes."""

    def faulty(real, countdown):
        def write(*arguments, **attributes):
            fails = next(countdown) == 0
            if after or not fails:
                real(*arguments, **attributes)
            if fails:
                raise error("injected")

        return write

    for number in itertools.count():
        countdown = itertools.count(number, -1)
        with monkeypatch.context() as patch:
            for name in ("write", "put", "set"):
                patch.setattr(Journal, name, faulty(getattr(Journal, name), countdown))
            try:
                action()
            except (error, registry.PatchError) as caught:
                assert "injected" in str(caught)
            else:
                assert number > 10
                return
        yield


FAULTS = pytest.mark.parametrize(("error", "after"), [(OSError, False), (KeyboardInterrupt, True)])


@FAULTS
@pytest.mark.parametrize("step", ["apply", "switch", "revert"])
def test_failed_change_leaves_everything_as_it_was(rich, snapshot, monkeypatch, step, error, after):
    pristine = snapshot("up")
    if step != "apply":
        registry.apply()
    before, status = snapshot("up"), registry.status().to_dict()
    action = registry.revert if step == "revert" else lambda: registry.apply(options={"tag": "b"})
    for _ in fail_at_each_write(monkeypatch, action, error, after):
        assert snapshot("up") == before
        assert registry.status().to_dict() == status
    assert sys.modules["up"].f() == ("f" if step == "revert" else "bf")
    registry.revert()
    assert snapshot("up") == pristine
    assert not any(vars(ledger.binder.records).values())


@FAULTS
def test_fault_at_a_later_import_undoes_the_transaction(rich, snapshot, monkeypatch, error, after):
    pristine = snapshot("up")
    registry.apply()
    for _ in fail_at_each_write(monkeypatch, lambda: __import__("up_late"), error, after):
        assert snapshot("up") == pristine
        assert registry.status()["fix"].state == "failed"
        registry.apply()
    assert (sys.modules["up_late"].h(), os.environ["FAULT_FLAG"]) == ("new", "1")


@pytest.mark.parametrize("step", ["apply", "revert", "import"])
def test_ctrl_c_at_any_moment_leaves_all_of_a_patch_or_none(project, step):
    """In a process of its own, where there are few modules to search and so few moments."""
    project.modules(
        up="def f(): return 0\nclass C:\n    def m(): return 0",
        user="from up import f",
        late="def h(): return 0",
        fixes="def plus(original): return lambda: original() + 1",
    )
    script = Path(__file__).with_name("interrupted.py")
    result = project.run(sys.executable, script, step, env={"PYTHONPATH": str(project.root)})
    assert result.returncode == 0, result.stderr
    assert int(result.stdout) > 100
