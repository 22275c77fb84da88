"""The patches that arguments and variables switch on and off."""

import os
from collections.abc import Collection, Iterable, Mapping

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
    declared: Manifest, known: set[str], switches: Mapping[str, tuple[str, ...]]
) -> tuple[list[str], list[str]]:
    """The long ids to enable and to disable. Those of variables may be another manifest's."""
    problems, near = [], suggester()
    ids: dict[str, list[str]] = {"enable": [], "disable": []}
    for source, name in ((key, name) for key, names in switches.items() for name in names):
        found = meanings(name, known, declared.name)
        if len(found) > 1:
            problems.append(f"{declared.file}: {ambiguity(name, found)}")
        elif found:
            ids[source] += found
        else:
            text = f"there is no patch {name!r}, which {source} names.{near(name, known)}"
            problems.append(f"{declared.file}: {text}")
    if problems:
        raise ManifestError("\n".join(problems))
    ids["enable"] += named_in("PATCH_REGISTRY_ENABLE", known)
    for variable in ("PATCH_REGISTRY_ENABLE", "PATCH_REGISTRY_DISABLE"):
        for name in [name for name in listed_in(variable) if not meanings(name, known)][:20]:
            if hint := _near_miss(name, known):
                warn_once(f"{variable} names {name!r}, which is no patch. Did you mean {hint!r}?")
    return ids["enable"], ids["disable"]


def _near_miss(name: str, known: set[str]) -> str | None:
    """A known id that is nearly this one, and of the same package."""
    from difflib import get_close_matches

    package, _, short = name.rpartition("/")
    siblings = {i.rpartition("/")[2]: i for i in known if package in ("", i.rpartition("/")[0])}
    return next((siblings[match] for match in get_close_matches(short, siblings, 1, 0.75)), None)


def named_in(variable: str, known: Collection[str]) -> list[str]:
    """The known ids that a variable lists, by their long or short names."""
    ids = []
    for name in listed_in(variable):
        if len(found := meanings(name, known)) > 1:
            raise ManifestError(f"{variable}: {ambiguity(name, found)}")
        ids += found
    return ids
