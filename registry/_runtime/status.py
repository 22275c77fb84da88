"""Reading the state of a patch off its decision and its bindings."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from registry._binding.core import passing
from registry._binding.core.binding import Activation, Binding
from registry._binding.core.locate import Locator
from registry._binding.core.slot import Slot
from registry._log import is_first_rank, is_logging, logger
from registry._model import State
from registry._patterns import is_pattern
from registry._plan.plan import Decision, Plan
from registry._runtime.entries import Entry
from registry._runtime.ledger import ledger
from registry._runtime.model_view import ModelView, condensed
from registry._runtime.report import PatchReport, Report, TargetReport

Holders = Mapping[Slot, list[str]]
MAX_LOGGED_PATCHES = 30
MAX_NOTES = 3  # for the matches of one pattern
_INFO = 20
_WORST_FIRST: tuple[State, ...] = ("displaced", "pending", "applied", "skipped")

_logged_passes: set[tuple[str, str]] = set()  # the id of a patch, and a reason


def forecast(plan: Plan) -> Report:
    """A plan's report, with what `apply` would refuse where that can be seen without importing."""
    notes = {decision.patch.id: [decision.detail] for decision in plan.decisions}
    for patch, text, _ in plan.obstacles():
        notes[patch.id].append(text)
    return Report([_uniform(d, d.state, _join(notes[d.patch.id])) for d in plan.decisions])


def report(
    entries: Iterable[Entry], *, deep: bool = False, view: ModelView | None = None
) -> Report:
    """Each patch once: as it is in effect if it is, else as the newest transaction has it."""
    reader = _Reader(ledger.binder.locator(), _original_holders() if deep else None, view)
    rows: dict[object, PatchReport] = {}
    keys_in_effect = set()
    with ledger.binder.lock:
        for entry in entries:
            scope = entry.request.scope
            if view and scope and not view.overlaps(scope):
                continue
            for decision in entry.plan.decisions:
                key = ledger.key(entry, decision.patch)
                if decision.state == "pending" and entry in ledger.open:
                    rows[key] = reader.observe(decision, ledger.active[key])
                    keys_in_effect.add(key)
                elif key not in keys_in_effect:
                    rows[key] = reader.narrowed(_not_in_effect(decision, entry))
    if view is None:
        return Report(list(rows.values()))
    return Report(condensed([patch for patch in rows.values() if patch.targets]))


def _original_holders() -> Holders:
    from registry._binding.reach.deep import remaining

    with ledger.binder.lock:
        bindings = [binding for binding in ledger.binder.records.bindings() if binding.is_reported]
        return remaining(binding.slots[-1] for binding in bindings if binding.slots)


def log_summary(entry: Entry) -> None:
    if is_logging() and logger().isEnabledFor(_INFO) and is_first_rank():
        now = report([entry])
        subject = ", ".join(entry.request.profiles) or "patches"
        shown = now.patches if len(now.patches) <= MAX_LOGGED_PATCHES else []
        logger().info("%s: %s%s", subject, now.summary(), "".join(f"\n  {p}" for p in shown))


def _note_passed_on(original: object, reason: str) -> None:
    """Keep the reason with the layer that was given this original, and log it once for a patch."""
    for slot in list(ledger.binder.records.by_place.values()):
        for binding, layer in slot.layers.items():
            if layer.built.original is not original:
                continue
            layer.passed_on[reason] = None
            patch = binding.activation.patch.id
            if (patch, reason) not in _logged_passes and is_logging() and is_first_rank():
                _logged_passes.add((patch, reason))
                logger().info("%s passes calls on to the original: %s", patch, reason)


passing.first_time_listeners.append(_note_passed_on)


def _not_in_effect(decision: Decision, entry: Entry) -> PatchReport:
    if decision.state != "pending":
        return _uniform(decision, decision.state, decision.detail)
    if entry.failure:
        return _uniform(decision, "failed", entry.failure)
    return _uniform(decision, "disabled", "reverted")


def _uniform(decision: Decision, state: State, detail: str) -> PatchReport:
    """A patch whose targets all share its state, but for those that their own `when` left out."""
    targets = []
    for target in decision.patch.targets:
        targets.append(_left_out(decision, target.path) or TargetReport(target.path, state))
    return PatchReport(decision.patch.id, state, _join([detail, *_asides(decision)]), (*targets,))


