"""What a wrapper is given, and what is made of its result."""

import importlib
import inspect
import logging

import pytest

import registry


@pytest.fixture
def up(project):
    project.modules(
        up="""
            class Model:
                def forward(self, ids, image=None, *, scale=1, **more): return "old"
                @classmethod
                def load(cls, path): return "old"
            model = Model()
            def f(x): return "old"
        """
    )
    return importlib.import_module("up")


def tagged(tag):
    return lambda original: lambda *args: f"{tag}({original(*args)})"


@pytest.mark.parametrize(
    ("factory", "shown"),
    [
        (lambda _: lambda *args, **kwargs: 0, "(self, ids, image=None, *, scale=1, **more)"),
        (
            lambda _: lambda self, *a, log=0, **k: 0,
            "(self, ids, image=None, *, log=0, scale=1, **more)",
        ),
        (lambda _: lambda self, x, **kwargs: 0, "(self, x, *, image=None, scale=1, **more)"),
        (lambda _: lambda self, x: 0, "(self, x)"),
    ],
)
def test_wrapper_shows_the_parameters_that_it_passes_on(up, factory, shown):
    registry.register_patch("up.Model.forward", factory, wrap=True)
    registry.apply()
    assert str(inspect.signature(up.Model.forward)) == shown


def test_factory_that_returns_the_original_has_changed_nothing(up):
    original = vars(up.Model)["load"]
    registry.register_patch("up.Model.load", lambda below: below, wrap=True)
    patch = registry.apply().report["up.Model.load"]
    assert (patch.state, vars(up.Model)["load"]) == ("skipped", original)
    assert "returned the original" in patch.detail


@pytest.mark.parametrize("order", [1, -1])
def test_wrapper_on_one_object_follows_its_class(up, order):
    on_class, on_object = registry.Registry(), registry.Registry()
    on_class.register_patch("up.Model.forward", tagged("class"), wrap=True)
    on_object.register_patch("up.model.forward", tagged("object"), wrap=True)
    for one in (on_class, on_object)[::order]:
        one.apply()
    assert up.model.forward(1) == "object(class(old))"
    on_class.revert()
    assert up.model.forward(1) == "object(old)"
    on_object.revert()
    assert not vars(up.model)


def test_class_method_that_is_bound_already_replaces_one(up):
    class Fixed:
        @classmethod
        def load(cls, path):
            return cls.__name__, path

    registry.register_patch("up.Model.load", Fixed.load)
    registry.apply()
    assert up.Model.load("a") == up.model.load("a") == ("Fixed", "a")


def test_calls_that_are_passed_on_show_in_the_status_and_once_in_the_log(project, caplog):
    families = {f"zoo__{name}": "def f(x): return 'old'" for name in "abc"}
    fused = """
        import registry
        def fused(original):
            return lambda x: registry.passed_on(original, "it is negative")(x) if x < 0 else "new"
    """
    project.modules(zoo="", fixes=fused, **families)
    project.targets("zoo.*.f: {wrap: fixes.fused}")
    registry.apply(lazy=False)
    from zoo import a, b, c

    with caplog.at_level(logging.INFO, "registry"):
        assert [a.f(-1), a.f(-1), b.f(-1), c.f(1)] == ["old", "old", "old", "new"]
    assert caplog.messages == ["fix passes calls on to the original: it is negative"]
    details = [target.detail for target in registry.status()["fix"].targets]
    assert details == [*["it has passed calls on: it is negative"] * 2, None]
    assert "zoo.a.f: it has passed calls on" in str(registry.status())
