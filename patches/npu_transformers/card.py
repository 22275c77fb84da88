"""What a device, its chip and this release of Ascend's software cannot do.

Each function gives the reason, or None. torch.compile takes the answers for constants.
"""

import re
from collections.abc import Callable
from typing import Any

import torch

from .._messages import warn

# The bare `Ascend910B` is of the first generation, and `Ascend910B1` is an Atlas A2.
_OLDER_CHIPS = r"Ascend(310.*|910(Premium|Pro)?[AB])"

_answers: dict[Any, str | None] = {}


def _asked_once(question: Callable[..., str | None]) -> Callable[..., str | None]:
    """As `functools.cache`, through which torch.compile would trace."""

    def ask(*arguments: Any) -> str | None:
        key = question, arguments
        try:
            return _answers[key]
        except KeyError:
            return _answers.setdefault(key, question(*arguments))

    torch.compiler.assume_constant_result(ask)
    return ask


@_asked_once
def lacks_kernels(device: torch.device) -> str | None:
    if device.type != "npu":
        return "the input is not on the NPU"
    chip = torch.npu.get_device_name()
    if re.fullmatch(_OLDER_CHIPS, chip):
        warn(f"The fused kernels need Atlas A2 or later, so on this {chip} the originals run.")
        return "the operators need Atlas A2 or later"
    return None


@_asked_once
def lacks_experts() -> str | None:
    if _cann() < (8, 3) or not hasattr(torch.ops.npu, "npu_moe_token_unpermute_grad"):
        return "the operators for experts need CANN 8.3 and a torch-npu of release 7.2"
    return None


@_asked_once
def lacks_sinks() -> str | None:
    if torch.npu.get_device_name().startswith("Ascend950"):
        return "torch-npu drops attention sinks on a 950"
    if _cann() < (8, 5) or "sink" not in str(torch.ops.npu.npu_fusion_attention.default._schema):
        return "attention sinks need CANN 8.5 and a torch-npu of release 7.3"
    return None


@_asked_once
def lacks_fp32_gamma() -> str | None:
    if _cann() < (9, 0):
        return "a norm's weight in fp32 beside a half input is documented from CANN 9.0"
    return None


def _cann() -> tuple[int, ...]:
    """The major and minor version. Releases before 8.1 cannot tell, and give the empty tuple."""
    import torch_npu

    if not hasattr(torch_npu.utils, "get_cann_version"):
        return ()
    numbers = re.findall(r"\d+", torch_npu.utils.get_cann_version())
    return tuple(map(int, numbers[:2]))
