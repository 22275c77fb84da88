"""The plan: which patches of a request apply on this machine, and why not the others."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from registry._errors import ConstraintError
from registry._model import Patch
from registry._modules import find_spec, package_of
from registry._patterns import is_pattern
from registry._plan.beside import modules_beside
from registry._plan.conflicts import clashes
from registry._plan.options import Options
from registry._plan.request import Request
from registry._plan.switches import listed_in, named_in

if TYPE_CHECKING:
    from registry._plan.conditions import Judge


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
    beside: Mapping[str, str]  # top-level modules of replacements -> the folder that has each

    def obstacles(self) -> Iterator[tuple[Patch, str, bool]]:
        """What applying would meet, as far as that shows without importing; True if it fails."""
        targets = [(patch, target) for patch in self.to_bind for target in patch.targets]
        known = {package_of(t.path) for _, t in targets if t.create} | {*self.beside, *sys.modules}
        absent = {p for p in {package_of(t.path) for _, t in targets} - known if not find_spec(p)}
        for patch, target in targets:
            waits = target.optional and is_pattern(target.path)
            if (top := package_of(target.path)) in absent and not waits:
                outcome = "skip it" if target.optional else "fail"
                text = f"apply would {outcome} here: there is no package {top!r}"
                yield patch, text, not target.optional
        for _, (patch, target) in clashes(self.to_bind):
            yield patch, f"apply would fail: an earlier patch replaces {target.path} too", True


def make_plan(
    request: Request,
    environ: Mapping[str, str] = os.environ,
    ask: Callable[[Options, Mapping[str, str], str], Any] | None = None,
    others: Sequence[Request] = (),
) -> Plan:
    """`ask` makes a condition's `call`. Without it, nothing is imported.

    `others` are the requests in effect, which may have the last word on a package's patches.
    """
    beside = modules_beside(request)
    options: dict[str | None, Options] = {None: Options(request.defaults, request.options)}
    rulers: dict[str | None, list[Request]] = {None: []}
    for name, settings in request.packages.items():
        speakers = (other for other in (*others, *request.rulers) if other.rules(request, name))
        rulers[name] = sorted(speakers, key=partial(Request.authority, package=name))
        above = [r for r in rulers[name] if r.authority(name) > request.authority(name)]
        theirs = [Options(r.packages[name].imposed, r.options) for r in above if name in r.packages]
        options[name] = Options({**request.defaults, **settings.defaults}, request.options, theirs)

    @cache
    def judge_of(package: str | None) -> "Judge":
        from registry._plan.conditions import Judge  # which patches without conditions never load

        return Judge(options[package], ask and partial(ask, options[package], beside), environ)

    # The second variable is `bisect`'s own, and has long ids only.
    by_user = named_in("PATCH_REGISTRY_DISABLE", {patch.id for patch in request.patches})
    forced_off = dict.fromkeys(by_user, "by PATCH_REGISTRY_DISABLE")
    forced_off |= dict.fromkeys(listed_in("PATCH_REGISTRY_BISECT"), "by PATCH_REGISTRY_BISECT")
    decisions = []
    for patch in request.patches:
        patch, off = _overruled(patch, request, rulers[patch.package])
        try:
            if off := forced_off.get(patch.id, off):
                decisions.append(Decision(patch, "disabled", off))
            elif patch.when or patch.env_defaults or any(t.when for t in patch.targets):
                decisions.append(_decide(patch, judge_of(patch.package)))
            else:
                decisions.append(Decision(patch, "pending", ""))
        except ConstraintError as error:
            raise ConstraintError(f"{patch.label()}: {error}") from error.__cause__
    to_bind = tuple(decision.to_bind for decision in decisions if decision.state == "pending")
    return Plan(request, options, tuple(decisions), to_bind, beside)


def _overruled(patch: Patch, request: Request, rulers: list[Request]) -> tuple[Patch, str | None]:
    """A package's patch as its users want it, and who has switched it off if anyone has."""
    off, package = request.disabled.get(patch.id), patch.package or ""
    for ruler in rulers:
        fields = ruler.overrides.get(patch.id, {})
        if ruler.authority(package) > request.authority(package):
            patch = patch._replace(**fields)
        elif fields.get("enabled", True) or "enabled" in request.overrides.get(patch.id, {}):
            continue
        if "enabled" in fields:
            off = None if fields["enabled"] else f"by the user of {ruler.file}"
    return patch, off


def _decide(patch: Patch, judge: "Judge") -> Decision:
    judge.assumptions.clear()
    verdict = judge.decide(patch.when)
    left_out = {}
    for target in patch.targets if verdict.met is not False else ():
        own = judge.decide(target.when)
        if own.met is False:
            left_out[target.path] = own.why
    if left_out and len(left_out) == len(patch.targets):
        verdict = verdict._replace(met=False, why="; ".join(dict.fromkeys(left_out.values())))
    left_out |= {name: "it is set already" for name in patch.env_defaults if name in judge.environ}
    assumptions = tuple(dict.fromkeys(judge.assumptions))
    if verdict.met is not False:
        untested = tuple(judge.untested(patch))
        return Decision(patch, "pending", verdict.why, left_out, assumptions, untested)
    why = f"{verdict.why}. {patch.hint.strip()}" if patch.hint else verdict.why
    if patch.required:
        raise ConstraintError(f"it is required, but {why}")
    return Decision(patch, "skipped", why, {}, assumptions)
