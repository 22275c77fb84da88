"""Device memory: an npu storage is a pointer into a host storage, which it keeps alive."""

from weakref import WeakSet

import torch

CPU_KERNEL = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)

_storages = WeakSet()


def allocated():
    """The bytes behind all live npu tensors. Several storages can point into one host storage."""
    return sum({storage.data_ptr(): storage.nbytes() for storage in _storages}.values())


def _device_storage(host):
    storage = torch._C._construct_storage_from_data_pointer(
        host.data_ptr(), torch.device("npu", 0), host.nbytes()
    )
    storage.host = host  # torch keeps a storage's Python object as long as the storage
    _storages.add(storage)
    return storage


def _view(tensor, storage, layout):
    # The CPU kernel only writes metadata, so it serves a tensor of either device.
    torch.ops.aten.set_.source_Storage_storage_offset.redispatch(
        CPU_KERNEL, tensor, storage, layout.storage_offset(), layout.shape, layout.stride()
    )
    return tensor


def point_at(tensor, host):
    """Give an npu tensor the memory and the layout of a host tensor."""
    return _view(tensor, _device_storage(host.untyped_storage()), host)


def on_device(host):
    """An npu tensor that shares the memory of a host tensor."""
    return point_at(torch._C._acc.create_empty_tensor((0,), host.dtype), host)


def on_host(tensor):
    """A host tensor that shares the memory of an npu tensor. Other tensors pass through."""
    if tensor.device.type != "npu":
        return tensor
    host = torch.empty(0, dtype=tensor.dtype, device="cpu")
    if tensor.numel() == 0:
        return host.new_empty(tensor.shape)
    return _view(host, tensor.untyped_storage().host, tensor)


def _resize(storage, size):
    # FSDP2 shrinks a storage to nothing and grows it back. Keeping the memory serves both.
    if size > storage.nbytes():
        raise NotImplementedError("the emulated NPU cannot grow a storage")
    return storage


def _override(name, for_npu):
    for_others = getattr(torch.UntypedStorage, name)

    def method(storage, *args, **kwargs):
        chosen = for_npu if storage.device.type == "npu" else for_others
        return chosen(storage, *args, **kwargs)

    setattr(torch.UntypedStorage, name, method)


def install():
    """Replace what would call the device's allocator: Python cannot register one."""
    _override("resize_", _resize)
    _override("clone", lambda storage: _device_storage(storage.host.clone()))
    _override("cpu", lambda storage: storage.host.clone())
    torch.Tensor.pin_memory = lambda tensor, device=None: tensor
