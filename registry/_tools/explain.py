"""Everything about one patch."""

from collections.abc import Mapping, Sequence
from typing import Any

from registry._errors import ConstraintError
from registry._model import Manifest
from registry._plan.plan import make_plan
from registry._plan.request import in_no_profile, named_in, select, with_ancestors
from registry._runtime.status import forecast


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
    request = select(declared, profiles or holders[:1])
    is_added = patch_id in named_in("PATCH_REGISTRY_ENABLE", declared.patches)
    enabled = patch.enabled or is_added
    disabled = {} if enabled else {patch_id: "by `enabled: false`"}
    try:
        plan = make_plan(request._replace(patches=(patch,), disabled=disabled, options=options))
        _, state, detail, _ = forecast(plan)[patch_id]
    except ConstraintError as error:
        state, detail = "failed", str(error)
    if profiles and not set(request.profiles) & set(holders):
        state, detail = "skipped", "it is in none of these profiles"
    elif patch in in_no_profile(declared) and not is_added:
        state, detail = "skipped", "it is in no profile"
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
        "env": {k: {"default": v} if k in patch.env_defaults else v for k, v in patch.env.items()},
        "targets": targets,
    }
