"""Validated requests as environment variables, so that a worker reads no manifest."""

import json
import os
import time
import zlib
from binascii import a2b_base64, b2a_base64
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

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
WATCH = "PATCH_REGISTRY_WATCH"  # the same for `watch`
BISECT = "PATCH_REGISTRY_BISECT"  # the patches that a run of `bisect` leaves out

# A tool that wants to hear from each process of a job names a folder in its variable, and every
# way to workers carries that along. Each process then calls `start(folder)` of the tool's module.
RECORDERS = {
    AUDIT: "audit.recorder",
    FAILURES: "failures",
    RECORD: "migrate.recorder",
    WATCH: "watch.recorder",
}
# These count for what a worker applies itself.
SWITCHES = ("PATCH_REGISTRY_DISABLE", BISECT)

FORMAT = "3"
_CHUNK = 100_000  # Linux refuses a variable of over 128 KiB


class Run(NamedTuple):
    """The `patch-registry` command that has started a job."""

    host: str
    pid: int  # `run` becomes the job's command, so this lives as long as that does
    started: str

    @classmethod
    def this_one(cls) -> "Run":
        return cls(os.uname().nodename, os.getpid(), time.strftime("%Y-%m-%d %H:%M:%S"))


class State(NamedTuple):
    requests: list[Request]
    run: Run | None = None  # None if a program has asked for it, with worker_env()


_RECORDS = {cls.__name__: cls for cls in (State, Run, Request, Settings, Patch, Target)}


def to_variables(requests: Sequence[Request], run: Run | None = None) -> dict[str, str]:
    variables = pack(VARIABLE, State(list(requests), run))
    size = 2 * sum(map(len, variables.values()))  # a worker makes a copy, for DeepSpeed
    room = os.sysconf("SC_ARG_MAX") - sum(map(len, (*os.environ, *os.environ.values())))
    if size > room:
        raise PatchError(
            f"these patches take {size:,} bytes in a worker's environment, which has room for "
            f"{room:,}. Move large `value`s and options into a module, and bind them by name."
        )
    return variables


def state_in(variables: Mapping[str, str]) -> State:
    state: State = unpack(VARIABLE, variables) if variables.get(VARIABLE) else State([])
    return state


def from_variables(variables: Mapping[str, str]) -> list[Request]:
    return state_in(variables).requests


def read(name: str) -> str:
    """One of our variables in this process, without the space that `launchers` puts at its end."""
    return os.environ.get(name, "").removesuffix(" ")


def entries(name: str) -> list[str]:
    """One of our variables that is a list, as PATH is."""
    return [entry for entry in read(name).split(os.pathsep) if entry]


def pack(name: str, value: Any) -> dict[str, str]:
    """A value as the variables `name`, `name_1` and so on, which no shell needs to quote."""
    packed = zlib.compress(json.dumps(_encode(value)).encode())
    text = b2a_base64(packed, newline=False).decode()
    first, *rest = (text[start : start + _CHUNK] for start in range(0, len(text), _CHUNK))
    more = {f"{name}_{number}": chunk for number, chunk in enumerate(rest, 1)}
    return {name: f"{FORMAT}.{len(rest)}.{first}", **more}


def unpack(name: str, variables: Mapping[str, str]) -> Any:
    try:
        version, more, first = variables[name].split(".")
        if version != FORMAT:
            raise ValueError(version)
        rest = (variables[f"{name}_{number + 1}"] for number in range(int(more)))
        text = zlib.decompress(a2b_base64(first + "".join(rest)))
        return json.loads(text, object_hook=_decode)
    except (ValueError, KeyError, TypeError, zlib.error) as error:
        raise PatchError(
            f"{name} is damaged, or comes from another release of patch-registry. Pass on all "
            "variables of worker_env() unchanged, and install one release on every host. If a "
            ".deepspeed_env has lines with PATCH_REGISTRY from an earlier job, delete them."
        ) from error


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
