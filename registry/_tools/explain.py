"""Everything about one patch."""

from collections.abc import Mapping, Sequence
from typing import Any

from registry._errors import ConstraintError
from registry._manifest.document import Lines
from registry._model import Manifest, Target
from registry._patterns import is_pattern
from registry._plan.order import with_ancestors
from registry._plan.plan import make_plan
from registry._plan.request import in_no_profile, select
from registry._plan.switches import named_in
from registry._runtime.status import forecast
from registry._source.likeness.digest import Likeness
from registry._tools.upgrade.edits import check_edits, edit_diff
from registry._tools.upgrade.upstream import Upstream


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
    upstream = Upstream(declared)
    about = ("reason", "upstream", "remove_when", "verified", "hint", "enabled", "required", "when")
    return {
        "id": patch_id,
        "state": state,
        "detail": detail,
        "declared_at": patch.where,
        "profiles": holders,
        **{key: getattr(patch, key) for key in about},
        "after": list(patch.after),
        "before_import": list(patch.before_import),
        "env": {k: {"default": v} if k in patch.env_defaults else v for k, v in patch.env.items()},
        "targets": [_target(target, upstream) for target in patch.targets],
    }


def _target(target: Target, upstream: Upstream) -> dict[str, Any]:
    facts = {"target": target.path, target.action: target.replacement}
    if target.action == "edit":
        facts["edit"] = [
            {"find": _as_written(find), "with": _as_written(with_), "count": count}
            for find, with_, count in target.replacement
        ]
    reference = upstream.families.reference(target.like) if target.like else None
    further = {
        "using": dict(target.using),
        "like": target.like,
        "reference": reference
        and (
            reference.digest if isinstance(reference, Likeness) else f"none, as {reference.cause}"
        ),
        "tested_references": list(target.tested_references),
        "variants": dict(target.variants),
        "compare": target.compare is not None and (dict(target.compare) or True),
        **{flag: bool(getattr(target, flag)) for flag in ("create", "force", "optional")},
        "aliases": target.aliases != "auto" and target.aliases,
        "when": target.when,
        **(_edited(target, upstream) if target.action == "edit" else {}),
    }
    return facts | {key: value for key, value in further.items() if value}


def _edited(target: Target, upstream: Upstream) -> dict[str, str]:
    """The diff that the edits make, for a pattern in its first match; or why they make none."""
    if is_pattern(target.path):
        members = upstream.families.survey(target.path, target.like).members
        if not members:
            return {"problem": "It matches nothing here that would be edited."}
        target = target._replace(path=members[0])
    found = upstream.define(target)
    if found.obstacle and not found.known:
        return {"problem": f"There is no source to edit here: {found.obstacle.cause}."}
    misfit = check_edits(upstream.reader, target, found)
    diff = edit_diff(upstream.reader, target, found)
    return {
        "diff": _as_written(diff or ""),
        "problem": _as_written(misfit.detail if misfit else ""),
    }


def _as_written(text: str) -> str:
    return Lines(text) if "\n" in text else text
