"""The manifest's format, version 1. The JSON Schema is generated from these models."""

import keyword
import re
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    WithJsonSchema,
    model_validator,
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


def _identifier(text: str) -> str:
    if not text.isidentifier() or keyword.iskeyword(text):
        raise ValueError(f"{text!r} is not a name that Python code can use.")
    return text


def _one_or_many(item: Any) -> Any:
    def listed(value: Any) -> Any:
        return [value] if isinstance(value, str | dict) else value

    return Annotated[list[item], BeforeValidator(listed, json_schema_input_type=item | list[item])]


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
    Names, Texts, Devices = _one_or_many(Name), _one_or_many(str), _one_or_many(Device)
    Modules = _one_or_many(Module)


class _Block(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True, coerce_numbers_to_str=True)


class When(_Block):
    """A condition. All of its entries must hold."""

    packages: dict[Package, Specifier] = Field({}, description='A specifier, "*" or absent.')
    python: Specifier = Field("*", description="A specifier for the Python version.")
    device: Devices = Field([], min_length=1, description="The machine's accelerator.")
    soc: Texts = Field([], min_length=1, description="A glob for the Ascend chip's name.")
    options: dict[str, OptionTest] = Field({}, description="A value, a list or comparisons.")
    env: dict[Variable, Setting] = Field({}, description="Variables that must have these values.")
    call: Reference = Field("", description="A predicate, called at apply.")
    not_: "When | None" = Field(None, alias="not", description="Must not hold.")
    any: list["When"] = Field([], min_length=1, description="One of these must hold.")


class Edit(_Block):
    """Code to find in a function, and what to put in its place. `$X` is any expression."""

    find: str = Field(description="An expression, or whole statements.")
    with_: str | None = Field(alias="with", description="May be empty for statements.")
    count: Annotated[
        Any,
        AfterValidator(_count),
        WithJsonSchema({"anyOf": [{"type": "integer", "minimum": 1}, {"const": "all"}]}),
    ] = Field(1, description="How many matches there must be.")

    @model_validator(mode="after")
    def _parses(self) -> "Edit":
        from registry._source.edits import EditError, validate

        try:
            validate(self.find, self.with_ or "")
        except EditError as error:
            raise ValueError(str(error)) from None
        return self


class Tolerance(_Block):
    """How far a result may be from the original's."""

    rtol: float = Field(0, ge=0, allow_inf_nan=False)
    atol: float = Field(0, ge=0, allow_inf_nan=False)


def _tolerance(value: Any) -> Any:
    return (
        {"true": {}, "false": None}.get(value.lower(), value) if isinstance(value, str) else value
    )


if TYPE_CHECKING:
    Edits = list[Edit]
else:
    Edits = _one_or_many(Edit)
ACTIONS = ("replace", "wrap", "value", "module", "edit")
_GOES_WITH = {
    "using": ("edit",),
    "like": ("replace", "wrap", "edit"),
    "tested_references": ("like",),
    "compare": ("replace", "wrap"),
    "create": ("replace", "wrap", "value", "module"),
}


class Target(_Block):
    """What to bind: exactly one of replace, wrap, value, module and edit."""

    replace: Reference = Field("", description="The object to bind.")
    wrap: Reference = Field("", description="Gets the original and returns what to bind.")
    value: Any = Field(None, description="A constant to bind.")
    module: Module = Field("", description="A module to import in this one's place.")
    edit: Edits = Field([], min_length=1, description="Changes to the function's own code.")
    using: dict[Annotated[str, AfterValidator(_identifier)], Reference] = Field(
        {}, description="Further names for the edited code."
    )
    like: Reference = Field("", description="Bind only where the code is this definition's.")
    tested_references: Texts = Field(
        [], description="Bind only if `like` has one of these digests."
    )
    compare: Annotated[
        Tolerance | None, BeforeValidator(_tolerance, json_schema_input_type=bool | Tolerance)
    ] = Field(None, description="`run --compare` may call the original too.")
    create: bool = Field(False, description="Create the target, and absent modules on its path.")
    force: bool = Field(False, description="Win over an earlier replacement.")
    optional: bool = Field(False, description="If the target is missing, skip the patch.")
    aliases: Aliases = Field("auto", description="Which other names of the object follow.")
    when: When | None = Field(None, description="Unmet, it skips this target alone.")

    @property
    def actions(self) -> list[Any]:
        return [a for a in ACTIONS if a in self.model_fields_set]

    @model_validator(mode="after")
    def _one_action(self) -> "Target":
        if len(self.actions) != 1:
            has = " and ".join(self.actions) or "none"
            raise ValueError(f"a target has one of {', '.join(ACTIONS)}. This has {has}.")
        for key, needs in _GOES_WITH.items():
            if getattr(self, key) and self.model_fields_set.isdisjoint(needs):
                raise ValueError(f"`{key}` goes with `{'` or `'.join(needs)}`.")
        return self


def _shorthand(value: Any) -> Any:
    return {"replace": value} if isinstance(value, str) else value


def _target_path(path: str) -> str:
    if is_pattern(path):
        if problem := problem_of(path):
            raise ValueError(problem)
    elif not (is_target_path(path) or is_dotted(path)):
        raise ValueError(f"{path!r} is not a path such as pkg.mod.func or pkg.mod.TABLE[key].")
    return path


class Patch(_Block):
    """Targets that are bound together. With none, it overrides an included patch."""

    reason: str | None = Field(None, description="Why upstream needs it.")
    upstream: str | None = Field(None, description="A link to the issue or the code.")
    remove_when: str | None = Field(None, description="What would make it needless.")
    verified: str | None = Field(None, description="What it was tested on.")
    hint: str | None = Field(None, description="What to do when `when` is unmet.")
    enabled: bool = True
    required: bool = Field(False, description="An unmet `when` is an error, not a skip.")
    after: Names = Field([], description="Patches to bind first, if they are selected.")
    before_import: Modules = Field([], description="It is too late once these are imported.")
    when: When | None = None
    env: dict[Variable, Assignment] = Field({}, description="Set on apply, restored on revert.")
    targets: dict[
        Annotated[str, AfterValidator(_target_path)],
        Annotated[Target, BeforeValidator(_shorthand, json_schema_input_type=str | Target)],
    ] = Field({}, min_length=1)


class Profile(_Block):
    """A named selection of patches."""

    description: str | None = None
    extends: Names = Field([], description="Profiles whose patches and options it takes over.")
    conflicts: Names = Field([], description="Profiles that cannot be in effect with this one.")
    options: dict[str, Any] = Field({}, description="Defaults, over the manifest's.")
    patches: Names = []


def _version(value: Any) -> int:
    if value not in ("1", "1.0", 1):
        raise ValueError(f"this release reads version 1, not {value}. Upgrade patch-registry.")
    return 1


class Manifest(_Block):
    """A patch-registry manifest."""

    version: Annotated[Literal[1], BeforeValidator(_version)]
    name: Annotated[str, _matching(r"[^\s,/]+", "a name without spaces, commas or /")] = Field(
        "", description="The package that ships it. Its ids and profiles become name/id."
    )
    include: Texts = Field([], description="`builtin`, package:path, or paths from this file.")
    options: dict[str, Any] = Field({}, description="Default values of options.")
    tested_up_to: dict[Package, Release] = Field(
        {}, description="The newest release tried. On a later one, its patches apply and warn."
    )
    profiles: dict[Name, Profile] = {}
    patches: dict[Name, Patch] = {}


def json_schema() -> dict[str, Any]:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return dialect | Manifest.model_json_schema()
