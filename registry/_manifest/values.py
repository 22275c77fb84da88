"""The kinds of value in a manifest, each with its check and its JSON Schema."""

import keyword
import re
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import (
    AfterValidator,
    BeforeValidator,
    TypeAdapter,
    ValidationError,
    WithJsonSchema,
)

from registry._errors import suggest
from registry._model import DEVICES, is_dotted, is_target_path
from registry._patterns import is_pattern, problem_of
from registry._versions import parse_specifier

_ALIAS_MODES = ["auto", "all", "deep", "none"]
_NUMBER = {"type": "number"}
_TEXT = {"type": ["string", "number", "boolean"]}
_SCALAR = {"type": ["string", "number", "boolean", "null"]}
_COMPARISONS = {
    **dict.fromkeys(("gt", "ge", "lt", "le"), _NUMBER),
    "ne": _SCALAR,
    "not_in": {"type": "array", "items": _SCALAR},
}


def _matching(pattern: str, expected: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"{text!r} is not {expected}.")
        return text

    return AfterValidator(check)


def _module(text: str) -> str:
    if not is_dotted(text):
        raise ValueError(f"{text!r} is not the dotted name of a module.")
    return text


def _reference(text: str) -> str:
    if "." not in text or not is_dotted(text):
        advice = f"Did you mean {text.replace(':', '.')!r}?" if ":" in text else ""
        raise ValueError(
            f"{text!r} is not a dotted name such as my_fixes.norm.func. "
            + (advice or "A constant is written {value: ...}.")
        )
    return text


def _specifier(text: str) -> str:
    try:
        if text != "absent":
            parse_specifier(text)
    except ValueError:
        raise ValueError(
            f'{text!r} is not a version specifier. Write it in quotes, like ">=2.6,<3", "2.10" '
            f'or "*", or write absent.{suggest(text, ["absent"])}'
        ) from None
    return text.strip()


def _device(name: str) -> str:
    if name not in DEVICES:
        near = suggest({"gpu": "cuda", "ascend": "npu"}.get(name.lower(), name.lower()), DEVICES)
        raise ValueError(f"{name!r} is not cpu, cuda or npu.{near}")
    return name


def _option_test(test: Any) -> Any:
    if isinstance(test, list | tuple):
        return list(test)
    if not isinstance(test, dict):
        return test
    if not test:
        raise ValueError("the test is empty.")
    checked = {}
    for sign, operand in test.items():
        if sign not in _COMPARISONS:
            near = suggest(sign, _COMPARISONS)
            raise ValueError(f"unknown test {sign!r}: use {', '.join(_COMPARISONS)}.{near}")
        if sign == "not_in" and not isinstance(operand, list | tuple):
            raise ValueError("`not_in` takes a list.")
        if _COMPARISONS[sign] is _NUMBER and not isinstance(operand, int | float):
            if not re.fullmatch(r"-?\d+(\.\d+)?", str(operand)):
                raise ValueError(f"`{sign}` takes a number, not {operand!r}.")
            operand = float(operand)
        checked[sign] = operand
    return checked


def _aliases(value: Any) -> Any:
    if isinstance(value, list) and all(str(name).isidentifier() for name in value):
        return tuple(value)
    if value not in _ALIAS_MODES:
        near = suggest(str(value), _ALIAS_MODES)
        raise ValueError(f"{value!r} is not auto, all, deep, none or a list of plain names.{near}")
    return value


def _assignment(value: Any) -> Any:
    text = value.get("default") if isinstance(value, dict) and len(value) == 1 else value
    if not isinstance(text, str):
        raise ValueError('should be text, or {default: "text"} to keep a value that the user set.')
    if "\x00" in text:
        raise ValueError(f"{text!r} is not text that the environment can hold.")
    return value


def _count(value: Any) -> Any:
    if value != "all" and not re.fullmatch(r"[1-9]\d{0,5}", str(value)):
        raise ValueError(f"{value!r} is not a number of matches, or all.")
    return value if value == "all" else int(value)


def _create(value: Any) -> Any:
    if value == "if-missing":
        return value
    try:
        return TypeAdapter(bool).validate_python(value)
    except ValidationError:
        raise ValueError(f"{value!r} is not true, false or if-missing.") from None


def _identifier(text: str) -> str:
    if not text.isidentifier() or keyword.iskeyword(text):
        raise ValueError(f"{text!r} is not a name that Python code can use.")
    return text


def _target_path(path: str) -> str:
    if is_pattern(path):
        if problem := problem_of(path):
            raise ValueError(problem)
    elif not (is_target_path(path) or is_dotted(path)):
        raise ValueError(f"{path!r} is not a path such as pkg.mod.func or pkg.mod.TABLE[key].")
    return path


def one_or_many(item: Any) -> Any:
    def listed(value: Any) -> Any:
        return [value] if isinstance(value, str | dict) else value

    return Annotated[list[item], BeforeValidator(listed, json_schema_input_type=item | list[item])]


Count = Annotated[
    Any,
    AfterValidator(_count),
    WithJsonSchema({"anyOf": [{"type": "integer", "minimum": 1}, {"const": "all"}]}),
]
Create = Annotated[
    Any,
    AfterValidator(_create),
    WithJsonSchema({"anyOf": [{"type": "boolean"}, {"const": "if-missing"}]}),
]
Identifier = Annotated[str, AfterValidator(_identifier)]
TargetPath = Annotated[str, AfterValidator(_target_path)]
ManifestName = Annotated[str, _matching(r"[^\s,/]+", "a name without spaces, commas or /")]
Name = Annotated[str, _matching(r"[^\s,]+", "a name: names have no spaces or commas")]
Variable = Annotated[str, _matching(r"[^\s=\x00]+", "the name of an environment variable")]
Package = Annotated[str, _matching(r"\w([\w.-]*\w)?", "a package's name (its version goes after)")]
Setting = Annotated[
    str,
    _matching(r"[^\x00]*", "text that the environment can hold"),
    WithJsonSchema(_TEXT),
]
Assignment = Annotated[
    Any,
    AfterValidator(_assignment),
    WithJsonSchema(
        {
            "anyOf": [
                _TEXT,
                {"type": "object", "properties": {"default": _TEXT}, "additionalProperties": False},
            ]
        }
    ),
]
Module = Annotated[str, AfterValidator(_module)]
Reference = Annotated[str, AfterValidator(_reference)]
Specifier = Annotated[
    str, AfterValidator(_specifier), WithJsonSchema({"type": ["string", "number"]})
]
Release = Annotated[
    str,
    _matching(r"\d+(\.\d+)*", "a release such as 1.16"),
    WithJsonSchema({"type": ["string", "number"]}),
]
Device = Annotated[str, AfterValidator(_device), WithJsonSchema({"enum": list(DEVICES)})]
Aliases = Annotated[
    Any,
    AfterValidator(_aliases),
    WithJsonSchema(
        {"anyOf": [{"enum": _ALIAS_MODES}, {"type": "array", "items": {"type": "string"}}]}
    ),
]
OptionTest = Annotated[
    Any,
    AfterValidator(_option_test),
    WithJsonSchema(
        {
            "anyOf": [
                _SCALAR,
                _COMPARISONS["not_in"],
                {"type": "object", "properties": _COMPARISONS, "additionalProperties": False},
            ]
        }
    ),
]
if TYPE_CHECKING:
    Names = list[str]
    Texts = list[str]
    Devices = list[str]
    Modules = list[str]
else:
    Names, Texts, Devices = one_or_many(Name), one_or_many(str), one_or_many(Device)
    Modules = one_or_many(Module)
