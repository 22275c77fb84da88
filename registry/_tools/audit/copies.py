"""Copies of a call's arguments, through which a function cannot reach the job's own objects.

`copy.deepcopy` will not do. It shares closures, fails on a tensor that is part of a graph, and
fails on an open file that the function may never touch. Here, what cannot be copied is replaced
by a `Tripwire`, so that only a call which uses it goes uncompared.
"""

import copy
import sys
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from functools import partial
from types import (
    BuiltinMethodType,
    CellType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    SimpleNamespace,
)
from typing import Any, NamedTuple

from registry._modules import found_under, is_module, namespace
from registry._tools.audit.isolation import is_a
from registry._tools.audit.objects import (
    COMPILED_CALL,
    SCALARS,
    Call,
    attributes,
    is_its_attributes,
    is_layer,
    is_tensor,
    label,
)
from registry._tools.audit.tripwires import Alarm, Needs, Tripwire

# Classes by name, as their libraries may not be imported. A call does not change one of these.
_SHARED = {
    *("builtins.type", "builtins.module", "builtins.range", "builtins.slice", "builtins.ellipsis"),
    *("builtins.frozenset", "builtins.property", "builtins.method_descriptor"),
    *("datetime.date", "datetime.time", "datetime.timedelta", "datetime.tzinfo"),
    *("decimal.Decimal", "re.Pattern", "functools._lru_cache_wrapper", "logging.Logger"),
    *("_thread.lock", "_thread.RLock", "numpy.generic", "numpy.dtype", "numpy.ufunc"),
    *("torch.dtype", "torch.device", "torch.layout", "torch.memory_format", "torch.Stream"),
    *("torch.finfo", "torch.iinfo", "torch._ops.OperatorBase", "torch._ops.OpOverloadPacket"),
    # A function may ask a group for its size. `tensors.Guard` stops it from sending anything.
    "torch.distributed.distributed_c10d.ProcessGroup",
    "torch.distributed.distributed_c10d.ReduceOp",
    "torch.distributed.device_mesh.DeviceMesh",
    "torch.distributed.tensor.placement_types.Placement",
}
_DEEP_COPIED = {
    *("builtins.bytearray", "array.array", "_io.BytesIO", "_io.StringIO", "random.Random"),
    *("numpy.ndarray", "numpy.random._generator.Generator", "numpy.random.mtrand.RandomState"),
}
# An object of these packages is one end of something: a copy would wait for ever, or talk twice.
_CONNECTED = ("threading.", "queue.", "multiprocessing.", "concurrent.", "asyncio.")
_SHARDING = "torch.distributed."  # FSDP's state, which each layer holds, leads to all the others
_CONTAINERS = (OrderedDict, defaultdict, dict, list, set, deque)
_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")


class Input(NamedTuple):
    """A tensor among the arguments."""

    path: str
    source: Any  # the job's
    copy: Any
    leaf: Any  # where the copy's gradient arrives, or None if it takes none
    grad_fn: Any  # the copy's before the call: another one shows that the call wrote to it