def _left_out(decision: Decision, path: str) -> TargetReport | None:
    if path not in decision.left_out:
        return None
    return TargetReport(path, "skipped").having(detail=decision.left_out[path])


def _is_spare(binding: Binding, locator: Locator) -> bool:
    """Whether this is an optional pattern that has met no match so far."""
    if not (binding.target.optional and is_pattern(binding.target.path)) or binding.own_parts():
        return False
    return binding.state(locator).state == "pending"


class _Reader(NamedTuple):
    """Reads the patches in effect, as the process shows them now."""

    locator: Locator
    holders: Holders | None
    view: ModelView | None  # if only one model's targets are wanted

    def observe(self, decision: Decision, activation: Activation) -> PatchReport:
        if activation.skipped:
            skipped = _uniform(decision, "skipped", activation.skipped)
            return skipped if activation.needs_the_process else self.narrowed(skipped)
        rows = {path: [row] for path in decision.left_out if (row := _left_out(decision, path))}
        if self.view:
            rows = {path: row if self.view.has_path(path) else [] for path, row in rows.items()}
        notes: list[str] = []
        reasons_to_skip: list[str] = []
        reported = [binding for binding in activation.bindings if binding.is_reported]
        # A patch does not wait for an optional pattern, unless it has nothing else.
        spare = [binding.target.path for binding in reported if _is_spare(binding, self.locator)]
        if len(spare) == len(reported):
            spare = []
        for binding in reported:
            path = binding.target.path
            shown = [one for one in binding.rows() if not self.view or self.view.has(one)]
            observed = [self._observe_target(one) for one in shown]
            rows[path] = [row for row, _ in observed]
            if path in spare:
                continue
            notes += _few([note for row, note in observed if row.state != "skipped"], path)
            reasons_to_skip += _few([n for row, n in observed if row.state == "skipped"], path)

        states = [row.state for path in rows if path not in spare for row in rows[path]]
        state: State = min(states, key=_WORST_FIRST.index, default="applied")
        if state == "skipped":  # otherwise they are not about the patch, but about its targets
            notes += reasons_to_skip
        elif activation.scope:
            notes.insert(0, f"on {activation.scope.name}")
        # Another registry may have applied a later version of a package's manifest.
        is_current = all(target.path in rows for target in decision.patch.targets)
        declared = (decision.patch if is_current else activation.patch).targets
        targets = tuple(row for target in declared for row in rows[target.path])
        return PatchReport(decision.patch.id, state, _join([*notes, *_asides(decision)]), targets)

    def _observe_target(self, binding: Binding) -> tuple[TargetReport, str]:
        """A target's row, and what there is to say of it on the line of its patch."""
        path = binding.target.path
        state, note, _ = binding.state(self.locator)
        if (
            state == "applied"
            and self.view
            and (missed := self.view.misses(binding, self.locator.records))
        ):
            state, note = "displaced", missed
        row = TargetReport(path, state)
        if binding.parent and is_pattern(binding.parent.target.path):
            row.having(pattern=binding.parent.target.path)
        slot = binding.slots[-1] if binding.slots else None
        if self.holders is not None:
            row.having(holders=self.holders.get(slot, []) if slot else [])
        if state == "skipped":
            row.having(detail=note)
            return row, note if path in note else f"{path}: {note}"
        if slot and binding in slot.layers and (reasons := slot.layers[binding].passed_on):
            row.having(detail=f"it has passed calls on: {'; '.join(reasons)}")
        return row, note

    def narrowed(self, patch: PatchReport) -> PatchReport:
        """A patch that is not in effect, with only the targets that the model has."""
        if self.view is None:
            return patch
        targets = [target for target in patch.targets if self.view.has_path(target.target)]
        return patch._replace(targets=tuple(targets))


def _few(notes: list[str], pattern: str) -> list[str]:
    notes = [note for note in notes if note]
    more = len(notes) - MAX_NOTES
    return [*notes[:MAX_NOTES], f"and {more} more of {pattern}"] if more > 0 else notes


def _asides(decision: Decision) -> list[str]:
    """What holds of a patch whatever its state. A variable has no line of its own."""
    kept = [name for name in decision.patch.env if name in decision.left_out]
    variables = [f"{name} keeps its value: {decision.left_out[name]}" for name in kept]
    return [*variables, *decision.assumptions, *decision.untested]


def _join(notes: list[str]) -> str:
    return "; ".join(dict.fromkeys(filter(None, notes)))
