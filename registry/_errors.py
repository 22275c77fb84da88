"""An error class for each thing that a caller can act on."""

from collections.abc import Callable, Iterable
from itertools import count


class PatchError(RuntimeError):
    """Base of all errors. Never an ImportError, which optional imports would swallow."""


class ManifestError(PatchError):
    """A manifest, or a request for something in it, is wrong. Nothing has been patched."""


class ConstraintError(PatchError):
    """A required patch does not fit this machine, or a condition cannot be decided."""


class TargetError(PatchError):
    """A target does not exist, cannot be written, or no longer has its locked signature."""


class ReplacementError(PatchError):
    """A replacement cannot be imported, or a wrapper failed to build."""


class ConflictError(PatchError):
    """Two patches replace one object, or two profiles exclude each other."""


class LockError(PatchError):
    """A lock file is damaged or too new, or a package to compare with cannot be had."""


class RankMismatchError(PatchError):
    """The ranks of a job do not run the same patches."""


class PatchWarning(RuntimeWarning):
    """A patch is not in effect as declared, but the program can go on."""


def suggest(name: str, known: Iterable[object]) -> str:
    """A sentence, with a leading space, that offers the nearest known names; or nothing."""
    import difflib

    near = difflib.get_close_matches(name, {word for word in known if isinstance(word, str)})
    return f" Did you mean {' or '.join(map(repr, near))}?" if near else ""


def suggester(limit: int = 20) -> Callable[[str, Iterable[object]], str]:
    """A `suggest` for a list of problems. It falls silent, as each search reads all names."""
    asked = count()
    return lambda name, known: suggest(name, known) if next(asked) < limit else ""


def describe(error: BaseException) -> str:
    """An exception as the last line of a traceback shows it."""
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def describe_cause(error: BaseException) -> str:
    """The same, except for a bare LookupError: the engine raises those with a whole sentence."""
    return str(error.args[0]) if type(error) is LookupError else describe(error)
