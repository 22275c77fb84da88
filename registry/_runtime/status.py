"""Reading the state of a patch off its decision and its bindings."""

import atexit
import sys
from collections.abc import Iterable, Mapping
from itertools import takewhile

from registry._binding.journal import spelling
from registry._binding.locate import Found, Locator, is_absent
from registry._binding.records import Activation, Binding, Slot
from registry._log import is_first_rank, is_logging, logger, warn
from registry._model import same
from registry._modules import find_spec, is_loading, namespace
from registry._plan.plan import Decision, Plan
from registry._runtime.ledger import Entry, ledger
from registry._runtime.report import PatchReport, Report, State, TargetReport

Holders = Mapping[Slot, list[str]]
MAX_LOGGED_PATCHES = 30
MAX_NOTES = 3  # for the matches of one pattern
_INFO = 20
_WORST_FIRST: tuple[State, ...] = ("displaced", "pending", "applied", "skipped")


def forecast(plan: Plan) -> Report:
    """A plan's report, with what `apply` would refuse where that can be seen without importing."""
    notes = {decision.patch.id: [decision.detail] for decision in plan.decisions}
    for patch, text, _ in plan.obstacles():
        notes[patch.id].append(text)
    return Report([_uniform(d, d.state, _join(notes[d.patch.id])) for d in plan.decisions])


def report(entries: Iterable[Entry], *, deep: bool = False) -> Report:
    """Each patch once: as it is in effect if it is, else as the newest transaction has it."""
    rows: dict[object, PatchReport] = {}
    bound, holders = set(), original_holders() if deep else None
    with ledger.binder.lock:
        for entry in entries:
            for decision in entry.plan.decisions:
                key = ledger.key(entry, decision.patch)
                if decision.state == "pending" and entry in ledger.open:
                    rows[key] = _observe(decision, ledger.active[key], holders)
                    bound.add(key)
                elif key in bound:
                    continue
                elif decision.state != "pending":
                    rows[key] = _uniform(decision, decision.state, decision.detail)
                elif entry.failure:
                    rows[key] = _uniform(decision, "failed", entry.failure)
                else:
                    rows[key] = _uniform(decision, "disabled", "reverted")
    return Report(list(rows.values()))


def original_holders() -> Holders:
    from registry._binding.holders import remaining

    with ledger.binder.lock:
        bindings = (b for b in ledger.binder.records.bindings() if not b.is_part_of_edit())
        return remaining(slot for binding in bindings for slot in binding.slots[-1:])


def log_summary(entry: Entry) -> None:
    if is_logging() and logger().isEnabledFor(_INFO) and is_first_rank():
        now, subject = report([entry]), ", ".join(entry.plan.request.profiles) or "patches"
        shown = now.patches if len(now.patches) <= MAX_LOGGED_PATCHES else []
        logger().info("%s: %s%s", subject, now.summary(), "".join(f"\n  {p}" for p in shown))


@atexit.register
def warn_of_losses() -> None:
    """Name the patches that the program did without, as nobody may have asked for the status."""
    for binding in ledger.binder.records.bindings():
        if binding.target.action in ("stub", "env") or (binding.whole and not binding.place):
            continue
        state, note = state_of(binding)
        package, needed = binding.names[0], not (binding.target.create or binding.target.optional)
        if state == "displaced":
            warn(binding.say(f"it was not in effect when this process ended: {note}."))
        elif needed and binding.is_pattern and _has_missed(binding):
            warn(binding.say("it matched nothing in the modules that this process imported."))
        elif (
            binding.activation.patient
            and needed
            and not binding.whole
            and not (package in sys.modules or find_spec(package))
        ):
            program = " ".join(sys.orig_argv[1:3])
            warn(binding.say(f"the process `{program}` never had a package {package!r}."))


def _has_missed(pattern: Binding) -> bool:
    """Whether it has no match, though its modules have run or its literal beginning is wrong."""
    literal = [*takewhile(lambda name: "*" not in name, pattern.names)]
    is_wrong = literal[1:] and is_absent(
        Locator(ledger.binder.records).path([*literal, "__name__"])
    )
    has_run = pattern.is_near or (is_wrong and literal[0] in sys.modules)
    return bool(has_run) and not pattern.current_parts()


def _uniform(decision: Decision, state: State, detail: str) -> PatchReport:
    """A patch whose targets all share its state, but for those that their own `when` left out."""
    targets = tuple(
        TargetReport(target.path, "skipped" if target.path in decision.left_out else state)
        for target in decision.patch.targets
    )
    return PatchReport(decision.patch.id, state, _join([detail, *_asides(decision)]), targets)


