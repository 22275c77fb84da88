"""One target of each kind, as the sample lock recorded it."""

from dataclasses import dataclass

__version__ = "1.0"

LIMIT = 8


def scale(values, /, factor=2, *, label="x"):
    return [f"{label}: {value * factor:>4}" for value in values]


TABLE = {"scale": scale}


@dataclass
class Config:
    size: int
    name: str = "base"

    @property
    def double(self):
        return 2 * self.size

    @classmethod
    def small(cls):
        return cls(1)
