"""The import hook. It reports imports to a listener, and knows nothing of patches."""

import os
import sys
from _thread import RLock, get_ident
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any, Literal, Protocol, TypeVar

from registry._modules import StubModule, find_spec, finishing, inherited, namespace, stub_lacks

T = TypeVar("T")


class Listener(Protocol):
    def watches(self, name: str) -> bool: ...

    def offers(self, name: str) -> Literal["always", "if absent"] | None:
        """Whether the listener has a module of its own to put under this name."""

    def provide(self, name: str) -> None:
        """Put that module in sys.modules."""

    def starting(self, name: str) -> None:
        """The body of a watched module is about to run."""

    def matches(self, name: str) -> bool:
        """Whether a pattern fits this module, however it comes to be run."""

    def ran(self, module: ModuleType, name: str) -> None:
        """Such a module has been run straight from its file."""

    def failed(self, name: str) -> None:
        """The body has raised."""

    def executed(self, name: str, *, fresh: bool) -> None:
        """The body has run, and whoever imports it has not got it yet."""


class ImportHook:
    """First on sys.meta_path for as long as it has a user."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        # For each user: the top-level modules beside its manifests, and the folder of each.
        self.users: dict[object, Mapping[str, str]] = {}
        self._searching: set[tuple[int, str]] = set()
        self._running: set[str] = set()  # modules whose end we will hear of through their loader
        self._own_list: list[Any] = []  # the interpreter's, while ours stands in for it
        self._copied: list[Any] = []  # what that list held when ours was made from it
        self.lock = RLock()

    def during(self, local_modules: Mapping[str, str], work: Callable[[], T]) -> T:
        """Run `work` with the hook installed. Afterwards it stays only if it has a user."""
        user = get_ident(), object()
        try:
            try:
                self.users[user] = local_modules
                self._position()
                return work()
            finally:
                self._release(user)
        finally:
            self._release(user)  # again, in case Ctrl-C cut the first one short

    def after_fork(self) -> None:
        """The other threads are gone, and with them the work for which they used the hook."""
        for user in [h for h in self.users if isinstance(h, tuple) and h[0] != get_ident()]:
            self._release(user)

    def _release(self, user: object) -> None:
        self.users.pop(user, None)
        self._position()

    def _position(self) -> None:
        """Swap lists: a finder taken out of one makes an import in another thread skip the next."""
        with self.lock:
            current = sys.meta_path
            if self not in current:
                self._own_list, self._copied = current, current[:]
            others = self._others(current)
            if self.users and current != [self, *others]:
                if current == [self, *others[: len(current) - 1]]:
                    current[:] = [self, *others]  # only appended: the import in progress sees it
                else:
                    sys.meta_path = [self, *others]
            elif not self.users and self in current:
                self._own_list[:] = others
                sys.meta_path = self._own_list
            self._copied = self._own_list[:]

    def _others(self, current: list[Any]) -> list[Any]:
        """The other finders, with what was changed through a saved reference to sys.meta_path."""
        own, copied = self._own_list, self._copied
        kept = [f for f in current if f is not self and (f in own or f not in copied)]
        added = [f for f in own if f not in copied and f not in kept]
        return [*added, *kept] if added and own[0] is added[0] else [*kept, *added]

    def __get__(self, loader: Any, cls: type | None = None) -> Any:
        """As `SourceFileLoader.exec_module`, since a module run from its file meets no finder.

        Other modules get the real method, and so no further frame in their tracebacks.
        """
        real = inherited(SourceFileLoader.__mro__[1:], "exec_module").__get__(loader, cls)
        name = getattr(loader, "name", "")
        if name in self._running or not self._listener.matches(name):
            return real

        def exec_module(module: ModuleType) -> None:
            real(module)
            self._while_finishing(name, partial(self._listener.ran, module))

        return exec_module

    def find_beside(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        """A module that a manifest names and has beside it."""
        if path is not None:
            return None
        for folders in list(self.users.values()):
            if name in folders and (spec := PathFinder.find_spec(name, [folders[name]])):
                if spec.loader is None:  # a namespace package would look on sys.path again
                    spec.submodule_search_locations = [os.path.join(folders[name], name)]
                return spec
        return None

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        is_stale = sys.meta_path[0] is not self or self._own_list != self._copied
        if is_stale and self.lock.acquire(blocking=False):
            try:  # a finder that went in front would import modules behind our back
                self._position()
            finally:
                self.lock.release()
        watched = self._listener.watches(name)
        if path == [] and not watched:
            _refuse_inside_stub(name)
        has_siblings = path is None and any(list(self.users.values()))
        if not (watched or has_siblings) or (search := (get_ident(), name)) in self._searching:
            return None
        try:
            self._searching.add(search)  # other hooks ask all finders too, and so come back here
            spec = find_spec(name, path, target) or (self._sibling(name) if has_siblings else None)
        finally:
            self._searching.discard(search)
        if not watched:
            return spec
        offer = self._listener.offers(name)
        if offer == "always" or (offer and spec is None):
            return ModuleSpec(name, _Provider(self._listener), origin="patch-registry")  # type: ignore[arg-type]
        if spec is not None:
            self._listen(spec, fresh=target is None)
        return spec

    def _sibling(self, name: str) -> ModuleSpec | None:
        """What a replacement imports from beside itself. It never hides an installed module."""
        folders = [f for by_name in list(self.users.values()) for f in by_name.values()]
        spec = PathFinder.find_spec(name, folders)
        return spec if spec and spec.loader else None

    def _listen(self, spec: ModuleSpec, *, fresh: bool) -> None:
        """Hear of the module's execution, and leave it its real loader."""
        real: Any = spec.loader
        if real is None:
            self.when_done(spec)
            return

        def exec_module(module: ModuleType) -> None:
            if spec.loader is stand_in:
                spec.loader = real
            if namespace(module).get("__loader__") is stand_in:
                module.__loader__ = real
            try:
                self._running.add(spec.name)
                self._listener.starting(spec.name)
                real.exec_module(module)
            except Exception:
                self._while_finishing(spec.name, self._listener.failed)
                raise
            finally:
                self._running.discard(spec.name)
            self._finish(spec.name, fresh=fresh)

        # A copy keeps the loader's class for whoever inspects the spec without importing.
        stand_in: Any = copy(real) if issubclass(type(real), SourceFileLoader) else _Delegate(real)
        stand_in.exec_module = exec_module
        spec.loader = stand_in

    def when_done(self, spec: ModuleSpec) -> None:
        """Hear of the end of an import that has no loader, or that began before we watched it.

        The import system's last act on a module is to clear `spec._initializing`.
        """
        if "_on_done" in vars(spec) or spec.name in self._running:
            return
        plain = type(spec)

        def intercept(this: Any, name: str, value: Any) -> None:
            try:
                if name == "_initializing" and not value:
                    object.__setattr__(this, "__class__", plain)
                    vars(this).pop("_on_done")()
            finally:
                object.__setattr__(this, name, value)

        vars(spec)["_on_done"] = partial(self._finish, spec.name, fresh=False)
        spec.__class__ = type(plain.__name__, (plain,), {"__setattr__": intercept})

    def _finish(self, name: str, *, fresh: bool) -> None:
        module = sys.modules.get(name)
        if module is None:  # the import failed, or someone ran the module by hand
            return
        # The import system links a module to its parent only after we return, but a replacement
        # that is imported now may already say `pkg.mod.name`.
        parent, _, child = name.rpartition(".")
        siblings = namespace(sys.modules.get(parent))
        links = bool(parent) and child not in siblings
        try:
            if links:
                siblings[child] = module
            self._while_finishing(name, partial(self._listener.executed, fresh=fresh))
        finally:
            if links and siblings.get(child) is module:
                del siblings[child]

    def _while_finishing(self, name: str, tell: Callable[[str], None]) -> None:
        try:
            finishing.add(name)
            tell(name)
        finally:
            finishing.discard(name)


def _refuse_inside_stub(name: str) -> None:
    """Tell an import statement why a submodule is missing. `find_spec` is to return None."""
    parent, _, child = name.rpartition(".")
    asker = sys._getframe(2).f_back
    is_import = asker and asker.f_code.co_name == "_find_and_load_unlocked"
    if is_import and isinstance(sys.modules.get(parent), StubModule):
        raise ModuleNotFoundError(
            f"No module named {name!r}. {stub_lacks(parent, child)}", name=name
        )


class _Delegate:
    """Stands for a loader that many modules share, until one module is executed."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._loader)


class _Provider:
    """Loads the listener's module in place of the one asked for."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules.pop(module.__name__, None)
        self._listener.provide(module.__name__)
