"""Everything about one patch."""

from collections.abc import Mapping, Sequence
from typing import Any

from registry._errors import ConstraintError
from registry._model import Manifest
from registry._plan.beside import modules_beside
from registry._plan.conditions import Judge
from registry._plan.decide import decide
from registry._plan.options import Options
from registry._plan.select import from_environment, select, with_ancestors
from registry._status import forecast


def explanation(
    declared: Manifest, patch_id: str, profiles: Sequence[str], options: Mapping[str, Any]
) -> dict[str, Any]:
    """With no profile named, it is decided with the options of the first profile that has it."""
    patch = declared.patches[patch_id]
    holders = [
        name
        for name in declared.profiles
        if any(patch_id in profile.patches for profile in with_ancestors(declared, [name]))
    ]
    selection = select(declared, profiles or holders[:1])
    enabled = patch.enabled or patch_id in from_environment("PATCH_REGISTRY_ENABLE")
    disabled = {} if enabled else {patch_id: "by `enabled: false`"}
    selection = selection._replace(patches=(patch,), disabled=disabled)
    try:
        decisions = decide(selection, (), Judge(Options(selection.defaults, options), load=None))
        _, state, detail, _ = forecast(decisions, modules_beside(selection))[patch_id]
    except ConstraintError as error:
        state, detail = "failed", str(error)
    if profiles and not set(profiles) & set(holders):
        state, detail = "skipped", "it is in none of these profiles"
    targets = [
        {
            "target": target.path,
            target.action: target.source,
            **{flag: True for flag in ("create", "force", "optional") if getattr(target, flag)},
            **({"aliases": target.aliases} if target.aliases != "auto" else {}),
            **({"when": target.when} if target.when else {}),
        }
        for target in patch.targets
    ]
    about = ("reason", "upstream", "remove_when", "verified", "hint", "enabled", "required", "when")
    return {
        "id": patch_id,
        "state": state,
        "detail": detail,
        "declared_at": patch.where,
        "profiles": holders,
        **{key: getattr(patch, key) for key in about},
        "after": list(patch.after),
        "env": dict(patch.env),
        "targets": targets,
    }
