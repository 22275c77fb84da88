"""One run of a function on copies of its arguments: forward, and then backward if wanted."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from registry._errors import describe
from registry._tools.audit.copies import Copies
from registry._tools.audit.isolation import Incomparable, imported, job_clock, thread, unnoticed
from registry._tools.audit.matching import RESULT, Outcome

Function = Callable[..., Any]


class Rehearsal:
    """`name` is how a report calls the function. Any failure is raised as `Incomparable`.

    The guard slows each operator down. A run to be timed goes without it, and so must repeat a
    run that the guard has let through. With `strided`, the upstream gradients are not contiguous.
    """

    def __init__(
        self,
        function: Function,
        name: str,
        copies: Copies,
        *,
        guarded: bool = True,
        strided: bool = False,
    ) -> None:
        self.copies = copies
        self.seconds = 0.0
        self._name = name
        self._guarded = guarded
        self._strided = strided
        self._leaves = {
            one.path: one.leaf for one in copies.inputs.values() if one.leaf is not None
        }

        function = copies.of_function(function)
        passed_on = thread.passed_on
        with self._running(name):
            result = function(*copies.call.args, **copies.call.kwargs)
        self.outcome = Outcome(result, copies.call)
        self.passed_on = thread.passed_on != passed_on

    def is_output(self, path: str, tensor: Any) -> bool:
        """Whether gradients flow back from it: it is returned, or stored, as keys in a cache."""
        if not (self._leaves and tensor.requires_grad):
            return False
        if path.startswith(RESULT):
            return True
        given = self.copies.inputs.get(id(tensor))
        return given is None or tensor.grad_fn is not given.grad_fn

    def backward(self, left: Mapping[str, Any]) -> None:
        """Send a random gradient back through the outputs among the tensors that the call left."""
        from registry._tools.audit import tensors

        outputs = {path: tensor for path, tensor in left.items() if self.is_output(path, tensor)}
        upstream = []
        for path, tensor in outputs.items():
            upstream.append(tensors.upstream_gradient(tensor, path, strided=self._strided))
        for leaf in self._leaves.values():
            tensors.forget_gradient(leaf)
        if outputs:
            with self._running(f"the backward pass of {self._name}"):
                tensors.backward(list(outputs.values()), upstream, list(self._leaves.values()))

    def take_gradients(self) -> dict[str, Any]:
        """Each input's gradient on the host, by its path. None for one that got none."""
        from registry._tools.audit import tensors

        return {path: tensors.take_gradient(leaf) for path, leaf in self._leaves.items()}

    @contextmanager
    def _running(self, what: str) -> Iterator[None]:
        alarm = self.copies.alarm
        with ExitStack() as stack:
            stack.enter_context(unnoticed())
            if self._guarded and imported("torch"):
                from registry._tools.audit import tensors

                stack.enter_context(tensors.guarded(self.copies.shared, alarm))
            start = job_clock()
            try:
                yield
            except (Exception, SystemExit) as error:
                if not alarm.cause:
                    how = ", without its layers' hooks," if self.copies.unhooked else ""
                    raise Incomparable(f"{what}{how} raised {describe(error)}") from None
            self.seconds += job_clock() - start
        if alarm.cause:
            kind, reason = alarm.cause
            raise kind(reason)
