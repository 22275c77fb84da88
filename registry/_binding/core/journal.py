"""The journal: every write goes through it, so that a change can be undone exactly."""

from collections.abc import Hashable
from typing import Any, NamedTuple

from registry._binding.core.places import Place
from registry._errors import describe
from registry._model import same
from registry._modules import ABSENT

_NO_KEY = object()  # a field of a record may be ABSENT itself


class Refusal(Exception):
    """A place's owner does not take a write."""


class Write(NamedTuple):
    """A write to one of the program's places."""

    place: Place
    before: Any

    def undo(self) -> None:
        if not same(self.place.read(), self.before):
            self.place.write(self.before)


class _Note(NamedTuple):
    """A write to one of the engine's own dicts."""

    records: dict[Any, Any]
    key: Hashable
    before: Any

    def undo(self) -> None:
        if self.before is _NO_KEY:
            self.records.pop(self.key, None)
        else:
            self.records[self.key] = self.before


class Journal:
    """What was there before each write. The engine's own records go through it too.

    An entry is made before its write, as an interrupt may land between any two lines.
    """

    def __init__(self) -> None:
        self._entries: list[Write | _Note] = []

    def write(self, place: Place, value: Any) -> None:
        self._entries.append(Write(place, place.read()))
        try:
            place.write(value)
            is_kept = same(place.read(), value)
        except Exception as error:
            raise Refusal(describe(error)) from error
        if not is_kept:
            raise Refusal("its owner did not keep the value")

    def put(self, records: dict[Any, Any], key: Hashable, value: Any) -> None:
        """Set an entry of one of the engine's own dicts, or remove it with ABSENT."""
        self._entries.append(_Note(records, key, records.get(key, _NO_KEY)))
        if value is ABSENT:
            records.pop(key, None)
        else:
            records[key] = value

    def set(self, record: object, **attributes: Any) -> None:
        """Set attributes of one of the engine's own records."""
        fields = record.__dict__
        for name, value in attributes.items():
            if fields[name] is not value:
                self._entries.append(_Note(fields, name, fields[name]))
                fields[name] = value

    def writes(self) -> list[Write]:
        """The writes to the program's places, oldest first."""
        return [entry for entry in self._entries if isinstance(entry, Write)]

    def undo(self) -> None:
        """Put everything back, newest first. One place that refuses does not keep the rest.

        An entry goes only once it is undone, so a second call finishes an interrupted one.
        """
        refusal: Exception | None = None
        while self._entries:
            try:
                self._entries[-1].undo()
            except Exception as error:
                refusal = refusal or error
            self._entries.pop()
        if refusal:
            raise refusal
