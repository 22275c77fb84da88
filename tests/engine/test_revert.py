"""A revert gives back exactly what was there, and nothing that `apply` accepted stops it."""

import importlib

import pytest

import registry

UP = """
    from collections import ChainMap, UserDict
    def old(): return "old"
    class NoDelete:
        def __init__(self): self.entries = {"a": old, "b": old}
        def __getitem__(self, key): return self.entries[key]
        def __setitem__(self, key, value): self.entries[key] = value
        def __contains__(self, key): return key in self.entries
        def __iter__(self): return iter(self.entries)
        def get(self, key, default=None): return self.entries.get(key, default)
    NO_DELETE, ORDERED = NoDelete(), UserDict(a=old, b=old)
    BELOW, ON_TOP = ChainMap({}, {"a": old, "b": old}), ChainMap({"a": old, "b": old}, {})
    class Settings:
        frozen = False
        def __setattr__(self, name, value):
            if self.frozen:
                raise Exception("it is frozen")
            super().__setattr__(name, value)
    settings = Settings()
    settings.size = 1
"""


@pytest.fixture
def up(project):
    project.modules(up=UP, fixes="def new(): return 'new'")
    return importlib.import_module("up")


@pytest.mark.parametrize("name", ["NO_DELETE", "ORDERED", "BELOW", "ON_TOP"])
def test_table_is_as_it_was(project, up, name):
    table = getattr(up, name)
    before = repr(vars(table))
    project.targets(f"up.{name}[a]: fixes.new")
    with registry.apply():
        assert table["a"]() == "new"
    assert repr(vars(table)) == before


def test_entry_that_could_not_be_removed_is_not_created(project, up):
    project.targets("up.NO_DELETE[c]: {replace: fixes.new, create: true}")
    with pytest.raises(registry.TargetError, match="could not be reverted"):
        registry.apply()
    assert "c" not in up.NO_DELETE


def test_owner_that_refuses_its_old_value_does_not_keep_the_rest_patched(project, up):
    project.targets("up.settings.size: {value: 2}", "up.old: fixes.new")
    registry.apply()
    up.settings.frozen = True
    with pytest.warns(registry.PatchWarning, match="keep the patch.*it is frozen"):
        registry.revert()
    assert (up.old(), list(registry.status())) == ("old", [])


def test_older_module_that_had_the_replacement_all_along_keeps_it(project):
    project.modules(
        up=UP, fixes="def new(): return 'new'", older="import fixes\ntaken = getattr(fixes, 'new')"
    )
    project.targets("up.old: fixes.new")
    older = importlib.import_module("older")
    with registry.apply():
        importlib.import_module("up")
    assert older.taken() == "new"
