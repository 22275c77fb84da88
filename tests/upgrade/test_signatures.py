"""Signatures read from source, against those of the objects that the same source makes."""

import functools
import inspect
import itertools
import sys
import textwrap
from types import ModuleType
from unittest.mock import MagicMock

import pytest

from registry._signatures import drift
from registry._source.reader.definition import define
from registry._source.reader.finder import Finder
from registry._source.reader.reader import Reader
from registry._source.reader.signatures import refused_call

SOURCE = """
    import dataclasses as dc
    from dataclasses import KW_ONLY, InitVar, dataclass, field
    from typing import ClassVar

    @dataclass
    class Base:
        a: int
        b: list = field(default_factory=list)
        shared: ClassVar[int] = 0
        hidden: int = field(init=False, default=0)
        c: int = 1

    @dc.dataclass(frozen=False)
    class Child(Base):
        c: int
        seed: InitVar[int] = 0
        _: KW_ONLY
        d: int
        e: int = dc.field(kw_only=False, default=2)

    @dataclass(kw_only=True)
    class Keywords(Base):
        f: int

    class Plain(Child):
        not_a_field: int = 0

    @dataclass
    class Diamond(Plain, Keywords):
        g: int = 0

    @dataclass
    class Own(Base):
        def __init__(self, only): ...

    @dataclass(init=False)
    class NoInit(Base):
        z: int = 0

    class Empty: ...

    class New:
        def __new__(cls, size): ...
"""


@pytest.mark.parametrize(
    "name", ["Base", "Child", "Keywords", "Plain", "Diamond", "Own", "NoInit", "Empty", "New"]
)
def test_constructors_match_the_real_classes(read, monkeypatch, name):
    module = ModuleType("real")
    monkeypatch.setitem(sys.modules, "real", module)
    exec(textwrap.dedent(SOURCE), vars(module))
    (signature,) = read(SOURCE)(f"up.{name}").signatures

    def shape(signature):
        return [(p.name, p.kind, p.default is p.empty) for p in signature.parameters.values()]

    assert shape(signature) == shape(inspect.signature(getattr(module, name)))
    assert drift(str(signature), getattr(module, name)) is None
    assert str(signature) in drift("(other)", getattr(module, name))


def test_dataclass_with_an_unreadable_base_has_unknown_fields(read):
    source = "import dataclasses, nowhere\n@dataclasses.dataclass\nclass A(nowhere.B):\n x: int"
    assert read(source)("up.A.__init__").kind == "unknown"


def sample(a: int, b: str = "x", *, c: float = 1.0) -> None: ...


def _hiding(function):
    def inner(*args, **kwargs): ...

    return inner


@functools.wraps(sample)
def forwarding(*args, **kwargs): ...


def test_drift_shows_both_signatures():
    assert drift("(a, b=..., *, c=...)", sample) is None
    assert drift("(a) | (a, b=..., *, c=...)", sample) is None
    message = drift("(a, b, *, c=...)", sample)
    assert "(a, b, *, c=...)" in message
    assert "(a, b=..., *, c=...)" in message


def test_drift_looks_through_wraps():
    assert drift("(a, b=..., *, c=...)", functools.cache(sample)) is None
    assert drift("(*args, **kwargs)", forwarding) is None
    assert drift("(a)", forwarding)


@pytest.mark.parametrize("live", [_hiding(sample), len, dict, None, MagicMock()], ids=type)
def test_drift_is_silent_when_it_cannot_tell(live):
    assert drift("(a)", live) is None


PARAMETERS = [
    "",
    "a",
    "a, /",
    "b",
    "a, b",
    "b, a",
    "a, b=0",
    "a=0, b=0",
    "a, *, b",
    "a, *, b=0",
    "*args",
    "**kwargs",
    "*args, **kwargs",
    "a, *args, **kwargs",
    "b, *args, **kwargs",
    "a, **kwargs",
]


def test_refused_call_agrees_with_making_the_calls():
    calls = [
        ([0] * count, dict.fromkeys(names, 0))
        for count in range(4)
        for size in range(4)
        for names in itertools.combinations("abz", size)
    ]

    def accepted(function):
        for index, (arguments, keywords) in enumerate(calls):
            try:
                function(*arguments, **keywords)
                yield index
            except TypeError:
                pass

    functions = {text: eval(f"lambda {text}: None") for text in PARAMETERS}
    for (theirs, upstream), (ours, replacement) in itertools.product(functions.items(), repeat=2):
        fits = set(accepted(upstream)) <= set(accepted(replacement))
        signatures = inspect.signature(upstream), inspect.signature(replacement)
        assert (refused_call(*signatures, receiver=False) is None) == fits, (theirs, ours)


@pytest.mark.filterwarnings("ignore")
def test_no_false_drift_on_a_real_library():
    accelerator = pytest.importorskip("accelerate.accelerator").Accelerator
    reader, compared = Reader(Finder()), 0
    for name, live in vars(accelerator).items():
        live = live.fget if isinstance(live, property) else live
        if inspect.isfunction(live):
            (signature,) = define(reader, f"accelerate.Accelerator.{name}").signatures
            assert drift(str(signature), live) is None
            compared += 1
    assert compared > 50
