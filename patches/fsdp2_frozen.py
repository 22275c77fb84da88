"""Let frozen weights stay in bf16 or fp16 under FSDP2, as newer torch and Accelerate do."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any


def among_trainable_parameters(original: Callable[[Any], None]) -> Callable[[Any], None]:
    """Wrap `FSDPParamGroup._init_mp_dtypes`, which before torch 2.8 wants one dtype in a unit.

    That dtype serves only to reduce gradients, so frozen parameters need not share it.
    """

    @wraps(original)
    def _init_mp_dtypes(self: Any) -> None:
        parameters = self.fsdp_params
        for parameter in parameters:
            parameter.init_dtype_attrs(self.mp_policy)
        trainable = [p for p in parameters if p.sharded_param.requires_grad]
        self.fsdp_params = trainable or parameters[:1]
        try:
            original(self)
        finally:
            self.fsdp_params = parameters

    return _init_mp_dtypes


@contextmanager
def dtypes_kept(model: Any) -> Iterator[None]:
    """Keep frozen tensors in low precision, though Accelerate up to 1.12 upcasts all shards."""
    import torch

    low = {
        name: tensor.dtype
        for name, tensor in _named_tensors(model)
        if tensor.dtype in (torch.bfloat16, torch.float16) and not tensor.requires_grad
    }
    yield
    upcast = {
        t: low[name] for name, t in _named_tensors(model) if low.get(name, t.dtype) != t.dtype
    }
    if upcast:  # FSDP2 follows a change of dtype only if it is made through `_apply`
        model._apply(lambda tensor: tensor.to(upcast.get(tensor, tensor.dtype)))


def _named_tensors(model: Any) -> Iterator[tuple[str, Any]]:
    for named in (model.named_parameters, model.named_buffers):
        for name, tensor in named(remove_duplicate=False):
            yield name.replace("_checkpoint_wrapped_module.", ""), tensor
