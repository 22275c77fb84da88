"""The pytest plugin: a fixture and a marker that revert, and a report of tests that do not."""

import sys
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from registry._runtime.registry import Registry

_PROPERTY = "patches_left_behind"


def pytest_configure(config: "pytest.Config") -> None:
    config.addinivalue_line(
        "markers",
        "patches(*profiles, **apply_arguments): apply these profiles for the length of the test",
    )
    config.pluginmanager.register(_Leaks())


@pytest.fixture
def patch_registry() -> Iterator["Registry"]:
    """The default registry. After the test, its patches and registrations are as before."""
    from registry._runtime.ledger import default_account as account
    from registry._runtime.ledger import ledger
    from registry._runtime.registry import default

    registered, opened, failed = dict(account.registered), ledger.entries(account), account.failed
    table = account.compat_table
    saved = {
        name: (patch, {**vars(patch), "wrappers": [*patch.wrappers]})
        for name, patch in table.items()
    }
    yield default
    table.clear()
    for name, (patch, attributes) in saved.items():
        table[name] = patch
        vars(patch).update(attributes)
    account.registered, account.failed = registered, failed
    ledger.restore(account, opened)


@pytest.fixture(autouse=True)
def _patches_marker(request: "pytest.FixtureRequest") -> None:
    """Outermost first: a module's marker, then a class's, then the test's own."""
    for marker in reversed(list(request.node.iter_markers("patches"))):
        names = [n for given in marker.args for n in ([given] if isinstance(given, str) else given)]
        keywords = {"profile": names, **marker.kwargs}
        request.getfixturevalue("patch_registry").apply(**keywords)


def _in_effect() -> dict[Any, str]:
    """The patches of every registry, and the default one's registrations."""
    module = sys.modules.get("registry._runtime.ledger")
    if module is None:
        return {}
    patches = {(a.patch.file, a.patch.id): a.patch.id for a in module.ledger.active.values()}
    return {
        (None, id_): f"{id_} (registered)" for id_ in module.default_account.registered
    } | patches


class _Leaks:
    """Old-style hook wrappers: the plugin loads into whatever pytest is there."""

    def __init__(self) -> None:
        self.expected: set[Any] = set()
        self.found: dict[str, str] = {}

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_setup(self) -> Iterator[None]:
        self.expected = set(_in_effect())
        yield

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Iterator[None]:
        """A fixture of wider scope is meant to keep its patches past this test."""
        if fixturedef.scope == "function":
            yield
            return
        before = set(_in_effect())
        added: set[Any] = set()
        # Finalizers run last to first, so this one follows the fixture's own teardown.
        fixturedef.addfinalizer(lambda: self.expected.difference_update(added))
        yield
        added.update(set(_in_effect()) - before)
        self.expected |= added

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, call: Any) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if call.when == "teardown":
            left = [name for key, name in _in_effect().items() if key not in self.expected]
            if left:  # on the report, so that it gets from an xdist worker to the terminal
                report.user_properties.append((_PROPERTY, ", ".join(left)))

    def pytest_runtest_logreport(self, report: "pytest.TestReport") -> None:
        for name, value in report.user_properties:
            if name == _PROPERTY:
                self.found[report.nodeid] = str(value)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self.found:
            terminalreporter.section("tests that left patches behind", yellow=True)
            for test, patches in self.found.items():
                terminalreporter.line(f"{test}: {patches}")
