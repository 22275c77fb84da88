"""MindSpeed's patch managers, on this engine.

Change the import, and `registry.status()` and `registry.revert()` cover the patches. A round of
`apply_patches()` that fails leaves those of the round before.
"""

import functools
import importlib
import pkgutil
import sys
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, NoReturn

from registry import _model
from registry._errors import ConflictError, ManifestError, PatchError, ReplacementError
from registry._modules import package_of
from registry._plan.registration import Dummy
from registry._plan.request import Request
from registry._plan.switches import as_names
from registry._runtime.entries import Entry
from registry._runtime.ledger import default_account, ledger
from registry._runtime.report import Report
from registry._runtime.status import log_summary, report

__all__ = [
    "MegatronAdaptation",
    "MindSpeedPatchesManager",
    "MindSporeAdaptation",
    "Patch",
    "dummy",
    "is_megatron_training_available",
]

# For `migrate --record`: each is called with the transaction after a round has been applied.
round_observers: list[Callable[[Entry], None]] = []


class Patch:
    """What is registered on one name: at most one replacement, and wrappers in order."""

    def __init__(self, orig_func_name: str, new_func: Any, create_dummy: bool) -> None:
        self._where = _call_site()
        if not (isinstance(orig_func_name, str) and _model.is_dotted(orig_func_name)):
            raise ManifestError(f"{self._where}: {orig_func_name!r} is not a dotted name.")
        self._path = orig_func_name
        self.create_dummy = create_dummy
        self.patch_func: Any = None
        self.wrappers: list[Callable[[Any], Any]] = []
        self._wrapper_sites: dict[int, str] = {}  # where each was registered, by its id
        self.set_patch_func(new_func)

    def set_patch_func(self, new_func: Any, force_patch: bool = False) -> None:
        if str(getattr(new_func, "__name__", "")).endswith(("wrapper", "decorator")):
            if new_func not in self.wrappers:
                self.wrappers.append(new_func)
                self._wrapper_sites[id(new_func)] = _call_site()
        elif self.patch_func is None or force_patch:
            self.patch_func = Dummy(self._path) if new_func is None else new_func
            self._where = _call_site()
        else:
            raise ConflictError(
                f"{_call_site()}: a replacement of {self._path} exists already, from "
                f"{self._where}. Pass force_patch=True to override it."
            )

    def remove_wrappers(self, wrapper_names: str | Iterable[str] | None = None) -> list[Any]:
        """Drop the wrappers of these names, or all, as of the next apply. Returns them."""
        names = as_names(wrapper_names)
        dropped = [w for w in self.wrappers if wrapper_names is None or w.__name__ in names]
        self.wrappers = [wrapper for wrapper in self.wrappers if wrapper not in dropped]
        return dropped

    def apply_patch(self) -> None:
        """Apply this name alone."""
        _switch({**_applied(), self._path: self.declaration()})
        _end_round()

    def remove_patch(self) -> None:
        """Revert this name alone, and drop its replacement."""
        _switch({**_applied(), self._path: None})
        self.patch_func = None
        _end_round()

    @staticmethod
    def parse_path(module_path: str, function_name: str | None, create_dummy: bool) -> Any:
        """The owner of a name and its present value, for binding by hand. Creates nothing."""
        owner = pkgutil.resolve_name(module_path)
        return owner, getattr(owner, function_name, None) if function_name else None

    def declaration(self) -> _model.Patch | None:
        # Its conventions: a missing global is created, same-named aliases follow in every module,
        # of two names of one object the later wins, and a member stays where it was bound.
        common = _model.Target(
            self._path, "replace", self.patch_func, bool(self.create_dummy) or "global"
        )._replace(force=True, aliases=(), binds_as_mindspeed=True, where=self._where)
        targets = [
            common._replace(
                action="wrap", replacement=w, where=self._wrapper_sites.get(id(w), self._where)
            )
            for w in self.wrappers
        ]
        if "." not in self._path:
            wanted = self.create_dummy and self.patch_func is not None
            targets = [common._replace(action="stub", replacement=None)] if wanted else []
        elif isinstance(self.patch_func, str):  # a constant, not a name to import
            targets.insert(0, common._replace(action="value"))
        elif self.patch_func is not None:
            targets.insert(0, common)
        if not targets:
            return None
        return _model.Patch(self._path, tuple(targets), file=__name__, where=self._where)


