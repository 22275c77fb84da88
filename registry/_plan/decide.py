"""Which selected patches apply on this machine."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from registry._errors import ConstraintError
from registry._log import warn
from registry._model import Patch
from registry._plan.conditions import Judge, Verdict
from registry._plan.select import Selection, from_environment
from registry._report import State


class Decision(NamedTuple):
    patch: Patch
    state: State  # pending (to be bound), skipped or disabled
    detail: str
    left_out: Mapping[str, str] = {}  # target path -> why its own `when` is unmet
    assumptions: tuple[str, ...] = ()

    @property
    def to_bind(self) -> Patch:
        if not self.left_out:
            return self.patch
        targets = (target for target in self.patch.targets if target.path not in self.left_out)
        return self.patch._replace(targets=tuple(targets))


def decide(selection: Selection, registered: Iterable[Patch], judge: Judge) -> list[Decision]:
    disabled = dict(selection.disabled)
    # The second is `bisect`'s own. Its ids may be of a manifest that this call does not read.
    for variable in ("PATCH_REGISTRY_DISABLE", "PATCH_REGISTRY_BISECT"):
        disabled.update(dict.fromkeys(from_environment(variable), f"by {variable}"))
    patches = (*selection.patches, *registered)
    tested = {name for p in patches for block in p.blocks() for name in block.get("options", ())}
    for sentence in judge.options.misspelt({*selection.defaults, *tested}):
        warn(sentence)
    decisions = []
    for patch in patches:
        if patch.id in disabled:
            decisions.append(Decision(patch, "disabled", disabled[patch.id]))
            continue
        try:
            decisions.append(_decide(patch, judge))
        except ConstraintError as error:
            raise ConstraintError(f"{patch.label}: {error}") from error.__cause__
    return decisions


def _decide(patch: Patch, judge: Judge) -> Decision:
    if not patch.when and not any(target.when for target in patch.targets):
        return Decision(patch, "pending", "")
    judge.assumptions.clear()
    verdict = judge.decide(patch.when)
    left_out = {}
    for target in patch.targets if verdict.met is not False else ():
        own = judge.decide(target.when)
        if own.met is False:
            left_out[target.path] = own.why
    if left_out and len(left_out) == len(patch.targets):
        verdict = Verdict(False, "; ".join(dict.fromkeys(left_out.values())))
    assumptions = tuple(dict.fromkeys(judge.assumptions))
    if verdict.met is not False:
        return Decision(patch, "pending", verdict.why, left_out, assumptions)
    why = f"{verdict.why}. {patch.hint.strip()}" if patch.hint else verdict.why
    if patch.required:
        raise ConstraintError(f"it is required, but {why}")
    return Decision(patch, "skipped", why, {}, assumptions)
