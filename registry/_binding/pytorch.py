"""What PyTorch needs, so that it runs what is bound and not what was there before."""

import sys

from registry._modules import is_loading, namespace


def forget_compiled_code() -> None:
    """Dynamo does not guard on which function a class holds, so it would run the old one."""
    dynamo = namespace(sys.modules.get("torch._dynamo"))
    # The full `reset` also asks CUDA for its devices, after which a fork is not safe.
    reset = dynamo.get("reset_code_caches") or dynamo.get("reset")
    if reset and not is_loading("torch._dynamo"):
        reset()
