"""The patches that arguments and variables switch on and off."""

import os
from collections.abc import Collection, Iterable, Sequence

from registry._errors import ManifestError, suggester
from registry._log import warn_once
from registry._model import Manifest, ambiguity, meanings

Names = str | Iterable[str] | None


def as_names(value: Names) -> tuple[str, ...]:
    """One name, several, or several in one comma-separated string."""
    items = [value] if isinstance(value, str) else list(value or ())
    if not all(isinstance(item, str) for item in items):
        raise ManifestError(f"expected a name or a list of names, not {value!r}.")
    names = (name.strip() for item in items for name in item.split(","))
    return tuple(dict.fromkeys(filter(None, names)))


def listed_in(variable: str) -> tuple[str, ...]:
    return as_names(os.environ.get(variable))


def switched(
    declared: Manifest, known: set[str], enable: Sequence[str], disable: Sequence[str]
) -> tuple[list[str], list[str]]:
    """The long ids to enable and to disable. Those of variables may be another manifest's."""
    problems: list[str] = []
    near = suggester()

    def long_ids(names: Sequence[str], argument: str) -> list[str]:
        ids = []
        for name in names:
            found = meanings(name, known, declared.name)
            if len(found) > 1:
                problems.append(ambiguity(name, found))
            elif found:
                ids += found
            elif is_long(name) and name.partition("/")[0] not in declared.packages:
                ids.append(name)  # of a package that applies its own manifest, and checks it then
            else:
                problems.append(
                    f"there is no patch {name!r}, which {argument} names.{near(name, known)}"
                )
        return ids

    enabled, disabled = long_ids(enable, "enable"), long_ids(disable, "disable")
    if problems:
        raise ManifestError("\n".join(f"{declared.file}: {text}" for text in problems))
    for variable in ("PATCH_REGISTRY_ENABLE", "PATCH_REGISTRY_DISABLE"):
        _warn_of_near_misses(variable, known)
    return enabled + named_in("PATCH_REGISTRY_ENABLE", known), disabled


def is_long(name: str) -> bool:
    """Whether this is the id of a package's patch, with the package's name before it."""
    return "/" in name


def _warn_of_near_misses(variable: str, known: set[str]) -> None:
    """Name the ids in a variable that are nearly known ones, of the same package."""
    unknown = [name for name in listed_in(variable) if not meanings(name, known)]
    for name in unknown[:20]:
        from difflib import get_close_matches

        package, _, short = name.rpartition("/")
        siblings = {i.rpartition("/")[2]: i for i in known if package in ("", i.rpartition("/")[0])}
        for match in get_close_matches(short, siblings, 1, 0.75):
            hint = siblings[match]
            warn_once(f"{variable} names {name!r}, which is no patch. Did you mean {hint!r}?")


def named_in(variable: str, known: Collection[str]) -> list[str]:
    """The known ids that a variable lists, by their long or short names."""
    ids = []
    for name in listed_in(variable):
        if len(found := meanings(name, known)) > 1:
            raise ManifestError(f"{variable}: {ambiguity(name, found)}")
        ids += found
    return ids
