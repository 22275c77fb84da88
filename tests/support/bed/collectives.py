"""The `hccl` backend, carried by gloo."""

from functools import partial

import torch
import torch.distributed as dist

from tests.support.bed import host


def install():
    dist.Backend._plugins["HCCL"] = dist.Backend._BackendPlugin(dist.ProcessGroupGloo, False)
    for name, operator in host.operators_with_kernels("c10d").items():
        host.register(name, partial(_run_collective, operator))


def _run_collective(operator, keys, *args, **kwargs):
    call = host.Call(args, kwargs)
    result = operator(*map(_for_the_host, call.args), **call.kwargs)
    # A send ends only once it is received, so two ranks that both send first must not wait.
    if operator.overloadpacket.__name__ not in ("send", "recv_", "recv_any_source_"):
        host.map_values(_wait, result)
    return call.finish(result)


def _is_boxed(value, kind):
    return isinstance(value, torch.ScriptObject) and value._type().name() == kind


def _for_the_host(argument):
    """For a process group, a twin that gives CPU tensors to the backend that it has for the card.

    The group itself still refuses them, as a real hccl group does.
    """
    if not _is_boxed(argument, "ProcessGroup"):
        return argument
    group = dist.ProcessGroup.unbox(argument)
    backend = group._get_backend(torch.device("npu"))
    twin = dist.ProcessGroup(group.rank(), group.size())
    twin._register_backend(host.CPU, dist.ProcessGroup.BackendType.GLOO, backend)
    return twin.boxed()


def _wait(value):
    """gloo works in a thread of its own, and nothing else would keep the card's memory for it."""
    if _is_boxed(value, "Work"):
        dist.Work.unbox(value).wait()