class Copies:
    """`call` is the copy. With `nudge`, each float that is no weight is off by up to that share,
    but for the tensors whose ids are in `exact`.

    Two things are copied only once `needs` has them, as they can take all the memory there is:

    - The large weights of layers. Their copies keep the job's memory.
    - Remote objects, to which only a callback or a tensor's attribute leads. Megatron's config has
      callbacks into the whole model, and under ZeRO each weight points at the optimizer.
    """

    def __init__(
        self, call: Call, needs: Needs, nudge: float = 0, exact: Container[int] = ()
    ) -> None:
        self.inputs: dict[int, Input] = {}  # by the id of the copy
        self.shared: list[Any] = []  # the tensors whose memory is the job's
        self.has_layers = False
        self.unhooked: list[str] = []  # the layers that have been called without their hooks
        self.alarm = Alarm(needs)
        self._needs = needs
        self._nudge = nudge
        self._exact = exact
        self._made: dict[int, tuple[Any, Any]] = {}  # by id; each keeps its source alive
        self._is_remote = False

        named = call.by_name()
        # A call that is given no tensor may initialise or offload a layer, past any guard.
        self._shares_weights = not needs.weights and any(map(is_tensor, named.values()))
        values = [self._copy(value, name) for name, value in named.items()]
        count = len(call.args)
        kwargs = dict(zip(call.kwargs, values[count:], strict=True))
        self.call = call._replace(args=tuple(values[:count]), kwargs=kwargs)

    def of_function(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """A callable object, or a method of one, has a state of its own, such as a running mean.

        That state is no input: the other function has none to hold it against.
        """
        if type(function) is FunctionType:
            return function
        inputs = dict(self.inputs)
        new = self._copy(function, "the callable")
        self.inputs = inputs
        return function if type(new) is Tripwire else new  # such as a function written in C

    def _copy(self, value: Any, path: str) -> Any:
        if id(value) in self._made:
            return self._made[id(value)][1]
        kind = type(value)
        if issubclass(kind, SCALARS) or kind is object or hasattr(kind, "__members__"):
            return value  # `__members__` marks an enum, also one of pybind11
        classes = {f"{cls.__module__}.{cls.__name__}" for cls in kind.__mro__}
        if classes & _SHARED:
            return value
        if classes & _DEEP_COPIED:
            return self._note(value, copy.deepcopy(value))
        if is_tensor(value):
            return self._tensor(value, path)
        if is_a(value, "torch", "Generator"):
            return self._note(value, kind(value.device).set_state(value.get_state()))
        if issubclass(kind, tuple):
            return self._tuple(value, path)
        if issubclass(kind, _CONTAINERS):
            return self._container(value, path)
        if kind in (FunctionType, MethodType, BuiltinMethodType, partial):
            return self._callback(value, path)
        return self._object(value, path)

    def _note(self, value: Any, new: Any) -> Any:
        self._made[id(value)] = value, new
        return new

    def _refuse(self, value: Any, path: str, why: str = "") -> Tripwire:
        why = why or f"a {type(value).__name__}, which cannot be copied"
        return Tripwire(value, partial(self.alarm.refuse, f"it uses {path}, {why}"))

    def _tuple(self, value: Any, path: str) -> Any:
        items = [self._copy(item, f"{path}[{index}]") for index, item in enumerate(value)]
        if all(new is old for new, old in zip(items, value, strict=True)):
            return value
        make = getattr(type(value), "_make", type(value))
        return self._note(value, make(items))

    def _container(self, value: Any, path: str) -> Any:
        """Filled by the built-in class's methods, as a subclass's may do anything."""
        base: Any = next(base for base in _CONTAINERS if issubclass(type(value), base))
        new = self._note(value, base.__new__(type(value)))
        if base is defaultdict:
            new.default_factory = self._copy(value.default_factory, f"{path}.default_factory")
        if base is deque:
            deque.__init__(new, maxlen=value.maxlen)
        if issubclass(base, dict):
            for position, (key, item) in enumerate(list(base.items(value))):
                place = path + label(key, position)
                base.__setitem__(new, self._copy(key, place), self._copy(item, place))
        else:
            add = base.add if base is set else base.append
            for position, item in enumerate(list(base.__iter__(value))):
                add(new, self._copy(item, f"{path}[{position}]"))
        self._fill(new, attributes(value), path)
        return new

    def _callback(self, value: Any, path: str) -> Any:
        """A function that leads to the copies, where the job's leads to the job's objects."""
        kind = type(value)
        if kind is FunctionType and _is_global(value):
            return value
        if kind is BuiltinMethodType and not _is_bound(value):
            return value
        with self._remote():
            if kind is FunctionType:
                return self._function(value, path)
            if kind is partial:
                function, args, keywords = self._copy(
                    (value.func, value.args, value.keywords), path
                )
                new = partial(function, *args, **keywords)
                vars(new).update(vars(value))  # its name and the like
                return self._note(value, new)
            owner = self._copy(value.__self__, f"{path}.__self__")
        if kind is MethodType:
            return MethodType(value.__func__, owner)
        if type(owner) is Tripwire:
            return self._refuse(value, path, f"a method of a {type(value.__self__).__name__}")
        return getattr(owner, value.__name__)

    @contextmanager
    def _remote(self) -> Iterator[None]:
        before = self._is_remote
        self._is_remote = True
        try:
            yield
        finally:
            self._is_remote = before

    def _function(self, value: FunctionType, path: str) -> FunctionType:
        old_cells = value.__closure__ or ()
        cells = tuple(CellType() for _ in old_cells)
        new = FunctionType(value.__code__, value.__globals__, value.__name__, closure=cells)
        vars(new).update(vars(value))
        self._note(value, new)
        new.__defaults__ = self._copy(value.__defaults__, f"{path}.__defaults__")
        new.__kwdefaults__ = self._copy(value.__kwdefaults__, f"{path}.__kwdefaults__")
        for name, cell, old in zip(value.__code__.co_freevars, cells, old_cells, strict=True):
            cell.cell_contents = self._copy(old.cell_contents, f"{path}.<{name}>")
        return new

    def _object(self, value: Any, path: str) -> Any:
        kind = type(value)
        if (
            not is_its_attributes(value)
            or issubclass(kind, Iterator)
            or hasattr(kind, "__del__")  # the copy's would close what the job still uses
            or f"{kind.__module__}.".startswith(_CONNECTED)
            or (kind.__module__.startswith(_SHARDING) and not is_layer(value))
        ):
            return self._refuse(value, path)
        if self._is_remote and kind not in self._needs.classes:
            return Tripwire(value, partial(self.alarm.need_class, kind))
        try:
            new = SimpleNamespace() if kind is SimpleNamespace else object.__new__(kind)
        except TypeError:  # a class of pybind11
            return self._refuse(value, path)
        self._note(value, new)
        if is_layer(value):
            self._fill_layer(new, value, path)
        else:
            self._fill(new, attributes(value), path)
        return new

    def _fill(self, new: Any, state: dict[str, Any], path: str) -> None:
        # Callbacks go last, so that they find the objects beside them copied.
        callbacks = (FunctionType, MethodType, partial)
        for name in sorted(state, key=lambda name: type(state[name]) in callbacks):
            item = self._copy(state[name], f"{path}.{name}")
            if isinstance(getattr(type(new), name, None), MemberDescriptorType):
                object.__setattr__(new, name, item)
            else:
                namespace(new)[name] = item

    def _fill_layer(self, new: Any, layer: Any, path: str) -> None:
        """A layer's hooks may count, log or gather shards from other ranks, so none of them runs.

        The copy still shows that it has them, as a replacement may choose its way by that.
        """
        self.has_layers = True
        state = attributes(layer)
        if self._shares_weights:
            for name, weight in state["_parameters"].items():
                if is_tensor(weight) and id(weight) not in self._made:
                    self._tensor(weight, f"{path}.{name}", may_share=True)
        for name in _HOOKS:
            hooks = state.pop(name)
            vars(new)[name] = {key: self._refuse(hook, "a hook") for key, hook in hooks.items()}
        self._fill(new, state, path)

        for_all_layers = vars(sys.modules["torch.nn.modules.module"])
        if any(vars(new)[name] or for_all_layers[f"_global{name}"] for name in _HOOKS):
            vars(new)[COMPILED_CALL] = partial(
                _call_unhooked, weakref.ref(new), path, self.unhooked
            )

    def _tensor(self, tensor: Any, path: str, *, may_share: bool = False) -> Any:
        from registry._tools.audit import tensors

        if tensors.is_elsewhere(tensor):
            return self._note(tensor, self._refuse(tensor, path, tensors.ELSEWHERE))
        shares = may_share and tensors.is_worth_sharing(tensor)
        nudge = 0 if id(tensor) in self._exact else self._nudge
        new, leaf = tensors.copy(tensor, shares=shares, nudge=nudge)
        self._note(tensor, new)
        self.inputs[id(new)] = Input(path, tensor, new, leaf, new.grad_fn)
        if shares:
            self.shared.append(new)
        if tensor.is_leaf and tensor.grad is not None:
            if shares:
                self._tensor(tensor.grad, f"{path}.grad", may_share=True)
            new.grad = self._copy(tensor.grad, f"{path}.grad")
        added = {name: item for name, item in vars(tensor).items() if name not in vars(new)}
        with self._remote():
            self._fill(new, added, path)
        return new


def _call_unhooked(layer: Any, path: str, called: list[str], /, *args: Any, **kwargs: Any) -> Any:
    """`layer` is a weak reference: in a cycle, its tensors would stay on the card for a while."""
    called.append(path)
    return layer().forward(*args, **kwargs)


def _is_global(function: FunctionType) -> bool:
    """Whether its module has it under its name, so that it is part of the program."""
    return found_under(function.__module__, function.__qualname__) is function


def _is_bound(builtin: Any) -> bool:
    """Whether it is a method such as `items.append`, and no function such as `len`."""
    owner = builtin.__self__
    if is_module(owner) or isinstance(owner, type):
        return False
    return hasattr(type(owner), builtin.__name__)
