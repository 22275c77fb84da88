"""Checking data against the schema, with messages for the person who wrote it."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ValidationError

from registry._errors import ManifestError, suggest
from registry._manifest import schema
from registry._manifest.document import Document, Path
from registry._model import When

_EXPECTED = {
    "model_type": "a mapping",
    "dict_type": "a mapping",
    "list_type": "a list",
    "string_type": "text",
    "bool_type": "true or false",
    "bool_parsing": "true or false",
}


def validate(document: Document) -> tuple[schema.Manifest, set[Path]]:
    """The valid part of a document, and the patches and profiles that have problems."""
    data = document.data
    if not isinstance(data, dict):
        hint = document.lookalike(1)
        document.complain((), f"a manifest is a mapping that starts with `version: 1`.{hint}")
        data = {"version": 1}
    # A section whose entries are all commented out is empty, not wrong.
    data = {key: value for key, value in data.items() if value is not None}
    try:
        return schema.Manifest.model_validate(data), set()
    except ValidationError as failure:
        errors = failure.errors(include_url=False)
    for error in errors:
        path = error["loc"]
        hint = document.lookalike(document.line(path)) if error["type"] != "missing" else ""
        document.complain(path, f"{_subject(path)}{_explain(error, schema.Manifest)}{hint}")
    # What is left still gets its references checked, so that all problems come at once.
    broken = {error["loc"][:2] for error in errors}
    for path in (error["loc"] for error in errors):
        if path[0] not in ("patches", "profiles") or len(path) == 1:
            data.pop(path[0], None)
        elif len(path) == 2 or path[2] == "[key]":
            data[path[0]].pop(path[1], None)
        else:
            data[path[0]].get(path[1], {}).pop(path[2], None)
    return schema.Manifest.model_validate({**data, "version": 1}), broken


def validate_when(when: When, label: str) -> When:
    """A condition given in Python, in the form that a manifest's has."""
    try:
        return plain(schema.When.model_validate(when)) or {}
    except ValidationError as failure:
        problems = (f"{label}: when: {_explain(e, schema.When)}" for e in failure.errors())
        raise ManifestError("\n".join(problems)) from None


def plain(when: schema.When | None) -> When | None:
    if when is None:
        return None
    return when.model_dump(by_alias=True, exclude_unset=True, exclude_none=True) | (
        {"options": when.options} if when.options else {}  # a test may be for null
    )


def _subject(path: Path) -> str:
    kind = {"patches": "patch", "profiles": "profile"}.get(str(path[0])) if len(path) > 1 else None
    return f"{kind} {path[1]!r}: " if kind else ""


def _explain(error: Mapping[str, Any], root: type[BaseModel]) -> str:
    path, kind, given = error["loc"], error["type"], error["input"]
    key = next((part for part in reversed(path) if isinstance(part, str)), "when")
    if kind == "extra_forbidden":
        known = [field.alias or name for name, field in _block(path, root).model_fields.items()]
        return f"unknown key {key!r}." + (suggest(key, known) or f" Known: {', '.join(known)}.")
    if kind == "missing":
        return "`version: 1` is missing." if key == "version" else f"`{key}` is missing."
    if kind == "value_error":
        text = str(error["ctx"]["error"])
        return text if key == "[key]" else f"{key}: {text}"
    if kind == "too_short":
        return f"`{key}` is empty."
    found = {dict: "a mapping", list: "a list", type(None): "nothing"}.get(type(given), repr(given))
    if kind in _EXPECTED:
        return f"`{key}` should be {_EXPECTED[kind]}, but is {found}."
    return f"`{key}`: {error['msg']}."


def _block(path: Path, root: type[BaseModel]) -> type[BaseModel]:
    """The model that was being read where an unknown key stands."""
    if root is schema.When or "when" in path[2:-1]:
        return schema.When
    if len(path) == 1:
        return root
    if path[0] == "profiles":
        return schema.Profile
    if len(path) > 5:
        return schema.Edit if path[4] == "edit" else schema.Tolerance
    return schema.Patch if len(path) == 3 else schema.Target
