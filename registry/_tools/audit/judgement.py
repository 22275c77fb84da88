"""Whether what a replacement returns, writes and sends back is the original's, but for rounding."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from registry._tools.audit.closeness import Distance, Tolerance, distance, rounding_of
from registry._tools.audit.copies import Input
from registry._tools.audit.isolation import Incomparable, autocast_dtypes, imported
from registry._tools.audit.matching import RESULT, Matching, Outcome
from registry._tools.audit.objects import Call, is_array
from registry._tools.audit.rehearsal import Rehearsal

# Some functions magnify rounding: in bf16, attention is off by far more than a norm. So where a
# tensor is outside the tolerance, the original runs again on inputs that are rounded differently.
_NUDGE = 1 / 2  # of the tolerance
# The replacement may be this many times as far from the original as the original is from itself.
# A fused backward pass starts from the rounded result, which puts a few of its rows further off.
_FORWARD_FACTORS = Distance(worst=4, worst_line=2, mean=2)
_BACKWARD_FACTORS = Distance(worst=8, worst_line=6, mean=2)
_ONE_ROUNDING = 1 / 4  # of the tolerance: so small a mean error needs no excuse
_MAX_MEAN_ERROR = 1 / 8  # of a result's scale: no original is unsteady enough to excuse more

Distances = dict[str, Distance]  # by path
# Runs the original again, on inputs that are off by a share, but for the tensors with these ids.
Nudged = Callable[[float, set[int]], Rehearsal]


class Verdict(NamedTuple):
    difference: str  # the first one, or nothing if they agree
    forward_error: float | None = None
    backward_error: float | None = None


class Judge:
    """Holds runs of one call against the original's. `given` are the manifest's tolerances."""

    def __init__(
        self, call: Call, expected: Rehearsal, given: Mapping[str, float], private: set[str]
    ) -> None:
        self._expected = expected
        self._private = private
        self._gradients: dict[str, Any] | None = None  # the original's
        dtypes = [value.dtype for value in call.by_name().values() if is_array(value)]
        self._tolerance = Tolerance(rounding_of([*dtypes, *autocast_dtypes().values()]), given)

    def judge_call(self, found: Outcome) -> Verdict:
        """For the job's own call, if its arguments hold no tensor."""
        matching = self.match(found)
        forward = self._forward(matching)
        return Verdict(_first([*matching.differences, *_too_far(forward)]), _largest(forward))

    def judge_rehearsal(self, found: Rehearsal, nudged: Nudged) -> Verdict:
        _refuse_shared_memory(self._expected)
        _refuse_shared_memory(found)
        matching = self.match(found.outcome)
        differences = [*matching.differences, *self._left_the_graph(matching)]
        forward = self._forward(matching)
        backward: Distances = {}
        obstacle = None
        if not differences and self._has_gradients(matching, found):
            try:
                backward = self._backward(matching, found)
            except Incomparable as error:
                obstacle = str(error)  # the forward pass alone can still disagree
        errors = _largest(forward), _largest(backward)

        if not differences and (_too_far(forward) or _too_far(backward)):
            self._excuse(forward, backward, self._noise(matching, nudged))
        differences += _too_far(forward) + _too_far(backward)
        differences += self._views_for_copies(matching, found)
        obstacle = obstacle or self._hook_of_only_one(found)
        if obstacle and not differences:
            raise Incomparable(obstacle)
        return Verdict(_first(differences), *errors)

    def judge_gradients(self, found: Rehearsal, nudged: Nudged) -> Verdict:
        """For a further rehearsal of a call whose forward pass has agreed."""
        matching = self.match(found.outcome)
        backward = self._backward(matching, found)
        error = _largest(backward)
        if _too_far(backward):
            self._excuse({}, backward, self._noise(matching, nudged))
        return Verdict(_first(_too_far(backward)), backward_error=error)

    def match(self, found: Outcome) -> Matching:
        return Matching(found, self._expected.outcome, self._private)

    def _has_gradients(self, matching: Matching, found: Rehearsal) -> bool:
        for path, ours, theirs in matching.tensors():
            if found.is_output(path, ours) or self._expected.is_output(path, theirs):
                return bool(imported("torch").is_grad_enabled())
        return False

    def _left_the_graph(self, matching: Matching) -> list[str]:
        lost = []
        for path, ours, theirs in matching.tensors():
            if theirs.grad_fn is not None and not ours.requires_grad:
                lost.append(f"{path} has left the autograd graph, so no gradient flows through it")
        return lost

    def _views_for_copies(self, matching: Matching, found: Rehearsal) -> list[str]:
        """A caller that writes to such a result would change the argument too."""
        views = []
        for path, ours, theirs in matching.tensors():
            if not path.startswith(RESULT) or _input_under(theirs, self._expected):
                continue
            if given := _input_under(ours, found):
                views.append(f"{path} shares memory with {given.path}, and the original's does not")
        return views

    def _forward(self, matching: Matching) -> Distances:
        distances = {}
        for path, ours, theirs in matching.pairs:
            given = self._expected.copies.inputs.get(id(theirs))
            if given is None:
                if is_array(theirs) or ours != theirs or path.startswith(RESULT):
                    distances[path] = distance(ours, theirs, self._tolerance)
            elif not _is_same_memory(ours, theirs):
                is_resized = given.source.shape != theirs.shape
                before = None if is_resized else given.source
                distances[path] = distance(ours, theirs, self._tolerance, before)
        return distances

    def _backward(self, matching: Matching, found: Rehearsal) -> Distances:
        pairs = matching.tensors()
        if self._gradients is None:
            self._expected.backward({pair.path: pair.expected for pair in pairs})
            self._gradients = self._expected.take_gradients()
        found.backward({pair.path: pair.found for pair in pairs})

        # The manifest's `rtol` can only widen a gradient's tolerance. Its `atol` is for the result.
        share = max(self._rounding(matching), self._tolerance.given.get("rtol", 0))
        distances = {}
        for path, ours in found.take_gradients().items():
            theirs = self._gradients[path]
            if ours is None and theirs is None:
                continue
            tolerance = Tolerance(share, {})
            if theirs is not None and not theirs.any():
                # Its terms cancel, as for attention to one token. A kernel's leave their rounding.
                tolerance = Tolerance(share, {"atol": share * _smallest(self._gradients)})
            distances[f"the gradient of {path}"] = _between_gradients(ours, theirs, tolerance)
        return distances

    def _rounding(self, matching: Matching) -> float:
        """That of the coarsest among the arguments, autocast and what the call has computed."""
        inputs = self._expected.copies.inputs
        left = [pair.expected for pair in matching.tensors()]
        made = [tensor.dtype for tensor in left if id(tensor) not in inputs]
        trained = [one.copy.dtype for one in inputs.values() if one.leaf is not None]
        return max(self._tolerance.rounding, rounding_of([*made, *trained]))

    def _noise(self, matching: Matching, nudged: Nudged) -> Rehearsal:
        # A nudge to what the call updates would dwarf a small step, and excuse a wrong one.
        inputs = self._expected.copies.inputs.values()
        updated = {id(one.source) for one in inputs if _was_written(one)}
        return nudged(_NUDGE * self._rounding(matching), updated)

    def _excuse(self, forward: Distances, backward: Distances, noise: Rehearsal) -> None:
        """Drop the distances that the original's own sensitivity to rounding explains."""
        matching = self.match(noise.outcome)
        if _too_far(forward) and not self._tolerance.given:
            rounding = self._rounding(matching)
            for path, own in self._forward(matching).items():
                found = forward.get(path, Distance())
                is_near = found.mean * rounding <= _MAX_MEAN_ERROR
                if is_near and _is_explained(found, own, _FORWARD_FACTORS):
                    forward.pop(path, None)
        if _too_far(backward):
            for path, own in self._backward(matching, noise).items():
                if _is_explained(backward.get(path, Distance()), own, _BACKWARD_FACTORS):
                    backward.pop(path, None)

    def _hook_of_only_one(self, found: Rehearsal) -> str | None:
        """No hook runs on a copy. That hides nothing if both would have run the same ones."""
        paths = set(found.copies.unhooked) ^ set(self._expected.copies.unhooked)
        if not paths:
            return None
        return f"only one of the two calls {min(paths)}, whose hooks cannot run on a copy"


