"""Where `mock.patch` and pytest's `monkeypatch` keep the values that they will put back."""

import gc
import sys
from typing import Any

from registry._binding.journal import Attribute, Item, Key, Place
from registry._modules import namespace


class _Noted(Item):
    """The value in one of monkeypatch's notes, which are tuples of owner, name and value."""

    def read(self) -> Any:
        return self.owner[self.name][2]

    def write(self, value: Any) -> None:
        self.owner[self.name] = (*self.owner[self.name][:2], value)


def saved_places() -> list[tuple[Key, Place]]:
    """Each place that a test has covered, with the place of its saved value. Reads the heap."""
    patcher = namespace(sys.modules.get("unittest.mock")).get("_patch")
    monkeypatch = namespace(sys.modules.get("_pytest.monkeypatch")).get("MonkeyPatch")
    classes = [cls for cls in (patcher, monkeypatch) if cls]
    found: list[tuple[Key, Place]] = []
    for cover in gc.get_referrers(*classes) if classes else ():
        if type(cover) is patcher and "temp_original" in vars(cover):
            key = Attribute(cover.target, cover.attribute).key
            found.append((key, Attribute(cover, "temp_original")))
        elif type(cover) is monkeypatch:
            notes = vars(cover).get("_setattr", ())
            found += ((Attribute(*note[:2]).key, _Noted(notes, n)) for n, note in enumerate(notes))
    return found
