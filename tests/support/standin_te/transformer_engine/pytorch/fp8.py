"""The package does not import this module, so `te.fp8` is unreachable until someone does."""

from .quantization import FP8GlobalStateManager, check_fp8_support, check_mxfp8_support

__all__ = ["FP8GlobalStateManager", "check_fp8_support", "check_mxfp8_support"]
