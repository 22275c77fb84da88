"""Declarative, validated and reversible monkey patches.

PYTEST_DONT_REWRITE: under `run`, this plugin's package is imported before pytest could rewrite it.
"""

import registry._start  # noqa: F401

# Everything else is loaded on first use, so that a launcher pays nothing for `import registry`.
TYPE_CHECKING = False
if TYPE_CHECKING:
    import registry.compat as compat
    from registry._binding.core.passing import passed_on as passed_on
    from registry._errors import ConflictError as ConflictError
    from registry._errors import ConstraintError as ConstraintError
    from registry._errors import LockError as LockError
    from registry._errors import ManifestError as ManifestError
    from registry._errors import PatchError as PatchError
    from registry._errors import PatchWarning as PatchWarning
    from registry._errors import RankMismatchError as RankMismatchError
    from registry._errors import ReplacementError as ReplacementError
    from registry._errors import TargetError as TargetError
    from registry._runtime.registry import Registry as Registry
    from registry._runtime.registry import default as _default
    from registry._runtime.report import Report as Report
    from registry._runtime.transaction import Transaction as Transaction

    apply = _default.apply
    clear = _default.clear
    original = _default.original
    patched = _default.patched
    plan = _default.plan
    register_patch = _default.register_patch
    revert = _default.revert
    status = _default.status
    verify_ranks = _default.verify_ranks
    worker_env = _default.worker_env

_FUNCTIONS = (
    "apply",
    "clear",
    "original",
    "patched",
    "plan",
    "register_patch",
    "revert",
    "status",
    "verify_ranks",
    "worker_env",
)
_HOMES = {
    "ConflictError": "_errors",
    "ConstraintError": "_errors",
    "LockError": "_errors",
    "ManifestError": "_errors",
    "PatchError": "_errors",
    "PatchWarning": "_errors",
    "RankMismatchError": "_errors",
    "Registry": "_runtime.registry",
    "ReplacementError": "_errors",
    "Report": "_runtime.report",
    "TargetError": "_errors",
    "Transaction": "_runtime.transaction",
    "passed_on": "_binding.core.passing",
}
__all__ = [*_FUNCTIONS, *_HOMES, "compat"]


def __getattr__(name: str) -> object:
    from importlib import import_module

    if name in _FUNCTIONS:
        value = getattr(import_module("registry._runtime.registry").default, name)
    elif name in _HOMES:
        value = getattr(import_module(f"registry.{_HOMES[name]}"), name)
    elif name == "compat":
        value = import_module("registry.compat")
    else:
        raise AttributeError(f"module 'registry' has no attribute {name!r}")
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
