"""The cast as a plain function, on a CPU."""

from types import SimpleNamespace

import pytest
import torch
from torch import nn

from registry.patches.fsdp2 import (
    NPUCastError,
    cast_before_preparing,
    cast_before_sharding,
    cast_to_fp32,
)


def test_parameters_keep_their_identity_values_and_gradients():
    layer = nn.Linear(4, 4).bfloat16()
    layer(torch.ones(4).bfloat16()).sum().backward()
    weight, values = layer.weight, layer.weight.tolist()
    assert cast_to_fp32(layer).weight is weight
    assert (weight.dtype, weight.grad.dtype) == (torch.float32, torch.float32)
    assert weight.tolist() == values


@pytest.mark.parametrize("dtype", [torch.int8, torch.float8_e4m3fn, torch.float64])
def test_other_dtypes_stay(dtype):
    layer = nn.Linear(4, 4).half()
    layer.weight = nn.Parameter(torch.ones(4, 4).to(dtype), requires_grad=False)
    cast_to_fp32(layer)
    assert (layer.weight.dtype, layer.bias.dtype) == (dtype, torch.float32)


def test_quantized_weights_in_bf16_storage_stay():
    class Params4bit(nn.Parameter):
        """A stand-in for bitsandbytes' class."""

    layer = nn.Linear(4, 4).bfloat16()
    layer.weight = Params4bit(layer.weight.data, requires_grad=False)
    cast_to_fp32(layer)
    assert (layer.weight.dtype, layer.bias.dtype) == (torch.bfloat16, torch.float32)


@pytest.mark.parametrize(("scope", "frozen"), [("all", torch.float32), ("trainable", torch.half)])
def test_buffers_follow_their_module(scope, frozen):
    model = nn.Sequential(nn.BatchNorm1d(4), nn.BatchNorm1d(4).requires_grad_(False)).half()
    cast_to_fp32(model, scope)
    assert model[0].running_mean.dtype == torch.float32
    assert model[0].num_batches_tracked.dtype == torch.int64
    assert model[1].weight.dtype == model[1].running_mean.dtype == frozen


def test_a_failure_halfway_leaves_the_model_as_it_was():
    class HostFillsUp(torch.overrides.TorchFunctionMode):
        room = 2

        def __torch_function__(self, func, types, args=(), kwargs=None):
            if func is torch.Tensor.to and args[-1] is torch.float32:
                self.room -= 1
                if self.room < 0:
                    raise MemoryError
            return func(*args, **kwargs or {})

    model = nn.Sequential(nn.Linear(4, 4).bfloat16(), nn.Linear(4, 4).half())
    before = [(p.dtype, p.tolist()) for p in model.parameters()]
    with HostFillsUp(), pytest.raises(NPUCastError, match=r"Sequential .*MemoryError") as caught:
        cast_to_fp32(model)
    assert isinstance(caught.value, RuntimeError)
    assert [(p.dtype, p.tolist()) for p in model.parameters()] == before


@pytest.mark.parametrize("wrap", [cast_before_sharding, cast_before_preparing])
@pytest.mark.parametrize(("device", "dtype"), [("npu", torch.float32), ("cuda", torch.bfloat16)])
def test_the_wrappers_cast_only_for_an_accelerator_on_an_npu(wrap, device, dtype):
    state = SimpleNamespace(fsdp_plugin=SimpleNamespace(cpu_ram_efficient_loading=False))
    accelerator = SimpleNamespace(device=SimpleNamespace(type=device), state=state)
    entry_point = wrap(lambda accelerator, model: model.weight.dtype)
    assert entry_point(accelerator, nn.Linear(2, 2).bfloat16()) == dtype


@pytest.mark.parametrize("wrap", [cast_before_sharding, cast_before_preparing])
def test_an_unknown_scope_is_refused_at_binding(wrap):
    with pytest.raises(ValueError, match="fsdp2_cast is 'frozen'; it must be 'all' or 'trainable'"):
        wrap(print, fsdp2_cast="frozen")
