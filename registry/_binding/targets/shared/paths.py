"""Following a target's dotted path, as attributes and modules both do."""

from registry._binding.core.binding import Binding
from registry._binding.core.locate import Locator, PathResult
from registry._binding.core.locations import Missing, Waiting
from registry._modules import is_module


def follow_path(binding: Binding, locator: Locator) -> PathResult:
    """Where a binding's path leads. A module that is absent is waited for if it may yet come."""
    location = locator.path(binding.names, binding.table_key)
    if not isinstance(location, Missing):
        return location
    if not location.owner_path:
        if locator.records.provides(location.name) or _may_wait_for_package(binding):
            return Waiting(location.name)
    elif is_module(location.owner):
        module = f"{location.owner_path}.{location.name}"
        if locator.records.provides(module):
            return Waiting(module)
    return location


def _may_wait_for_package(binding: Binding) -> bool:
    if not binding.activation.waits_for_absent_package:
        return False
    if not binding.target.optional:
        return True
    # An optional target must be found missing before its patch binds in other packages.
    return len({other.names[0] for other in binding.activation.bindings}) == 1
