"""Validated requests as environment variables, so that a worker reads no manifest."""

import json
import os
import zlib
from binascii import a2b_base64, b2a_base64
from collections.abc import Mapping, Sequence
from typing import Any

from registry._errors import PatchError
from registry._model import Patch, Settings, Target
from registry._plan.request import Request

VARIABLE = "PATCH_REGISTRY_STATE"
SEARCH = "PATCH_REGISTRY_SEARCH"  # folders of the scripts above this process
PATH = "PATCH_REGISTRY_PATH"  # the PYTHONPATH of the process that called worker_env()
SAID = "PATCH_REGISTRY_SAID"  # the warnings that a process above has given for the whole job
AUDIT = "PATCH_REGISTRY_AUDIT"  # the folder in which to record
FAILURES = "PATCH_REGISTRY_FAILURES"  # the same for `bisect`: the exception that ends a process
RECORD = "PATCH_REGISTRY_RECORD"  # the same for `migrate --record`
FORMAT = "2"
_CHUNK = 100_000  # Linux refuses a variable of over 128 KiB


_RECORDS = {cls.__name__: cls for cls in (Request, Settings, Patch, Target)}


def to_variables(requests: Sequence[Request]) -> dict[str, str]:
    packed = zlib.compress(json.dumps(_encode(list(requests))).encode())
    text = b2a_base64(packed, newline=False).decode()
    room = os.sysconf("SC_ARG_MAX") - sum(map(len, (*os.environ, *os.environ.values())))
    if len(text) > room:
        raise PatchError(
            f"these patches take {len(text):,} bytes in a worker's environment, which has room for "
            f"{room:,}. Move large `value`s and options into a module, and bind them by name."
        )
    first, *rest = (text[start : start + _CHUNK] for start in range(0, len(text), _CHUNK))
    more = {f"{VARIABLE}_{number}": chunk for number, chunk in enumerate(rest, 1)}
    return {VARIABLE: f"{FORMAT}.{len(rest)}.{first}", **more}


def from_variables(variables: Mapping[str, str]) -> list[Request]:
    if not variables.get(VARIABLE):
        return []
    try:
        version, more, first = variables[VARIABLE].split(".")
        if version != FORMAT:
            raise ValueError(version)
        rest = (variables[f"{VARIABLE}_{number + 1}"] for number in range(int(more)))
        text = zlib.decompress(a2b_base64(first + "".join(rest)))
        requests: list[Request] = json.loads(text, object_hook=_decode)
    except (ValueError, KeyError, TypeError, zlib.error) as error:
        raise PatchError(
            f"{VARIABLE} is damaged, or comes from another release of patch-registry. Pass on all "
            "variables of worker_env() unchanged, and install one release on every host."
        ) from error
    return requests


def can_travel(value: Any) -> bool:
    try:
        _encode(value)
    except (TypeError, RecursionError):
        return False
    return True


def _encode(value: Any) -> Any:
    """JSON that keeps tuples apart from lists, and keys that are not text."""
    kind = type(value)
    if kind in (str, int, float, bool, type(None)):
        return value
    if kind is list:
        return [_encode(item) for item in value]
    if kind is dict:
        return {"dict": [[_encode(key), _encode(item)] for key, item in value.items()]}
    if kind is tuple or kind in _RECORDS.values():
        return {kind.__name__: [_encode(item) for item in value]}
    raise TypeError(kind)


def _decode(tagged: dict[str, Any]) -> Any:
    ((kind, items),) = tagged.items()
    if kind in _RECORDS:
        return _RECORDS[kind](*items)
    return dict(items) if kind == "dict" else tuple(items)
