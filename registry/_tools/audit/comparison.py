"""`run --compare` in one process: what stands in for a replacement that is to be compared.

For a call that `sampling` picks, the original is rehearsed on `copies` of the arguments. So is the
replacement, if they hold tensors: its backward pass must not run in the job's graph. `judgement`
holds the two against each other. The job's own call comes last, so that where both functions write
to something that no argument leads to, the replacement has the last word.
"""

import inspect
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

from registry._errors import describe
from registry._tools.audit import isolation
from registry._tools.audit.copies import Copies
from registry._tools.audit.isolation import Incomparable, job_clock, thread, unnoticed
from registry._tools.audit.judgement import Judge, Verdict, readable
from registry._tools.audit.matching import Outcome
from registry._tools.audit.objects import Call
from registry._tools.audit.rehearsal import Function, Rehearsal
from registry._tools.audit.sampling import Sample, Sampler
from registry._tools.audit.tripwires import Needs, TooFewCopiesError

_ORIGINAL, _REPLACEMENT = "the original", "the replacement"


class Trial(NamedTuple):
    """One call that was to be compared."""

    agrees: bool | None  # None if it could not be compared
    detail: str
    forward_error: float | None = None
    backward_error: float | None = None
    speedup: float | None = None


class Comparison:
    """Returns and raises what the replacement does. `record` gets a `Trial` for some calls."""

    def __init__(
        self,
        replacement: Function,
        original: Function,
        tolerances: Mapping[str, float],
        record: Callable[[Trial], None],
    ) -> None:
        self.replacement = replacement
        self.original = original
        self.tolerances = tolerances
        self.private: set[str] = set()  # see `Matching`
        self.needs = Needs()
        self._record = record
        self._sampler = Sampler()
        self._names = _positional_names(original)
        self._cannot_sample = False

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        call = Call(args, kwargs, self._names)
        sample = self._sample(call)
        if sample is None:
            return self.replacement(*args, **kwargs)

        experiment = _Experiment(self, call)
        experiment.before_the_call()
        passed_on = thread.passed_on
        try:
            start = job_clock()
            result = self.replacement(*args, **kwargs)
            experiment.after_the_call(result, job_clock() - start)
            return result
        finally:  # checkpointing ends a recomputation with an exception
            if experiment.passed_on or thread.passed_on != passed_on:
                sample.give_back()
            elif experiment.trial:
                self._record(experiment.trial._replace(detail=readable(experiment.trial.detail)))

    def _sample(self, call: Call) -> Sample | None:
        try:
            if isolation.is_being_traced():
                return None
            thread.is_aside = True  # a function that is used here may be a target too
            try:
                return None if isolation.is_being_captured() else self._sampler.sample(call)
            finally:
                thread.is_aside = False
        except Exception as error:  # such as from a `torch` that is another library's adapter
            if not self._cannot_sample:
                self._record(Trial(None, describe(error)))
            self._cannot_sample = True
            return None


class _Experiment:
    """The comparison of one call. It never raises: a failure is a `trial` that did not compare."""

    def __init__(self, target: Comparison, call: Call) -> None:
        self.trial: Trial | None = None
        self.passed_on = False  # whether the replacement declined the call in its rehearsal
        self._target = target
        self._call = call
        self._waiting: tuple[Judge, float] | None = None  # with the original's seconds

    def before_the_call(self) -> None:
        with self._aside():
            while True:  # each further round has copies of something that the last one lacked
                with suppress(TooFewCopiesError):
                    return self._rehearse()

    def after_the_call(self, result: Any, seconds: float) -> None:
        if self._waiting is None:
            return
        judge, original_seconds = self._waiting
        with self._aside():
            self._conclude(judge.judge_call(Outcome(result, self._call)), original_seconds, seconds)

    @contextmanager
    def _aside(self) -> Iterator[None]:
        try:
            with isolation.aside(), unnoticed():
                yield
        except Exception as error:
            why = str(error) if isinstance(error, Incomparable) else describe(error)
            self.trial = self.trial or Trial(None, why)  # a verdict stands if only timing failed

    def _rehearse(self) -> None:
        target = self._target
        copies = self._copies()
        found = None
        if copies.inputs or copies.has_layers:
            found = Rehearsal(target.replacement, _REPLACEMENT, self._copies())
            self.passed_on = found.passed_on
            if found.passed_on:
                return
        expected = Rehearsal(target.original, _ORIGINAL, copies)
        judge = Judge(self._call, expected, target.tolerances, target.private)
        if found is None:  # the job's own call serves, so the replacement runs only once
            self._waiting = judge, self._time(target.original, _ORIGINAL, judge)
            return

        verdict = judge.judge_rehearsal(found, self._nudged)
        self.trial = Trial(not verdict.difference, *verdict)
        del found  # its memory is free for the further runs
        backward = verdict.backward_error is not None
        if backward and not verdict.difference:
            verdict = self._with_strided_gradient(judge, verdict)
            self.trial = Trial(not verdict.difference, *verdict)
        time_original = partial(self._time, target.original, _ORIGINAL, judge, backward)
        time_replacement = partial(self._time, target.replacement, _REPLACEMENT, judge, backward)
        # Whichever goes first finds the processor's caches cold, so each is also timed second.
        original_seconds = time_original()
        seconds = min(time_replacement(), time_replacement())
        self._conclude(verdict, min(original_seconds, time_original()), seconds)

    def _with_strided_gradient(self, judge: Judge, verdict: Verdict) -> Verdict:
        """Later layers choose the gradient's layout, so a backward pass must be right for any."""
        try:
            found = Rehearsal(self._target.replacement, _REPLACEMENT, self._copies(), strided=True)
            strided = judge.judge_gradients(found, self._nudged)
        except Incomparable:
            return verdict  # a kernel that refuses the layout stops a job, and does not mislead it
        if not strided.difference:
            return verdict
        difference = f"if the upstream gradient is not contiguous, {strided.difference}"
        return Verdict(difference, verdict.forward_error, strided.backward_error)

    def _copies(self) -> Copies:
        return Copies(self._call, self._target.needs)

    def _nudged(self, share: float, exact: Container[int]) -> Rehearsal:
        copies = Copies(self._call, self._target.needs, share, exact)
        return Rehearsal(self._target.original, _ORIGINAL, copies)

    def _time(self, function: Function, name: str, judge: Judge, backward: bool = False) -> float:
        """The seconds of a further run. The judged one has warmed the function up."""
        run = Rehearsal(function, name, self._copies(), guarded=False)
        if backward:
            run.backward({pair.path: pair.found for pair in judge.match(run.outcome).tensors()})
        return run.seconds

    def _conclude(self, verdict: Verdict, original_seconds: float, seconds: float) -> None:
        speedup = original_seconds / seconds if seconds > 0 else None
        self.trial = Trial(not verdict.difference, *verdict, speedup)


def _positional_names(function: Function) -> tuple[str, ...]:
    with suppress(TypeError, ValueError):  # some functions that are written in C have no signature
        parameters = inspect.signature(function).parameters.values()
        return tuple(one.name for one in parameters if one.kind < one.VAR_POSITIONAL)
    return ()
