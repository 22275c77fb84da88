"""The manifest's format, version 1. The JSON Schema is generated from these models."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    model_validator,
)

from registry._manifest.values import (
    Aliases,
    Assignment,
    Count,
    Create,
    Devices,
    Identifier,
    ManifestName,
    Module,
    Modules,
    Name,
    Names,
    OptionTest,
    Package,
    Reference,
    Release,
    Setting,
    Specifier,
    TargetPath,
    Texts,
    Variable,
    one_or_many,
)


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
    count: Count = Field(1, description="How many matches there must be.")

    @model_validator(mode="after")
    def _parses(self) -> "Edit":
        from registry._source.edit.edits import EditError, validate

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
    Edits = one_or_many(Edit)
ACTIONS = ("replace", "wrap", "value", "module", "edit")
_GOES_WITH = {
    "using": ("edit",),
    "like": ("replace", "wrap", "edit"),
    "tested_references": ("like",),
    "variants": ("like",),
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
    using: dict[Identifier, Reference] = Field({}, description="Further names for the edited code.")
    like: Reference = Field("", description="Bind only where the code is this definition's.")
    tested_references: Texts = Field(
        [], description="Bind only if `like` has one of these digests."
    )
    variants: dict[Reference, Texts] = Field(
        {}, description="Further replacements, each for the unlike code with these digests."
    )
    compare: Annotated[
        Tolerance | None, BeforeValidator(_tolerance, json_schema_input_type=bool | Tolerance)
    ] = Field(None, description="`run --compare` may call the original too.")
    create: Create = Field(False, description="Create the target, and absent modules on its path.")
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
        if self.variants and self.edit:
            raise ValueError("`variants` goes with `replace` or `wrap`.")
        digests = [digest for listed in self.variants.values() for digest in listed]
        for digest in digests:
            if digests.count(digest) > 1:
                raise ValueError(f"`variants` has the digest {digest} twice.")
        return self


def _shorthand(value: Any) -> Any:
    return {"replace": value} if isinstance(value, str) else value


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
    after_import: Modules = Field([], description="It waits while these packages are imported.")
    when: When | None = None
    env: dict[Variable, Assignment] = Field({}, description="Set on apply, restored on revert.")
    targets: dict[
        TargetPath,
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
    name: ManifestName = Field(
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