class MindSpeedPatchesManager:
    """A function whose name ends in `wrapper` or `decorator` wraps. Any other replaces."""

    patches_info: ClassVar[dict[str, Patch]] = default_account.compat_table

    @staticmethod
    def register_patch(
        orig_func_name: str,
        new_func: Any = None,
        force_patch: bool = False,
        create_dummy: bool = False,
    ) -> None:
        """Register for the next `apply_patches()`. With no function: a dummy that raises."""
        patches = MindSpeedPatchesManager.patches_info
        if orig_func_name in patches:
            patches[orig_func_name].set_patch_func(new_func, force_patch)
            patches[orig_func_name].create_dummy |= bool(create_dummy)
        else:
            patches[orig_func_name] = Patch(orig_func_name, new_func, bool(create_dummy))

    @staticmethod
    def apply_patches() -> None:
        """Import every registered target and patch it: all of them, or none."""
        before, declared = ledger.entries(default_account), _applied()
        owners: set[str] = set()
        try:
            for name, patch in list(MindSpeedPatchesManager.patches_info.items()):
                *owner, last = name.split(".")
                if last in owners:  # the engine would replace this class before those members
                    _switch(declared)
                    owners.clear()
                if name not in declared:
                    owners.update(owner)
                declared[name] = patch.declaration()
            _switch(declared)
        except BaseException:
            ledger.restore(default_account, before)
            raise
        _end_round()

    @staticmethod
    def remove_patches() -> None:
        """Revert everything that was applied, and forget what was registered."""
        ledger.drop(_transactions())
        MindSpeedPatchesManager.patches_info.clear()

    @staticmethod
    def remove_wrappers(
        orig_func_name: str,
        wrapper_names: str | Iterable[str] | None = None,
        remove_check: bool = True,
        *,
        wrappers_name: str | Iterable[str] | None = None,
    ) -> None:
        """Drop wrappers by name. MindSpeed spells the second argument both ways."""
        names = wrappers_name if wrapper_names is None else wrapper_names
        try:
            dropped = MindSpeedPatchesManager.patches_info[orig_func_name].remove_wrappers(names)
        except KeyError:
            raise ValueError(f"nothing is registered on {orig_func_name}.") from None
        if remove_check and not dropped:
            raise PatchError(
                f"{_call_site()}: {orig_func_name} has no wrapper {names!r} to remove."
            )

    @staticmethod
    def status() -> Report:
        """The state of what has been applied through these classes."""
        return report(_transactions())


class MindSporeAdaptation(MindSpeedPatchesManager):
    """The same registrations, forced by default."""

    @staticmethod
    def register_patch(
        orig_func_name: str,
        new_func: Any = None,
        force_patch: bool = True,
        create_dummy: bool = False,
        check_patch: bool = False,
    ) -> None:
        """With `check_patch`, each call of the function prints its name."""
        if check_patch and new_func is not None:
            new_func = MindSporeAdaptation.wrap_print_new_func(new_func)
        MindSpeedPatchesManager.register_patch(orig_func_name, new_func, force_patch, create_dummy)

    @staticmethod
    def wrap_print_new_func(new_func: Callable[..., Any]) -> Callable[..., Any]:
        """The function under its own name, with a line of output before each call."""
        line = f"calling {new_func.__name__}, registered at {_call_site()}"

        def announce_and_call(*args: Any, **kwargs: Any) -> Any:
            print(line)
            return new_func(*args, **kwargs)

        return functools.update_wrapper(announce_and_call, new_func)


class MegatronAdaptation(MindSpeedPatchesManager):
    """The same registrations, under MindSpeed-LLM's names."""

    register = staticmethod(MindSpeedPatchesManager.register_patch)
    apply = staticmethod(MindSpeedPatchesManager.apply_patches)


def dummy(*args: object, **kwargs: object) -> NoReturn:
    """What a manifest names where MindSpeed's code passes no function."""
    raise ReplacementError("this function is a dummy that a patch created: it cannot be called.")


@functools.cache
def is_megatron_training_available() -> bool:
    """MindSpeed imports this beside its manager: megatron-core alone has no `training`."""
    try:
        importlib.import_module("megatron.training")
    except ModuleNotFoundError:
        return False
    return True


def _call_site() -> str:
    """File and line of a registration, above any manager of the user's that passed it on."""
    frame = sys._getframe(1)
    while frame.f_back and (
        package_of(frame.f_globals.get("__name__", "")) == "registry"
        or "orig_func_name" in frame.f_code.co_varnames[: frame.f_code.co_argcount]
    ):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def _end_round() -> None:
    for observer in round_observers:
        for entry in _transactions():
            observer(entry)


def _transactions() -> list[Entry]:
    """The one that holds what has been applied, if anything has."""
    return [entry for entry in ledger.open if entry.plan.request.file == __name__]


def _applied() -> dict[str, _model.Patch | None]:
    return {patch.id: patch for entry in _transactions() for patch in entry.plan.request.patches}


def _switch(patches: dict[str, _model.Patch | None]) -> None:
    """All rounds are one transaction, which each round replaces. What is unchanged stays bound."""
    request = Request(__name__, patches=tuple(filter(None, patches.values())))
    log_summary(ledger.begin(default_account, request, lazy=False, rebind=False))
