"""The replacements that patches.yaml names."""

import functools


def rounded(original, *, digits):
    @functools.wraps(original)
    def mean(data):
        return round(original(data), digits)

    return mean
