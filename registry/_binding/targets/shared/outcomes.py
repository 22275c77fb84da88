"""The states that all kinds of target read off their slot in the same way."""

import sys

from registry._binding.core.authors import author
from registry._binding.core.binding import Binding, Outcome
from registry._binding.core.places import describe_place
from registry._binding.reach.covers import ways_into_patch
from registry._model import same
from registry._modules import is_loading


def outcome_in_slot(binding: Binding) -> Outcome:
    if binding.skipped:
        return Outcome("skipped", binding.skipped)
    if binding.blocker:
        module = binding.blocker.module
        return Outcome("pending", f"waits for the import of {module} to get further")
    if not binding.slots:
        return _outcome_of_waiting(binding.module)
    slot = binding.slots[-1]
    if binding in slot.left_out:
        return slot.left_out[binding]
    layer = slot.layers.get(binding)
    if layer and layer.built.declined:
        return Outcome("skipped", "its wrapper returned the original, which changes nothing")
    return _outcome_of_claims(binding)


def _outcome_of_waiting(module: str) -> Outcome:
    if sys.modules.get(module) is not None and not is_loading(module):
        cause = f"{module} came in past the import hook"
        return Outcome("displaced", f"{cause}: apply again", loss=cause)
    return Outcome("pending", f"waits for the import of {module}")


def _outcome_of_claims(binding: Binding) -> Outcome:
    """Whether the places that were written still lead to the patch."""
    path, slot = binding.target.path, binding.slots[-1]
    notes = []
    for key, claim in slot.claims.items():
        now = claim.place.read()
        if same(now, claim.after):
            continue
        is_target = key == slot.places[binding].key
        if ways_into_patch(claim):
            if is_target:
                notes.append(f"{path} runs inside a wrapper of {author(now)}")
        elif is_target:
            detail = f"{author(now)} overwrote {path}"
            if not binding.target.like:  # which would leave their code alone
                detail += ": apply again to bind on top"
            return Outcome("displaced", detail, loss=f"overwritten by {author(now)}")
        else:
            notes.append(f"{author(now)} overwrote the alias {describe_place(claim.place)}")
    if names := ", ".join(slot.stranded_subclasses()):
        notes.append(f"these subclasses keep the old {path}: {names}")
    return Outcome("applied", "; ".join(notes))
