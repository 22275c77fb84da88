"""The `patch-registry` command."""

from registry._tools.cli.app import main

__all__ = ["main"]
