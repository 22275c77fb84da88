"""Which calls of a target are compared.

Calls are of one kind if they are likely to take the same way through a kernel: they have the same
flags, dtypes and devices, and the same kind of layer. Of each kind, these are compared:

- the first three calls, and then ever fewer, for as long as the job runs;
- the first call with each new shape, number or text, and the first on each layer, up to a limit.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable
from enum import Enum
from itertools import islice
from types import NoneType
from typing import Any, NamedTuple

from registry._modules import namespace
from registry._tools.audit.isolation import autocast_dtypes, imported, is_a
from registry._tools.audit.objects import Call, is_array, is_its_attributes, is_layer, is_tensor

FIRST_CALLS = 3
MAX_OBJECTS = 256  # for each argument of each kind of call: layers, and other objects
MAX_VALUES = 16  # the same for shapes, numbers and texts
MAX_PASSED_ON = 32  # in a row, before calls of that kind are tried less often
_MAX_ITEMS = 16  # how far to look into containers and layers
_MAX_DEPTH = 3


class _Detail(NamedTuple):
    """Something that differs among the calls of one kind."""

    path: str
    value: Hashable
    limit: int


class _Kind:
    def __init__(self) -> None:
        self.calls = 0
        self.samples = 0
        self.next_due = 1  # the number of the call that is compared even if nothing in it is new
        self.passed_on = 0  # samples in a row that the replacement declined
        self.next_try = 1  # no call before this one is compared
        self.seen: set[_Detail] = set()
        self.seen_at: Counter[str] = Counter()


class Sample:
    """A call that is to be compared."""

    def __init__(self, kind: _Kind, news: list[_Detail]) -> None:
        self._kind = kind
        self._news = news
        self._was_due = kind.next_due
        self._passed_on = kind.passed_on

        kind.samples += 1
        kind.passed_on = 0
        kind.seen.update(news)
        kind.seen_at.update(detail.path for detail in news)
        gap = 1 if kind.samples < FIRST_CALLS else FIRST_CALLS + kind.calls // 4
        kind.next_due = kind.calls + gap

    def give_back(self) -> None:
        """The replacement passed this call on, so the next one like it is compared instead."""
        kind = self._kind
        kind.samples -= 1
        kind.seen.difference_update(self._news)
        kind.seen_at.subtract(detail.path for detail in self._news)
        kind.next_due = self._was_due
        # Each try costs copies, and some wrappers decline every call of a job.
        kind.passed_on = self._passed_on + 1
        if kind.passed_on >= MAX_PASSED_ON:
            kind.next_try = kind.calls + kind.calls // 4


class Sampler:
    def __init__(self) -> None:
        self._kinds: dict[Hashable, _Kind] = defaultdict(_Kind)

    def sample(self, call: Call) -> Sample | None:
        details: list[_Detail] = []
        arguments = [_describe(value, name, 0, details) for name, value in call.by_name().items()]
        kind = self._kinds[tuple(arguments), tuple(call.kwargs), _modes()]
        kind.calls += 1
        if kind.calls < kind.next_try:
            return None
        news = [d for d in details if d not in kind.seen and kind.seen_at[d.path] < d.limit]
        if news or kind.calls >= kind.next_due:
            return Sample(kind, news)
        return None


def _modes() -> Hashable:
    torch = imported("torch")
    return torch and (torch.is_grad_enabled(), tuple(autocast_dtypes().items()))


def _describe(value: Any, path: str, depth: int, details: list[_Detail]) -> Hashable:
    """What a value adds to the kind of a call. The rest of what matters goes to `details`."""
    kind = type(value)
    if kind in (bool, NoneType) or issubclass(kind, Enum) or is_a(value, "torch", "dtype"):
        return value  # type: ignore[no-any-return]
    if kind in (int, float, str):
        details.append(_Detail(path, hash(value), MAX_VALUES))
        return id(kind)
    if is_array(value) and not getattr(value, "is_nested", False):
        details.append(_Detail(path, tuple(value.shape), MAX_VALUES))
        return value.dtype, value.ndim, _layout(value) if is_tensor(value) else None
    if depth == _MAX_DEPTH:
        return id(kind)

    if kind in (tuple, list):
        items = dict(enumerate(value[:_MAX_ITEMS]))
    elif kind is dict:
        items = dict(enumerate(islice(value.values(), _MAX_ITEMS)))
    elif is_its_attributes(value):
        if depth == 0:
            details.append(_Detail(path, id(value), MAX_OBJECTS if is_layer(value) else MAX_VALUES))
        items = _settings(value)
    else:
        return id(kind)
    inside = (_describe(item, f"{path}.{key}", depth + 1, details) for key, item in items.items())
    return id(kind), *inside


def _layout(tensor: Any) -> Hashable:
    is_contiguous = tensor.layout == imported("torch").strided and tensor.is_contiguous()
    return id(type(tensor)), tensor.device, tensor.requires_grad, is_contiguous


def _settings(value: Any) -> dict[Any, Any]:
    """An object's flags and texts, and a layer's weights and sublayers, such as its activation."""
    state = namespace(value)
    found = {name: item for name, item in state.items() if type(item) in (bool, NoneType, str)}
    if is_layer(value):
        for table in (state.get("_parameters", {}), state.get("_modules", {})):
            found.update(islice(table.items(), _MAX_ITEMS))
    return found
