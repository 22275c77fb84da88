"""Reading the state of a patch off its decision and its bindings."""

import sys
from collections.abc import Mapping

from registry._binding.journal import same, spelling
from registry._binding.locate import Found, Locator
from registry._binding.records import Activation, Binding
from registry._model import Target
from registry._modules import find_spec, is_loading, namespace, package_of
from registry._plan.decide import Decision
from registry._report import PatchReport, Report, State, TargetReport

_WORST_FIRST: tuple[State, ...] = ("displaced", "pending", "applied", "skipped")


def uniform(decision: Decision, state: State, detail: str) -> PatchReport:
    """A patch whose targets all share its state, but for those that their own `when` left out."""
    targets = tuple(
        TargetReport(target.path, "skipped" if target.path in decision.left_out else state)
        for target in decision.patch.targets
    )
    return PatchReport(decision.patch.id, state, _join([detail, *_asides(decision)]), targets)


def forecast(decisions: list[Decision], beside: Mapping[str, str]) -> Report:
    """A plan's report, with what `apply` would refuse where that can be seen without importing."""
    targets = [t for d in decisions if d.state == "pending" for t in d.to_bind.targets]
    known = {package_of(t.path) for t in targets if t.create} | {*beside, *sys.modules}
    absent = {top for top in {package_of(t.path) for t in targets} - known if not find_spec(top)}
    replaced: dict[str, Target] = {}
    rows = []
    for decision in decisions:
        notes = [decision.detail]
        for target in decision.to_bind.targets if decision.state == "pending" else ():
            if (top := package_of(target.path)) in absent:
                outcome = "skip it" if target.optional else "fail"
                notes.append(f"apply would {outcome} here: there is no package {top!r}")
            if target.excludes_others:
                earlier, replaced[target.path] = replaced.get(target.path, target), target
                if not (target.force or same(earlier.source, target.source)):
                    notes.append(f"apply would fail: an earlier patch replaces {target.path} too")
        rows.append(uniform(decision, decision.state, _join(notes)))
    return Report(rows)


def observe(decision: Decision, activation: Activation) -> PatchReport:
    """A patch in effect, as the process shows it now."""
    if activation.skipped:
        return uniform(decision, "skipped", activation.skipped)
    states: dict[str, State] = dict.fromkeys(decision.left_out, "skipped")
    notes = []
    for binding in activation.bindings:
        if binding.target.action != "stub":
            states[binding.target.path], note = _observe(binding)
            notes.append(note)
        elif binding.target in decision.patch.targets:  # a bare module, which is there either way
            states[binding.target.path] = "applied"
    state = min(states.values(), key=_WORST_FIRST.index) if states else "applied"
    targets = tuple(TargetReport(t.path, states[t.path]) for t in decision.patch.targets)
    return PatchReport(decision.patch.id, state, _join([*notes, *_asides(decision)]), targets)


def _observe(binding: Binding) -> tuple[State, str]:
    path = binding.target.path
    if binding.blocker:
        return "pending", f"waits for the import of {binding.blocker.module} to get further"
    if not binding.slots:
        if sys.modules.get(binding.module) is not None and not is_loading(binding.module):
            return "displaced", f"{binding.module} came in past the import hook: apply again"
        return "pending", f"waits for the import of {binding.module}"
    slot = binding.slots[-1]
    if not slot.steps:
        return "pending", f"waits for {path} to be created"
    winner = next(iter(slot.steps))
    if binding not in slot.steps and not same(winner.source, binding.source):
        return "skipped", f"{path} is forced by patch {winner.activation.patch.id!r}"
    lost = {key: h for key, h in slot.held.items() if not same(h.place.read(), h.after)}
    if slot.layers[binding].key in lost:
        return "displaced", f"someone else overwrote {path}: apply again to bind on top"
    if binding.route and not binding.target.pinned:
        now = Locator().locate(binding.names, binding.key)
        if isinstance(now, Found) and now.place.key != slot.layers[binding].key:
            return "displaced", f"someone else replaced the owner of {path}: apply again"
    notes = [f"someone else overwrote the alias {spelling(h.place)}" for h in lost.values()]
    if names := ", ".join(slot.stranded_subclasses()):
        notes.append(f"these subclasses keep the old {path}: {names}")
    if binding.is_module:
        inside = (item for item in sys.modules.copy().items() if item[0].startswith(f"{path}."))
        if old := ", ".join(n for n, module in inside if namespace(module).get("__name__") == n):
            notes.append(f"these were imported before and stay as they are: {old}")
    return "applied", _join(notes)


def _asides(decision: Decision) -> list[str]:
    return [*(f"{path}: {why}" for path, why in decision.left_out.items()), *decision.assumptions]


def _join(notes: list[str]) -> str:
    return "; ".join(dict.fromkeys(filter(None, notes)))
