"""What the ledger has for each registry, and for each transaction."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any
from weakref import WeakSet

from registry._model import Patch
from registry._plan.options import equal
from registry._plan.plan import Plan
from registry._plan.request import Request

serials = count()
accounts: "WeakSet[Account]" = WeakSet()


class Account:
    """What one registry has in the ledger, apart from its open transactions."""

    def __init__(self) -> None:
        self.serial = next(serials)
        self.registered: dict[str, Patch] = {}
        self.compat_table: dict[str, Any] = {}  # what registry.compat has registered
        self.failed: tuple[Entry, ...] = ()
        accounts.add(self)

    def forget_failed(self, is_over: Callable[["Entry"], bool]) -> None:
        self.failed = tuple(entry for entry in self.failed if not is_over(entry))


class Entry:
    """One transaction."""

    def __init__(self, account: Account, plan: Plan, rulers: list["Entry"]) -> None:
        self.account = account
        self.plan = plan
        self.rulers = rulers  # the transactions that had a say in that plan
        self.serial = next(serials)  # when it was last applied
        self.repeated_by: set[int] = set()  # the threads whose apply found it in effect already
        self.replaced: tuple[Entry, ...] = ()  # those with other options, which it switched off
        self.blocks = 0  # the `with` blocks that are running on it
        self.ends_with_blocks = False
        self.failure: str | None = None
        self.on_failure: Callable[[BaseException], None] | None = None
        self.handle: Any = None  # the Transaction that users know it by

    @property
    def request(self) -> Request:
        return self.plan.request

    def has_lost_its_model(self) -> bool:
        return bool(self.request.scope) and not self.request.scope.has_objects()

    def is_switched_by(self, other: "Entry") -> bool:
        """Whether the other is for the same profiles, with other options or another selection."""
        return self.request.is_kin(other.request) and not self._has_settings_of(other)

    def is_repeated_by(self, other: "Entry") -> bool:
        """Whether the other asks for nothing new. With further registrations, it stacks."""
        return (
            self.request.is_kin(other.request)
            and self._has_settings_of(other)
            and self.request.strict == other.request.strict
            and equal(self.outcome(registered=True), other.outcome(registered=True))
        )

    def _has_settings_of(self, other: "Entry") -> bool:
        """Whether both have the same options, and select the same patches of the manifest."""
        if self.request.scope is not other.request.scope:
            return False  # the model has other layers now
        mine, theirs = self.plan.options, other.plan.options
        if mine.keys() != theirs.keys() or not all(mine[k].same_as(theirs[k]) for k in mine):
            return False
        return equal(self.outcome(registered=False), other.outcome(registered=False))

    def outcome(self, *, registered: bool) -> list[tuple[Patch, str]]:
        """What it decided for the registered patches, or for the manifest's."""
        decisions = self.plan.decisions
        return [(d.to_bind, d.state) for d in decisions if (d.patch.file is None) == registered]


def rulers_of(request: Request, entries: Sequence[Entry]) -> list[Entry]:
    """The transactions that have a say in the patches of a request's packages."""
    rulers = []
    for entry in entries:
        if any(entry.request.rules(request, package) for package in request.packages):
            if not entry.request.is_kin(request):
                rulers.append(entry)
    return rulers


def swapped(entries: Sequence[Entry], old: Sequence[Entry], new: Sequence[Entry]) -> list[Entry]:
    """With `new` in the place of `old`, or else at the end. No entry is listed twice."""
    result: list[Entry] = []
    for entry in entries:
        result += new if entry in old else [entry]
    return list(dict.fromkeys([*result, *new]))