def _refuse_shared_memory(run: Rehearsal) -> None:
    """Each tensor is copied by itself, so a write to one does not show in another view of it."""
    if not run.copies.inputs:
        return
    from registry._tools.audit.tensors import overlap, storage_of

    by_storage = defaultdict(list)
    for given in run.copies.inputs.values():
        if storage := storage_of(given.source):
            by_storage[storage].append(given)
    for views in by_storage.values():
        if len(views) == 1:
            continue
        for one in filter(_was_written, views):
            for other in views:
                if other is not one and overlap(one.source, other.source):
                    raise Incomparable(f"it writes to {one.path}, which overlaps {other.path}")


def _input_under(tensor: Any, run: Rehearsal) -> Input | None:
    """The input that a tensor is, or is a view of."""
    from registry._tools.audit.tensors import storage_of

    storage = storage_of(tensor)
    for given in run.copies.inputs.values():
        if storage and storage == storage_of(given.copy):
            return given
    return None


def _was_written(given: Input) -> bool:
    if _is_same_memory(given.copy, given.source):
        return False
    if given.copy.shape != given.source.shape:
        return True
    return bool(distance(given.copy, given.source, Tolerance(0, {})).worst)


def _smallest(gradients: Mapping[str, Any]) -> float:
    """The least of the mean magnitudes of those gradients that are not all zeros."""
    sizes = [float(one.abs().mean()) for one in gradients.values() if one is not None and one.any()]
    return min(sizes, default=0)


