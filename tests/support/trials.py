"""The trials that `run --compare` would record for some calls, made in this process."""

from registry._tools.audit.comparison import Comparison


def compared(replacement, original, *calls, tolerances=None):
    trials = []
    comparison = Comparison(replacement, original, tolerances or {}, trials.append)
    for args in calls:
        comparison(*args)
    return trials
