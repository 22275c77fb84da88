"""Ascend's operators in Transformers' layers. See docs/transformers.md.

    attention.py                 makes Transformers' own use of the attention operator right
    norm.py, mlp.py, experts.py  the kernels for each kind of layer
    rotary.py, rotation.py       the forms of the rotary embedding, and their one kernel
    operators.py, card.py        what every kernel checks, and how it calls an operator

Each `fuse_` function takes the original and returns what stands in for it. A call that the operator
would not take is passed on to the original, with the reason.
"""

from .mlp import fuse_swiglu
from .norm import fuse_rms_norm
from .rotary import fuse_rotary

__all__ = ["fuse_rms_norm", "fuse_rotary", "fuse_swiglu"]
