"""Running a function a second time, so that the job does not notice.

torch and NumPy are used only if the job has imported them.
"""

import copy
import io
import sys
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from enum import Enum
from types import MemberDescriptorType, MethodType, SimpleNamespace
from typing import Any

from registry._modules import is_loading, is_module, namespace

# Objects of these packages stand for something outside the arguments, which a copy cannot replace.
_SHARED = ("logging.", "threading.", "multiprocessing.", "torch.distributed.")
IMMUTABLE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE, of a class written in C
_MODULE_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")


class Incomparable(Exception):
    """Why a call cannot be compared."""


def imported(name: str) -> Any:
    return None if is_loading(name) else sys.modules.get(name)


def is_a(value: object, module: str, name: str) -> bool:
    return issubclass(type(value), getattr(imported(module), name, ()))


def attributes(value: object) -> dict[str, Any]:
    """What an object keeps in its `__dict__` and its slots."""
    classes = (cls for cls in type(value).__mro__ if "__slots__" in vars(cls))
    members = (item for cls in classes for item in vars(cls).items())
    slots = (name for name, member in members if isinstance(member, MemberDescriptorType))
    return {**namespace(value), **{n: getattr(value, n) for n in slots if hasattr(value, n)}}


def is_its_attributes(value: object) -> bool:
    """Whether an object has no state but its attributes, as one of a class written in Python."""
    classes = type(value).__mro__[:-1]
    in_python = classes and not any(cls.__flags__ & IMMUTABLE for cls in classes)
    return bool(in_python) or type(value) is SimpleNamespace


class Copier:
    """Copies arguments. Unlike `copy.deepcopy`, it shares what cannot or must not be copied."""

    def __init__(self) -> None:
        self.skipped_hooks = False  # whether a copy has been called where its layer has hooks
        self._copies: dict[int, tuple[Any, Any]] = {}  # each keeps its source alive

    def copy(self, value: Any) -> Any:
        if id(value) in self._copies:
            return self._copies[id(value)][1]
        return self._note(value, self._make(value))

    def _note(self, value: Any, new: Any) -> Any:
        self._copies[id(value)] = value, new
        return new

    def _make(self, value: Any) -> Any:
        kind = type(value)
        if is_a(value, "torch", "Tensor"):
            return self._tensor(value)
        if is_a(value, "torch", "Generator"):
            return kind(value.device).set_state(value.get_state())
        if (
            is_a(value, "numpy", "ndarray")
            or is_a(value, "array", "array")
            or is_a(value, "random", "Random")
            or kind.__module__.startswith("numpy.random.")
            or kind in (bytearray, io.BytesIO, io.StringIO)
        ):
            return copy.deepcopy(value)
        if issubclass(kind, tuple):
            items = [self.copy(item) for item in value]
            if all(new is old for new, old in zip(items, value, strict=True)):
                return value
            return getattr(kind, "_make", kind)(items)
        if issubclass(kind, dict | list | set | deque):
            return self._container(value)
        if kind is MethodType:
            return MethodType(value.__func__, self.copy(value.__self__))
        if issubclass(kind, Iterator) and not issubclass(kind, io.IOBase):
            raise Incomparable(f"an argument holds a {kind.__name__}, which can be read only once")
        return self._object(value)

    def _container(self, value: Any) -> Any:
        new = self._note(value, copy.copy(value))
        new.clear()
        if isinstance(value, dict):
            for key, item in list(value.items()):
                new[self.copy(key)] = self.copy(item)
        else:
            add = new.add if isinstance(value, set) else new.append
            for item in list(value):
                add(self.copy(item))
        return self._fill(new, attributes(value))

    def _object(self, value: Any) -> Any:
        kind, is_layer = type(value), is_a(value, "torch.nn", "Module")
        if (
            issubclass(kind, type | Enum)
            or is_module(value)
            or hasattr(kind, "__del__")  # the copy's would close what the job still uses
            or (f"{kind.__module__}.".startswith(_SHARED) and not is_layer)
            or not is_its_attributes(value)
        ):
            return value
        try:
            new = SimpleNamespace() if kind is SimpleNamespace else object.__new__(kind)
        except TypeError:  # written in C
            return value
        self._note(value, new)
        state = attributes(value)
        if not is_layer:
            return self._fill(new, state)
        # A layer's hooks may count, log or gather shards from other ranks.
        hooks = {name: state.pop(name) for name in _MODULE_HOOKS}
        state.pop("_compiled_call_impl", None)  # it would call the job's layer
        self._fill(new, state | {name: OrderedDict() for name in hooks})
        if hooks["_forward_pre_hooks"] or hooks["_forward_hooks"]:
            new.register_forward_pre_hook(lambda *_: setattr(self, "skipped_hooks", True))
        return new

    def _fill(self, new: Any, state: dict[str, Any]) -> Any:
        for name, item in state.items():
            if isinstance(getattr(type(new), name, None), MemberDescriptorType):
                object.__setattr__(new, name, self.copy(item))
            else:
                vars(new)[name] = self.copy(item)
        return new

    def _tensor(self, tensor: Any) -> Any:
        """Outside the job's graph, and as much a leaf as the job's, for in-place operations."""
        torch = imported("torch")
        is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter)
        is_dense = is_plain and tensor.layout == torch.strided
        if is_dense and tensor.numel() and not tensor.untyped_storage().nbytes():
            raise Incomparable("an argument holds a tensor whose memory was freed, as FSDP does")
        new = tensor.detach().clone()
        if issubclass(type(tensor), torch.nn.Parameter):
            new = new.as_subclass(type(tensor))
        if tensor.requires_grad:
            new = new.requires_grad_() if tensor.is_leaf else new.requires_grad_().clone()
        self._note(tensor, new)
        if tensor.is_leaf and tensor.grad is not None:
            new.grad = self.copy(tensor.grad)
        return self._fill(new, {n: item for n, item in vars(tensor).items() if n not in vars(new)})


