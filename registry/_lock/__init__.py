"""The lock file, and what binding needs of it."""
