"""Reading the state of a patch off its decision and its bindings."""

import atexit
import sys
from collections.abc import Iterable

from registry._binding.journal import spelling
from registry._binding.locate import Found, Locator
from registry._binding.records import Activation, Binding
from registry._log import is_first_rank, is_logging, logger, warn
from registry._model import same
from registry._modules import find_spec, is_loading, namespace
from registry._plan.plan import Decision, Plan
from registry._runtime.ledger import Entry, ledger
from registry._runtime.report import PatchReport, Report, State, TargetReport

MAX_LOGGED_PATCHES = 30
_INFO = 20
_WORST_FIRST: tuple[State, ...] = ("displaced", "pending", "applied", "skipped")


def forecast(plan: Plan) -> Report:
    """A plan's report, with what `apply` would refuse where that can be seen without importing."""
    notes = {decision.patch.id: [decision.detail] for decision in plan.decisions}
    for patch, text, _ in plan.obstacles():
        notes[patch.id].append(text)
    return Report([_uniform(d, d.state, _join(notes[d.patch.id])) for d in plan.decisions])


def report(entries: Iterable[Entry]) -> Report:
    """Each patch once: as it is in effect if it is, else as the newest transaction has it."""
    rows: dict[object, PatchReport] = {}
    bound = set()
    with ledger.binder.lock:
        for entry in entries:
            for decision in entry.plan.decisions:
                key = ledger.key(entry, decision.patch)
                if decision.state == "pending" and entry in ledger.open:
                    rows[key] = _observe(decision, ledger.active[key])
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


def log_summary(entry: Entry) -> None:
    if is_logging() and logger().isEnabledFor(_INFO) and is_first_rank():
        now, subject = report([entry]), ", ".join(entry.plan.request.profiles) or "patches"
        shown = now.patches if len(now.patches) <= MAX_LOGGED_PATCHES else []
        logger().info("%s: %s%s", subject, now.summary(), "".join(f"\n  {p}" for p in shown))


@atexit.register
def warn_of_losses() -> None:
    """Name the patches that the program did without, as nobody may have asked for the status."""
    for binding in ledger.binder.records.bindings():
        if binding.target.action in ("stub", "env"):
            continue
        state, note = state_of(binding)
        package, needed = binding.names[0], not (binding.target.create or binding.target.optional)
        if state == "displaced":
            warn(binding.say(f"it was not in effect when this process ended: {note}."))
        elif (
            binding.activation.patient
            and needed
            and not (package in sys.modules or find_spec(package))
        ):
            program = " ".join(sys.orig_argv[1:3])
            warn(binding.say(f"the process `{program}` never had a package {package!r}."))


def _uniform(decision: Decision, state: State, detail: str) -> PatchReport:
    """A patch whose targets all share its state, but for those that their own `when` left out."""
    targets = tuple(
        TargetReport(target.path, "skipped" if target.path in decision.left_out else state)
        for target in decision.patch.targets
    )
    return PatchReport(decision.patch.id, state, _join([detail, *_asides(decision)]), targets)


def _observe(decision: Decision, activation: Activation) -> PatchReport:
    """A patch in effect, as the process shows it now."""
    if activation.skipped:
        return _uniform(decision, "skipped", activation.skipped)
    states: dict[str, State] = dict.fromkeys(decision.left_out, "skipped")
    notes = []
    for binding in activation.bindings:
        if binding.target.action != "stub":
            states[binding.target.path], note = state_of(binding)
            notes.append(note)
        elif binding.target in decision.patch.targets:  # a bare module, which is there either way
            states[binding.target.path] = "applied"
    state = min(states.values(), key=_WORST_FIRST.index) if states else "applied"
    targets = tuple(TargetReport(t.path, states[t.path]) for t in decision.patch.targets)
    return PatchReport(decision.patch.id, state, _join([*notes, *_asides(decision)]), targets)


def state_of(binding: Binding) -> tuple[State, str]:
    path = binding.target.path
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
        return "skipped", f"{path} is forced by patch {winner.activation.patch.id!r}"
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
