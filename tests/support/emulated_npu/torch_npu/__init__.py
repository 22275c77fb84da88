"""A stand-in for torch_npu: an `npu` device whose tensors live in host memory.

Unmodified Accelerate and Trainer take their NPU paths on it, FSDP2 included. The arithmetic is the
CPU's, so it shows nothing of Ascend's kernels, memory or speed. It has no convolution, no
`Generator("npu")` and no bare `UntypedStorage`; autocast changes no dtype on it; and it relies on
private calls of torch 2.10 and 2.13.
"""

import os
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec


def _autoload():
    """The entry point that `import torch` calls. Importing this package has done the work."""


def npu_fusion_attention(*args, **kwargs):
    """Transformers imports this name as soon as it sees an NPU."""
    raise NotImplementedError("the emulated NPU has no fused attention")


def _find_real():
    ours = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
    others = [entry for entry in sys.path if os.path.realpath(entry) != ours]
    # The finders after PathFinder serve editable installs.
    finders = sys.meta_path[sys.meta_path.index(PathFinder) :]
    specs = (finder.find_spec(__name__, others) for finder in finders)
    return next((spec for spec in specs if spec and spec.origin), None)


if _real := _find_real():
    sys.modules[__name__] = module_from_spec(_real)
    _real.loader.exec_module(sys.modules[__name__])
else:
    from . import _collectives, _kernels, _memory, npu
    from ._fused import npu_rms_norm as npu_rms_norm
    from ._fused import npu_rotary_mul as npu_rotary_mul
    from ._fused import npu_swiglu as npu_swiglu

    EMULATED = True
    npu.install()
    _memory.install()
    _kernels.install()
    _collectives.install()
