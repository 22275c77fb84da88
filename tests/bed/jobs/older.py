"""A 310P with CANN 8.2, where torch_npu takes other paths than on an Atlas A2."""

import pytest
import torch
import torch_npu
from checks import random, serve

import registry
from registry.patches.npu_transformers import fuse_rotary


def test_it_poses_as_what_was_asked_for():
    assert torch.npu.get_device_name() == "Ascend310P3"
    assert torch_npu.utils.get_cann_version() == "8.2.RC1"


def test_the_rotary_operator_has_that_chips_limits():
    x = random(1, 1, 2, 64).npu()
    assert torch_npu.npu_rotary_mul(x, x, x * 0).equal(x * x)
    with pytest.raises(RuntimeError, match="32, 64, 96 or 128"):
        torch_npu.npu_rotary_mul(*[x[..., :48]] * 3)


def test_the_fused_kernels_leave_it_to_the_originals_and_say_so():
    x, table = random(1, 1, 2, 48).npu(), random(1, 2, 48).npu()
    rotate = fuse_rotary(lambda *operands: "the original")
    with pytest.warns(registry.PatchWarning, match="on this Ascend310P3 the originals run"):
        assert rotate(x, x, table, table) == "the original"


if __name__ == "__main__":
    serve(globals())
