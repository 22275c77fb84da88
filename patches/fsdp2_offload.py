"""FSDP2's CPU offload through Accelerate, where each rank keeps its shards on the host."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any


def place_shard(accelerator: Any, shard: Any) -> Any:
    """A shard that has just been received on the card, on the device where FSDP2 keeps it."""
    from torch.distributed.fsdp import CPUOffloadPolicy

    if isinstance(accelerator.state.fsdp_plugin.cpu_offload, CPUOffloadPolicy):
        return shard.to("cpu")
    return shard


def clip_offloaded_gradients(original: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `Accelerator.clip_grad_norm_`, whose ranks would exchange their norms on the host.

    HCCL carries only tensors that are on the card.
    """

    @wraps(original)
    def clip_grad_norm_(
        self: Any, parameters: Iterable[Any], max_norm: float, norm_type: float = 2
    ) -> Any:
        parameters = list(parameters)
        gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
        if not any(map(_is_offloaded, gradients)):
            return original(self, parameters, max_norm, norm_type)

        self.unscale_gradients()
        total_norm = _total_norm(gradients, norm_type, self.device)
        factor = max_norm / (total_norm.item() + 1e-6)  # as in torch's own clipping
        if factor < 1:
            for gradient in gradients:
                gradient.mul_(factor)
        return total_norm

    return clip_grad_norm_


def _is_offloaded(gradient: Any) -> bool:
    from torch.distributed.tensor import DTensor

    return (
        isinstance(gradient, DTensor) and gradient.device.type != gradient.device_mesh.device_type
    )


def _total_norm(gradients: list[Any], norm_type: float, card: Any) -> Any:
    """The norm of all ranks' shards. Only each rank's own norm goes to the card."""
    import torch
    from torch.distributed.tensor import DTensor, Replicate, Shard

    def local_norm(tensors: list[Any]) -> Any:
        filled = [tensor for tensor in tensors if tensor.numel()]  # a rank's shard may be empty
        return torch.nn.utils.get_total_norm(filled, norm_type).to(card, torch.float32).reshape(1)

    unsharded = []
    shards_by_layout = defaultdict(list)
    for gradient in gradients:
        if isinstance(gradient, DTensor):
            # Ranks that hold copies of one shard count once.
            layout = tuple(p if p == Replicate() else Shard(0) for p in gradient.placements)
            shards_by_layout[gradient.device_mesh, layout].append(gradient.to_local())
        else:
            unsharded.append(gradient)

    norms = [local_norm(unsharded)]
    for (mesh, layout), shards in shards_by_layout.items():
        norms.append(DTensor.from_local(local_norm(shards), mesh, layout).full_tensor())
    return torch.linalg.vector_norm(torch.cat(norms), norm_type)
