"""Count the operators that code launches on an NPU, on the test bed and on a card alike."""

from collections import Counter

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

# These only allocate memory or describe it, as views do.
FREE = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided", "_unsafe_view"}


class Launches(TorchDispatchMode):
    """`with Launches() as counts` gives a Counter by operator name, such as `npu_rms_norm`.

    It counts the backward pass too, and compiled code.
    """

    def __enter__(self):
        self.counts = Counter()
        super().__enter__()
        return self.counts

    @classmethod
    def ignore_compile_internals(cls):
        return True  # or torch.compile would leave everything uncompiled

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        name = operator.overloadpacket.__name__
        if not operator.is_view and name not in FREE and _touches_the_card(args, result):
            self.counts[name] += 1
        return result


def _touches_the_card(*values):
    for value in tree_leaves(values):
        if isinstance(value, torch.Tensor) and value.device.type == "npu":
            return True
    return False
