"""What each rank trains for test_unchanged.py. It patches torch, and writes in compiled code."""

import json
import sys
from pathlib import Path
from unittest import mock

import torch
import torch.distributed as dist
from torch import nn
from torch._dynamo.utils import counters
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

upstream_forward = nn.GELU.forward
nn.GELU.forward = lambda self, states: 2 * upstream_forward(self, states)


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, states):
        ctx.factor = 2
        ctx.save_for_backward(states)
        return states * states

    @staticmethod
    def backward(ctx, gradient):
        return ctx.factor * ctx.saved_tensors[0] * gradient


class Notes:
    pass


def loss_of(states, notes):
    notes.mean = states.mean()
    for name in ("first", "second"):
        setattr(notes, name, states.sum())
    return Square.apply(states - 1).mean() + 0 * notes.mean


def train(mesh, is_compiled):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.Linear(8, 8))
    for unit in (model[0], model):
        fully_shard(unit, mesh=mesh)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    inputs = torch.randn(2, 4, 8)[dist.get_rank()]
    loss_function = loss_of
    if is_compiled:
        model = torch.compile(model, backend="aot_eager")
        loss_function = torch.compile(loss_of, backend="aot_eager", fullgraph=True)
    losses = []
    for _ in range(3):
        with mock.patch.object(nn.Linear, "extra_repr"):
            loss = loss_function(model(inputs), Notes())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


if __name__ == "__main__":
    dist.init_process_group("gloo")
    mesh = init_device_mesh("cpu", (2,))
    result = {"eager": train(mesh, False), "compiled": train(mesh, True)}
    result["graphs"] = counters["stats"]["unique_graphs"]
    result["breaks"] = sum(counters["graph_break"].values())
    Path(f"{sys.argv[1]}{dist.get_rank()}").write_text(json.dumps(result))
    dist.destroy_process_group()