def is_being_traced() -> bool:
    """Whether torch is making a graph of the job, into which a second call would go too."""
    torch = imported("torch")
    return bool(torch and (torch.compiler.is_compiling() or torch.jit.is_tracing()))


def is_being_captured() -> bool:
    """Whether a card is recording a graph, during which nothing may wait for it."""
    tests = (getattr(card, "is_current_stream_capturing", None) for card in _cards())
    return any(test() for test in tests if test)


@contextmanager
def unnoticed() -> Iterator[None]:
    """What runs in here leaves the random state alone, and torch's bookkeeping."""
    with ExitStack() as stack:
        if random := imported("random"):
            stack.callback(random.setstate, random.getstate())
        if random := imported("numpy.random"):
            stack.callback(random.set_state, random.get_state())
        if torch := imported("torch"):
            from torch.utils._python_dispatch import _disable_current_modes

            # Selective checkpointing numbers the operations that it sees, and any checkpointing
            # the tensors that are saved. Both must find the same ones when they recompute.
            stack.enter_context(_disable_current_modes())
            if _may_have_saving_hooks(torch):  # ours cost time, which would count against the call
                hooks = torch.autograd.graph.saved_tensors_hooks(torch.detach, lambda saved: saved)
                stack.enter_context(hooks)
            stack.callback(torch.set_autocast_cache_enabled, torch.is_autocast_cache_enabled())
            torch.set_autocast_cache_enabled(False)
            for device in (torch, *_cards()):
                stack.callback(device.set_rng_state, device.get_rng_state())
        yield


def _may_have_saving_hooks(torch: Any) -> bool:
    """Older releases of torch cannot be asked."""
    innermost = getattr(torch._C._autograd, "_top_saved_tensors_default_hooks", None)  # noqa: SLF001
    return innermost is None or innermost(True) is not None


def clock() -> float:
    """The time, once the cards have done what they were given."""
    for card in _cards():
        card.synchronize()
    return time.perf_counter()


def card_types() -> tuple[str, ...]:
    """The types of device that the job has begun to use, other than the CPU."""
    torch = imported("torch")
    names = ("cuda", "xpu", "npu", "mlu", "musa") if torch else ()
    tests: dict[str, Callable[[], bool]] = {
        name: getattr(vars(torch).get(name), "is_initialized", bool) for name in names
    }
    return tuple(name for name, test in tests.items() if test())


def _cards() -> list[Any]:
    return [getattr(imported("torch"), name) for name in card_types()]
