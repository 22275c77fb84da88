"""Patches that bind well and are likely to do harm, as far as that is cheap to see."""

from collections.abc import Iterator
from itertools import pairwise
from types import FunctionType

from registry._binding.kinds import unwrap
from registry._binding.locate import Found
from registry._binding.records import Binding
from registry._modules import package_of


def hazards(binding: Binding, found: Found) -> Iterator[str]:
    if found.module and package_of(found.module) != binding.names[0]:
        inside = binding.names[-max(1, len(found.route) + (binding.key is None)) :]
        real = ".".join([found.module, *inside])
        yield f"it leads into another package, and patches {real} for all. If so meant, write that."
    if binding.target.action == "replace" and issubclass(type(found.value), type):
        name = found.value.__name__
        if methods := [key for key, raw in vars(found.value).items() if _names_in_super(raw, name)]:
            yield (
                f"the old class calls super({name}, self) in {', '.join(methods)}, where {name} "
                "now means the replacement. That recurses or fails. Patch the methods instead."
            )


def _names_in_super(member: object, name: str) -> bool:
    function = unwrap(member)
    if type(function) is not FunctionType or not {"super", name} <= {*function.__code__.co_names}:
        return False
    import dis

    steps = dis.get_instructions(function)
    loaded = (step.argval for step in steps if step.opname.startswith("LOAD"))
    return ("super", name) in pairwise(loaded)