def _observe(decision: Decision, activation: Activation, holders: Holders | None) -> PatchReport:
    """A patch in effect, as the process shows it now."""
    if activation.skipped:
        return _uniform(decision, "skipped", activation.skipped)
    rows = {path: [TargetReport(path, "skipped")] for path in decision.left_out}
    notes: list[str] = []
    for binding in (binding for binding in activation.bindings if not binding.whole):
        path = binding.target.path
        if binding.target.action == "stub":
            if binding.target in decision.patch.targets:  # a bare module, there either way
                rows[path] = [TargetReport(path, "applied")]
            continue
        rows[path], remarks = [], []
        for one in (binding.is_pattern and binding.current_parts()) or [binding]:
            state, note = state_of(one)
            held = (
                None if holders is None else [h for s in one.slots[-1:] for h in holders.get(s, ())]
            )
            row = TargetReport(one.target.path, state).having(detail=one.skipped, holders=held)
            rows[path].append(row.having(pattern=one.whole and path))
            remarks += [note] if note else []
        more = len(remarks) - MAX_NOTES
        notes += remarks[:MAX_NOTES] + [f"and {more} more of {path}"] * (more > 0)
    states = [row.state for found in rows.values() for row in found]
    state = min(states, key=_WORST_FIRST.index, default="applied")
    # Another registry may have applied a later version of a package's manifest.
    is_current = all(target.path in rows for target in decision.patch.targets)
    declared = (decision.patch if is_current else activation.patch).targets
    targets = tuple(row for target in declared for row in rows[target.path])
    return PatchReport(decision.patch.id, state, _join([*notes, *_asides(decision)]), targets)


def state_of(binding: Binding) -> tuple[State, str]:
    path = binding.target.path
    if binding.skipped:
        return "skipped", f"{path}: {binding.skipped}"
    if binding.target.like and binding.overriding_class():
        return "skipped", f"{path}: its class is replaced, so it is not like the reference"
    if binding.is_pattern:
        if isinstance(binding.reference, str):
            return "skipped", binding.reference
        return "pending", f"waits for a module that defines {path}"
    if binding.blocker:
        return "pending", f"waits for the import of {binding.blocker.module} to get further"
    if not binding.slots:
        if sys.modules.get(binding.module) is not None and not is_loading(binding.module):
            return "displaced", f"{binding.module} came in past the import hook: apply again"
        return "pending", f"waits for the import of {binding.module}"
    slot = binding.slots[-1]
    if slot.inherits and binding.target.action == "wrap" and binding not in slot.layers:
        return "applied", f"{path} inherits this wrapper"
    if not slot.layers:
        return "pending", f"waits for {path} to be created"
    winner = next(iter(slot.layers))
    if binding not in slot.layers and not same(winner.source, binding.source):
        how = "replaced" if binding.whole or binding.target.action == "env" else "forced"
        return "skipped", f"{path} is {how} by patch {winner.activation.patch.id!r}"
    for state, note in map(state_of, binding.current_parts()):  # an edit's
        if state != "applied":
            return state, note
    lost = {key: c.place for key, c in slot.claims.items() if not same(c.place.read(), c.after)}
    if slot.spellings[binding].key in lost:
        return "displaced", f"someone else overwrote {path}: apply again to bind on top"
    if binding.route and not binding.target.pinned:
        now = Locator(ledger.binder.records).target(binding)
        if isinstance(now, Found) and now.place.key != slot.spellings[binding].key:
            return "displaced", f"someone else replaced the owner of {path}: apply again"
    notes = [f"someone else overwrote the alias {spelling(place)}" for place in lost.values()]
    if names := ", ".join(slot.stranded_subclasses()):
        notes.append(f"these subclasses keep the old {path}: {names}")
    if binding.is_module:
        inside = (item for item in sys.modules.copy().items() if item[0].startswith(f"{path}."))
        if old := ", ".join(n for n, module in inside if namespace(module).get("__name__") == n):
            notes.append(f"these were imported before and stay as they are: {old}")
    return "applied", _join(notes)


def _asides(decision: Decision) -> list[str]:
    return [
        *(f"{path}: {why}" for path, why in decision.left_out.items()),
        *decision.assumptions,
        *decision.untested,
    ]


def _join(notes: list[str]) -> str:
    return "; ".join(dict.fromkeys(filter(None, notes)))