def _between_gradients(found: Any, expected: Any, tolerance: Tolerance) -> Distance:
    """No gradient is as good as one of zeros, as for an expert that got no token."""
    if found is None:
        zeros = distance(expected.new_zeros(expected.shape), expected, tolerance)
        return zeros._replace(worst=math.inf, words="is missing") if zeros.worst else zeros
    if expected is None:
        expected = found.new_zeros(found.shape)
    return distance(found, expected, tolerance)


def _is_same_memory(found: Any, expected: Any) -> bool:
    """As for a weight that both runs share with the job, and that neither has written to."""
    from registry._tools.audit.tensors import is_worth_sharing

    if not (is_worth_sharing(found) and is_worth_sharing(expected)):
        return False
    return bool(found.data_ptr() == expected.data_ptr() and found.stride() == expected.stride())


def _is_explained(found: Distance, own: Distance, factors: Distance) -> bool:
    return (
        math.isfinite(own.worst)
        and found.worst <= factors.worst * own.worst
        and found.worst_line <= max(factors.worst_line * own.worst_line, 1)
        and found.mean <= max(factors.mean * own.mean, _ONE_ROUNDING)
    )


def _too_far(distances: Distances) -> list[str]:
    return [f"{path} {one.words}" for path, one in distances.items() if not one.worst <= 1]


def _largest(distances: Distances) -> float | None:
    errors = (one.error for one in distances.values() if math.isfinite(one.error))
    return max(errors, default=None)


def _first(differences: list[str]) -> str:
    return differences[0] if differences else ""


def readable(text: str) -> str:
    """One line, with `self.up.weight` for `self._modules['up']._parameters['weight']`."""
    line = text.partition("\n")[0]
    return re.sub(r"\._(?:modules|parameters|buffers)\['([^']*)'\]", r".\1", line)
