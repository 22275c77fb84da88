"""Whether two definitions have the same code, for `like`."""
