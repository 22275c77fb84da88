"""Target paths with wildcards: `*` within one part, and `**` for any number of modules."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase


def is_pattern(path: str) -> bool:
    return "*" in path.partition("[")[0]


def problem_of(pattern: str) -> str | None:
    """Why this is no usable pattern, as a sentence."""
    first, *rest = pattern.split(".")
    if not first.isidentifier():
        return f"{pattern!r} must begin with the name of a package, without a wildcard."
    if not all(p == "**" or ("**" not in p and p.replace("*", "x").isidentifier()) for p in rest):
        return f"{pattern!r} is not a pattern such as pkg.*.*Norm.forward or pkg.**.mod.func."
    if rest[-1] == "**":
        return f"{pattern!r} ends in `**`, which stands for modules. Add the name to patch."
    return None


def literal_start(pattern: str) -> str:
    """The dotted names before the first part that has a wildcard."""
    return pattern.partition("*")[0].rpartition(".")[0]


def may_occur_in(text: str, parts: Sequence[str]) -> bool:
    """Whether a module's text has the letters that a match of these parts would need."""
    return all(word in text for part in parts for word in part.split("*"))


def fits(part: str, name: object) -> bool:
    """A wildcard passes over Python's own `__names__`, unless it begins as they do."""
    if not isinstance(name, str) or (name.startswith("__") and part.startswith("*")):
        return False
    return fnmatchcase(name, part)


def inside(pattern: str, module: str) -> list[Sequence[str]]:
    """What is left of a pattern to match in a module of this name, in each way that it fits."""
    return [rest for rest in _after(pattern, module) if rest and "**" not in rest]


def matches(pattern: str, module: str, qualname: str) -> bool:
    names = qualname.split(".")
    rests = (rest for rest in inside(pattern, module) if len(rest) == len(names))
    return any(all(map(fits, rest, names)) for rest in rests)


def matches_a_global(pattern: str, module: str, names: Collection[object]) -> bool:
    """Whether it matches any of these globals of a module."""
    for rest in inside(pattern, module):
        if len(rest) == 1 and any(fits(rest[0], name) for name in names):
            return True
    return False


def modules_for(pattern: str, submodules: Callable[[str], Iterable[str]]) -> Iterator[str]:
    """The modules that may hold a match. `submodules` gives the short names within a package."""
    todo = [pattern.partition(".")[0]]
    for module in todo:
        rests = _after(pattern, module)
        if any(rest and "**" not in rest for rest in rests):
            yield module
        if any(len(rest) > 1 for rest in rests):
            todo += (f"{module}.{name}" for name in submodules(module) if name != "__main__")


def _after(pattern: str, dotted: str) -> set[tuple[str, ...]]:
    """The ends of a pattern that remain once its beginning has matched these names."""
    rests = {tuple(pattern.split("."))}
    for name in dotted.split("."):
        rests = {
            rest if rest[0] == "**" else rest[1:]
            for rest in rests
            if rest and (rest[0] == "**" or fits(rest[0], name))
        }
        while shorter := {rest[1:] for rest in rests if rest[:1] == ("**",)} - rests:
            rests |= shorter
    return rests
