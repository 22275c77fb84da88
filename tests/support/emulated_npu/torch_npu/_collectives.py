"""The `hccl` process group backend, carried by gloo."""

import warnings
from functools import partial

import torch
import torch.distributed as dist
from torch.utils._pytree import tree_leaves

from ._kernels import run_on_host

_C10D = torch.library.Library("c10d", "IMPL")


def _wait(result):
    for leaf in tree_leaves(result):
        if isinstance(leaf, torch.ScriptObject):
            dist.Work.unbox(leaf).wait()


def _collective(op, *args, **kwargs):
    return run_on_host(op, args, kwargs, finish=_wait)


def _own_kernels():
    """The collectives that bypass the fallback, and would hand npu tensors to gloo."""
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    for qualified in torch._C._dispatch_get_all_op_names():
        namespace, _, name = qualified.partition("::")
        if namespace == "c10d" and has_kernel(qualified, "PrivateUse1"):
            yield getattr(torch.ops.c10d, name).default


def install():
    dist.Backend.register_backend("hccl", dist.ProcessGroupGloo, devices=["npu", "cpu"])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for op in _own_kernels():
            _C10D.impl(op, partial(_collective, op), "PrivateUse1", allow_override=True)
