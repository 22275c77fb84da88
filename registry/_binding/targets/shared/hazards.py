"""Patches that bind well and are likely to do harm, as far as that is cheap to see."""

from itertools import pairwise
from types import FunctionType

from registry._binding.core.binding import Binding
from registry._binding.core.descriptors import unwrap
from registry._binding.core.locations import Found
from registry._modules import package_of


def hazards(binding: Binding, found: Found) -> list[str]:
    warnings = []
    if found.module and package_of(found.module) != binding.names[0]:
        # The route has an object for each name after the module, but for a last attribute.
        names_after_module = len(found.route) + (binding.table_key is None)
        real = ".".join([found.module, *binding.names[-max(1, names_after_module) :]])
        warnings.append(
            f"it leads into another package, and patches {real} for all. If so meant, write that."
        )
    if binding.target.action == "replace" and issubclass(type(found.value), type):
        name = found.value.__name__
        methods = [key for key, raw in vars(found.value).items() if _names_in_super(raw, name)]
        if methods:
            warnings.append(
                f"the old class calls super({name}, self) in {', '.join(methods)}, where {name} "
                "now means the replacement. That recurses or fails. Patch the methods instead."
            )
    return warnings


def _names_in_super(member: object, name: str) -> bool:
    function = unwrap(member)
    if type(function) is not FunctionType or not {"super", name} <= {*function.__code__.co_names}:
        return False
    import dis

    steps = dis.get_instructions(function)
    loaded = (step.argval for step in steps if step.opname.startswith("LOAD"))
    return ("super", name) in pairwise(loaded)
