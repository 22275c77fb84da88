"""What a change has to tell the user, collected until the change has gone through."""

from registry._log import listed


class Warnings:
    def __init__(self) -> None:
        self._names_by_text: dict[str, dict[str, None]] = {}

    def add(self, text: str, name: str | None = None) -> None:
        """With a name, `text` is a heading, and all names under it make one warning."""
        names = self._names_by_text.setdefault(text, {})
        if name:
            names[name] = None

    def messages(self) -> list[str]:
        return [
            f"{text}: {listed(list(names))}." if names else text
            for text, names in self._names_by_text.items()
        ]
