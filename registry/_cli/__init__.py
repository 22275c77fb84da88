"""The `patch-registry` command."""

from registry._cli.app import main

__all__ = ["main"]
