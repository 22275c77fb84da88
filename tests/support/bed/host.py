"""A card's tensors as the CPU sees them, and kernels written in Python that compute on those."""

import warnings
from contextlib import contextmanager

import torch

CPU = torch.device("cpu")

_libraries = {}  # a registration lasts as long as its Library


def register(name, kernel, key="PrivateUse1"):
    """Make `kernel` the NPU's for an operator such as `aten::add.Tensor`.

    Its first argument is the dispatch keys, with which it can call the kernel that it replaces.
    """
    namespace, _, operator = name.partition("::")
    if namespace not in _libraries:
        _libraries[namespace] = torch.library.Library(namespace, "IMPL")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        _libraries[namespace].impl(
            operator, _as_native(kernel), key, with_keyset=True, allow_override=True
        )


def _as_native(kernel):
    """Hide a kernel from what never sees inside one in C++: torch.compile, autocast and modes."""
    frames = torch._C._dynamo.eval_frame

    def native(*args, **kwargs):
        compiler = frames.set_eval_frame(None)
        try:
            with torch._C.DisableTorchFunction(), torch._C._DisableAutocast():
                return kernel(*args, **kwargs)
        finally:
            frames.set_eval_frame(compiler)

    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(native.__code__, frames._FrameExecStrategy(skip, skip))
    return native


def operators_with_kernels(namespace):
    """Each operator that torch_npu has a kernel for, by its full name."""
    found = {}
    for name in torch._C._dispatch_get_all_op_names():
        if name.startswith(f"{namespace}::") and (operator := find_operator(name)):
            found[name] = operator
    return found


def find_operator(name):
    """The operator with this full name. None if this release of torch_npu has no kernel for it."""
    namespace, _, rest = name.partition("::")
    base, _, overload = rest.partition(".")
    try:
        operator = getattr(getattr(getattr(torch.ops, namespace), base), overload or "default")
    except AttributeError:
        return None
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key(name, "PrivateUse1")
    return operator if has_kernel else None


def is_on_card(value):
    return isinstance(value, torch.Tensor) and value.device.type == "npu"


def view(tensor):
    """A CPU tensor over the memory of a card's tensor. Any other value is returned as it is."""
    if not is_on_card(tensor):
        return tensor
    if tensor.numel() == 0:
        return torch.empty(tensor.shape, dtype=tensor.dtype, device=CPU)
    storage = tensor.untyped_storage()
    memory = torch._C._construct_storage_from_data_pointer(
        storage.data_ptr(), CPU, storage.nbytes()
    )
    on_host = torch.empty(0, dtype=tensor.dtype, device=CPU)
    on_host.set_(memory, tensor.storage_offset(), tensor.shape, tensor.stride())
    # Conjugation and negation are flags of a tensor, which its memory does not show.
    torch._C._set_conj(on_host, tensor.is_conj())
    torch._C._set_neg(on_host, tensor.is_neg())
    return on_host


def copy_to_card(tensor, device):
    """A new tensor from torch_npu's allocator, with the values and the layout of a CPU tensor."""
    strides = tensor.stride()
    if not tensor.is_contiguous():
        strides = torch.empty_like(tensor).stride()  # the same order, without gaps
    on_card = torch.empty_strided(tensor.shape, strides, dtype=tensor.dtype, device=device)
    view(on_card).copy_(tensor)
    return on_card


def map_values(function, value):
    """Apply a function to each value in nested tuples, lists and dicts."""
    if isinstance(value, dict):
        return {key: map_values(function, item) for key, item in value.items()}
    if isinstance(value, list):
        return [map_values(function, item) for item in value]
    if isinstance(value, tuple):
        return tuple(map_values(function, item) for item in value)
    return function(value)


@contextmanager
def random_numbers_of(generator):
    """Let the CPU draw numbers that depend on a card's generator alone, and advance that."""
    offset = generator.get_offset()
    generator.set_offset(offset + 4)  # the smallest step that it takes
    with torch.random.fork_rng(devices=[], device_type="cpu"):
        torch.default_generator.manual_seed(hash((generator.initial_seed(), offset)))
        yield


class Call:
    """One call of an operator on the CPU: its arguments go down, and its results come back up."""

    def __init__(self, args, kwargs):
        self.device = None
        self.generator = None
        self.host_tensors = []  # those that the caller passed from the CPU
        self._views = {}  # by id of a view: the view, and the caller's tensor
        self.args = map_values(self._lower, args)
        self.kwargs = map_values(self._lower, kwargs)

    def _lower(self, value):
        if is_on_card(value):
            self.device = self.device or value.device
            on_host = view(value)
            self._views[id(on_host)] = on_host, value
            return on_host
        if isinstance(value, torch.Tensor):
            self.host_tensors.append(value)
            self._views[id(value)] = value, value
        elif isinstance(value, torch.device) and value.type == "npu":
            self.device = value
            return CPU
        elif isinstance(value, torch.Generator) and value.device.type == "npu":
            self.generator = value
            return None
        return value

    def finish(self, result):
        for on_host, given in self._views.values():
            if on_host.shape != given.shape:  # the CPU's kernel resized an `out=` argument
                view(given.resize_(on_host.shape)).copy_(on_host)
        return map_values(self._lift, result)

    def _lift(self, value):
        if not isinstance(value, torch.Tensor):
            return value
        if id(value) in self._views:
            return self._views[id(value)][1]
        return copy_to_card(value, self.device)
