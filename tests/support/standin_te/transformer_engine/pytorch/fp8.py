"""The package does not import this module, so `te.fp8` is unreachable until someone does."""


def check_mxfp8_support():
    return False, "the stand-in has no MXFP8"
