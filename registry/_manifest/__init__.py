"""From `patches.yaml` to validated declarations. Only this package needs pydantic and yaml."""

from registry._manifest.merge import load
from registry._manifest.validate import validate_when

__all__ = ["load", "validate_when"]
