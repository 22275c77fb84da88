"""A stand-in for MindSpore's torch adapter."""

Tensor = object


def npu_apply_fused_adamw_v2(*tensors, **settings):
    return __name__
