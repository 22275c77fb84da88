"""Where `mock.patch` and pytest's `monkeypatch` keep the values that they will put back."""

import gc
import sys
from typing import Any

from registry._binding.core.places import Attribute, Key, Place
from registry._modules import ABSENT, namespace


class _SavedByMock(Place):
    """What a running `mock.patch` has saved. It deletes an attribute that was not the owner's."""

    def read(self) -> Any:
        saved = vars(self.owner)
        return saved.get("temp_original", ABSENT) if saved.get("is_local") else ABSENT

    def write(self, value: Any) -> None:
        self.owner.is_local = value is not ABSENT
        if value is not ABSENT:
            self.owner.temp_original = value


class _SavedByMonkeypatch(Place):
    """The value in one of monkeypatch's notes, which are tuples of owner, name and value."""

    def __init__(self, notes: list[Any], index: int, not_set: object) -> None:
        super().__init__(notes, index)
        self._not_set = not_set

    def read(self) -> Any:
        value = self.owner[self.name][2]
        return ABSENT if value is self._not_set else value

    def write(self, value: Any) -> None:
        owner, name, _ = self.owner[self.name]
        self.owner[self.name] = owner, name, self._not_set if value is ABSENT else value


def saved_places() -> dict[Key, list[Place]]:
    """For each place that tests have covered, where they keep what it held. Reads the heap."""
    mock_class = namespace(sys.modules.get("unittest.mock")).get("_patch")
    pytest_names = namespace(sys.modules.get("_pytest.monkeypatch"))
    monkeypatch_class = pytest_names.get("MonkeyPatch")
    not_set = pytest_names.get("NOTSET", pytest_names.get("notset"))  # it was renamed in pytest 9
    classes = [cls for cls in (mock_class, monkeypatch_class) if cls]
    found: dict[Key, list[Place]] = {}
    if not classes:
        return found
    for cover in gc.get_referrers(*classes):
        if type(cover) is mock_class and "temp_original" in vars(cover):
            key = Attribute(cover.target, cover.attribute).key
            found.setdefault(key, []).append(_SavedByMock(cover, "temp_original"))
        elif type(cover) is monkeypatch_class:
            notes = vars(cover).get("_setattr", [])
            for index, (owner, name, _) in enumerate(notes):
                saved = _SavedByMonkeypatch(notes, index, not_set)
                found.setdefault(Attribute(owner, name).key, []).append(saved)
    return found


def lowest(saved: list[Place]) -> Place:
    """Of several covers of one place, the first: it has not saved what another has put there."""
    mocks = [place.owner for place in saved if isinstance(place, _SavedByMock)]
    mock_type = namespace(sys.modules.get("unittest.mock")).get("NonCallableMock", ())
    for place in saved:
        value = place.read()
        if not issubclass(type(value), mock_type) and all(value is not m.new for m in mocks):
            return place
    return saved[0]
