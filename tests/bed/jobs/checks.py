"""What the bed's own jobs share."""

import torch

from tests.support import scenarios


def serve(names):
    """Run each function of a job whose name starts with `test_`."""
    scenarios.serve(*(value for name, value in names.items() if name.startswith("test_")))


def random(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype)


def assert_agrees(on_card, on_cpu, *operands, tolerance=1e-4):
    """Two functions give the same result, and the same gradient for each floating operand."""

    def run(function, device):
        leaves = [operand.detach().to(device) for operand in operands]
        floating = [leaf.requires_grad_() for leaf in leaves if leaf.is_floating_point()]
        result = function(*leaves)
        assert result.device.type == device
        upstream = torch.arange(result.numel()).cos().view(result.shape).to(device, result.dtype)
        gradients = torch.autograd.grad(result, floating, upstream)
        return [tensor.cpu() for tensor in (result, *gradients)]

    found, expected = run(on_card, "npu"), run(on_cpu, "cpu")
    torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance)
