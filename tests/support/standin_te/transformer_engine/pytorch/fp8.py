"""The package does not import this module, so `te.fp8` is unreachable until someone does."""

from .quantization import check_fp8_support, check_mxfp8_support

__all__ = ["check_fp8_support", "check_mxfp8_support"]
