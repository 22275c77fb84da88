"""The plan: which patches of a request apply on this machine, and why not the others."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any, Literal, NamedTuple

from registry._errors import ConstraintError
from registry._model import Patch
from registry._modules import find_spec, package_of
from registry._patterns import is_pattern
from registry._plan.conditions import Judge, Verdict
from registry._plan.conflicts import clashes
from registry._plan.local_modules import LocalModules, predicates_of, replacements_of
from registry._plan.options import Options
from registry._plan.request import Request
from registry._plan.switches import listed_in, named_in


class Decision(NamedTuple):
    patch: Patch
    state: Literal["pending", "skipped", "disabled"]  # the first: it is to be bound
    detail: str
    left_out: Mapping[str, str] = {}  # target path or variable -> why it is not to be bound
    assumptions: tuple[str, ...] = ()
    untested: tuple[str, ...] = ()

    @property
    def to_bind(self) -> Patch:
        if not self.left_out:
            return self.patch
        targets = (target for target in self.patch.targets if target.path not in self.left_out)
        env = {name: value for name, value in self.patch.env.items() if name not in self.left_out}
        return self.patch._replace(targets=tuple(targets), env=env)


class Plan(NamedTuple):
    request: Request
    options: Mapping[str | None, Options]  # for each package's patches; under None, for the others
    decisions: tuple[Decision, ...]
    to_bind: tuple[Patch, ...]
    local_modules: Mapping[str, str]  # the replacements' modules beside a manifest -> its folder

    def obstacles(self) -> Iterator[tuple[Patch, str, bool]]:
        """What applying would meet, as far as that shows without importing; True if it fails."""
        known = {*self.local_modules, *sys.modules}
        for patch in self.to_bind:
            known.update(package_of(t.path) for t in patch.targets if t.create and not t.optional)
        is_installed = cache(find_spec)
        for patch in self.to_bind:
            for target in patch.targets:
                package = package_of(target.path)
                waits = target.optional and is_pattern(target.path)
                if not (waits or package in known or is_installed(package)):
                    outcome = "skip it" if target.optional else "fail"
                    text = f"apply would {outcome} here: there is no package {package!r}"
                    yield patch, text, not target.optional
        for _, later in clashes((patch, self.request.registry_number) for patch in self.to_bind):
            text = f"apply would fail: an earlier patch replaces {later.target.path} too"
            yield later.patch, text, True


def make_plan(
    request: Request,
    environ: Mapping[str, str] = os.environ,
    ask: Callable[[Options, Mapping[str, str], str], Any] | None = None,
    others: Sequence[Request] = (),
) -> Plan:
    """`ask` makes a condition's `call`. Without it, nothing is imported.

    `others` are the requests in effect, which may have the last word on a package's patches.
    """
    local_modules = LocalModules(request.folders)
    rulers: dict[str | None, list[Request]] = {None: []}
    options: dict[str | None, Options] = {None: Options(request.defaults, request.options)}
    for package in request.packages:
        rulers[package] = _rulers_of(package, request, others)
        options[package] = _options_of(package, request, rulers[package])
    judges = {}
    for owner, values in options.items():
        judges[owner] = Judge(values, ask and partial(ask, values, local_modules.found), environ)

    patches = [*request.patches, *_added_by_users(request, rulers)]
    switched_off = _switched_off_by_variables(patches)
    decisions = []
    for patch in patches:
        patch, off = _overruled(patch, request, rulers[patch.package])
        if off := switched_off.get(patch.id, off):
            decisions.append(Decision(patch, "disabled", off))
            continue
        local_modules.add(patch, predicates_of(patch))
        try:
            decisions.append(_decide(patch, judges[patch.package]))
        except ConstraintError as error:
            raise ConstraintError(f"{patch.label()}: {error}") from error.__cause__
    to_bind = tuple(decision.to_bind for decision in decisions if decision.state == "pending")
    for patch in to_bind:
        local_modules.add(patch, replacements_of(patch))
    return Plan(request, options, tuple(decisions), to_bind, local_modules.found)


def _rulers_of(package: str, request: Request, others: Sequence[Request]) -> list[Request]:
    """The requests with a say in this one's patches of a package, the highest last."""
    speakers = [other for other in (*others, *request.rulers) if other.rules(request, package)]
    return sorted(speakers, key=lambda speaker: speaker.authority(package))


def _options_of(package: str, request: Request, rulers: list[Request]) -> Options:
    imposed = []
    for ruler in rulers:
        if package in ruler.packages and ruler.authority(package) > request.authority(package):
            imposed.append(Options(ruler.packages[package].imposed, ruler.options))
    defaults = {**request.defaults, **request.packages[package].defaults}
    return Options(defaults, request.options, imposed)


def _added_by_users(request: Request, rulers: Mapping[str | None, list[Request]]) -> list[Patch]:
    """The patches that a package's profile lacks, and that a user has enabled."""
    selected = {patch.id for patch in request.patches}
    added = []
    for patch in request.declared.values():
        is_enabled = any(
            r.overrides.get(patch.id, {}).get("enabled") for r in rulers[patch.package]
        )
        if is_enabled and patch.id not in selected:
            added.append(patch)
    return added


def _switched_off_by_variables(patches: list[Patch]) -> dict[str, str]:
    """By what, for each id. The second variable is `bisect`'s own, and has long ids only."""
    by_user = named_in("PATCH_REGISTRY_DISABLE", {patch.id for patch in patches})
    switched_off = dict.fromkeys(by_user, "by PATCH_REGISTRY_DISABLE")
    switched_off |= dict.fromkeys(listed_in("PATCH_REGISTRY_BISECT"), "by PATCH_REGISTRY_BISECT")
    return switched_off


def _overruled(patch: Patch, request: Request, rulers: list[Request]) -> tuple[Patch, str | None]:
    """A package's patch as its users want it, and who has switched it off if anyone has."""
    off, package = request.disabled.get(patch.id), patch.package or ""
    has_own_switch = "enabled" in request.overrides.get(patch.id, {})
    for ruler in rulers:
        fields = ruler.overrides.get(patch.id, {})
        if ruler.authority(package) > request.authority(package):
            patch = patch._replace(**fields)
        elif fields.get("enabled", True) or has_own_switch:
            continue  # one that is not above this request can only say `off`
        if "enabled" in fields:
            off = None if fields["enabled"] else f"by the user of {ruler.who()}"
    return patch, off


def _decide(patch: Patch, judge: Judge) -> Decision:
    judge.assumptions.clear()
    verdict = judge.decide(patch.when)
    left_out = {}
    if verdict.met is not False:
        for target in patch.targets:
            own = judge.decide(target.when)
            if own.met is False:
                left_out[target.path] = own.why
    if left_out and len(left_out) == len(patch.targets):
        verdict = Verdict(False, "; ".join(dict.fromkeys(left_out.values())))
    left_out |= {name: "it is set already" for name in patch.env_defaults if name in judge.environ}
    assumptions = tuple(dict.fromkeys(judge.assumptions))
    if verdict.met is not False:
        untested = tuple(judge.untested(patch))
        return Decision(patch, "pending", verdict.why, left_out, assumptions, untested)
    why = f"{verdict.why}. {patch.hint.strip()}" if patch.hint else verdict.why
    if patch.required:
        raise ConstraintError(f"it is required, but {why}")
    return Decision(patch, "skipped", why, {}, assumptions)
