"""Facts about syntax trees, which the other parts of `_source` share."""
