"""The chip and the CANN release that this process poses as, and how its operators refuse a call."""

import os
import re

CHIP_VARIABLE, DEFAULT_CHIP = "NPU_BED_CHIP", "Ascend910B3"
CANN_VARIABLE, DEFAULT_CANN = "NPU_BED_CANN", "9.1.0"

# The bare `Ascend910B` is of the first generation, and `Ascend910B1` is an Atlas A2.
FAMILIES = {
    "910": r"Ascend910(Premium|Pro)?[AB]",
    "310P": r"Ascend310P\d",
    "A2": r"Ascend910B\d.*",
    "A3": r"Ascend910_93\d\d",
    "950": r"Ascend950.*",
}


class Refused(RuntimeError):
    """A call that the card would not take."""


def chip():
    return os.environ[CHIP_VARIABLE]


def family():
    for name, pattern in FAMILIES.items():
        if re.fullmatch(pattern, chip()):
            return name
    raise NotImplementedError(f"The test bed does not know the limits of the {chip()}.")


def is_before_a2():
    return family() in ("910", "310P")


def has_cann(release):
    """Whether CANN is this release, given as (major, minor), or a later one."""
    major, minor, _ = os.environ[CANN_VARIABLE].split(".", 2)
    return (int(major), int(minor)) >= release


def require(condition, rule):
    if not condition:
        raise Refused(f"the {chip()} with CANN {os.environ[CANN_VARIABLE]} requires that {rule}")
