"""The scenarios of test_megatron_portable.py, with the profile applied before or after import."""

import json
import sys
from pathlib import Path

import torch

import registry
from tests.support.standins import raised, states


def weight_gradient(fused, dtype, main_dtype):
    """The gradient of a ColumnParallelLinear's weight, summed over two batches."""
    from megatron.core import ModelParallelConfig
    from megatron.core.tensor_parallel import ColumnParallelLinear

    torch.manual_seed(0)
    config = ModelParallelConfig(
        use_cpu_initialization=True, gradient_accumulation_fusion=fused, params_dtype=dtype
    )
    layer = ColumnParallelLinear(6, 10, config=config, init_method=torch.nn.init.normal_)
    layer.weight.main_grad = torch.zeros(10, 6, dtype=main_dtype)
    for _ in range(2):
        output, _ = layer(torch.randn(5, 3, 6).to(dtype).requires_grad_())
        output.backward(torch.randn(5, 3, 10).to(dtype))
    return (layer.weight.main_grad if fused else layer.weight.grad).flatten().tolist()


def gradients():
    dtypes = {
        "fp32": (torch.float32, torch.float32),
        "bf16 into fp32": (torch.bfloat16, torch.float32),
        "bf16": (torch.bfloat16, torch.bfloat16),
    }
    return {
        name: [weight_gradient(fused, *pair) for fused in (True, False)]
        for name, pair in dtypes.items()
    }


def kernel():
    from fused_weight_gradient_mlp_cuda import wgrad_gemm_accum_fp16, wgrad_gemm_accum_fp32

    no_rows, exact = torch.ones(3, 2), torch.zeros(1, 1)
    wgrad_gemm_accum_fp16(torch.ones(0, 2), torch.ones(0, 3), no_rows)
    rows = torch.ones(257, 1, dtype=torch.bfloat16, requires_grad=True)  # bf16 has no 257
    wgrad_gemm_accum_fp32(rows, rows, exact)
    return {"no rows": no_rows.tolist(), "sum": exact.item(), "tracked": exact.requires_grad}


def dtypes(value):
    if isinstance(value, list | tuple):
        return [type(value).__name__, *map(dtypes, value)]
    return str(getattr(value, "dtype", value)).removeprefix("torch.")


def conversions(device):
    from megatron.core.transformer import module

    def make(dtype):
        return torch.ones(2, dtype=dtype, device=device)

    parameter = torch.nn.Parameter(make(torch.float32))
    value = (parameter, [make(torch.bfloat16), make(torch.float16)], make(torch.int64), None)
    return {
        "down": dtypes(module.fp32_to_float16(value, torch.Tensor.bfloat16)),
        "up": dtypes(module.float16_to_fp32(value)),
    }


def main(folder, order):
    if order == "before":
        registry.apply("megatron-portable")
    from megatron.core import parallel_state

    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=0, world_size=1)
    parallel_state.initialize_model_parallel()

    def faults():
        return {
            "fusion": raised(weight_gradient, True, torch.float32, torch.float32),
            "import": raised(__import__, "fused_weight_gradient_mlp_cuda"),
            "cpu": conversions("cpu"),
            "npu": conversions("npu"),
        }

    seen = {}
    if order == "after":
        seen["unpatched"] = faults()
        registry.apply("megatron-portable")
    seen |= {"patched": faults(), "gradients": gradients(), "kernel": kernel()}
    seen["status"] = states(registry.status())
    registry.revert()
    seen["reverted"] = faults()
    registry.apply("megatron-portable")
    seen["applied again"] = faults()
    Path(folder, "seen.json").write_text(json.dumps(seen))


if __name__ == "__main__":
    main(*sys.argv[1:])
