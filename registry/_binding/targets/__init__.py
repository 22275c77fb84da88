"""The kinds of target. Each is a subclass of `core.binding.Binding`, in a file of its own."""

from registry._binding.core.binding import Activation, Binding
from registry._binding.targets.attribute import AttributeBinding
from registry._binding.targets.instance import InstanceBinding
from registry._binding.targets.module import ModuleBinding, StubBinding, stubs_for
from registry._binding.targets.owned import OwnedBinding
from registry._binding.targets.pattern import PatternBinding
from registry._binding.targets.variable import VariableBinding
from registry._model import Patch, Target
from registry._patterns import is_pattern
from registry._plan.options import Options
from registry._plan.request import Request


def activate(patch: Patch, options: Options, request: Request) -> Activation:
    """The record of a patch, with a binding for each target. It imports, so it takes no lock."""
    activation = Activation(patch, options, request)
    targets = patch.settings()
    for target in patch.targets:
        if not activation.scope:
            targets += stubs_for(target)
        targets.append(target)
    for index, target in enumerate(targets):
        activation.bindings.append(_binding_for(activation, target, index))
    return activation


def _binding_for(activation: Activation, target: Target, index: int) -> Binding:
    if activation.scope:
        return InstanceBinding(activation, target, index, activation.scope)
    if target.owner is not None:
        return OwnedBinding(activation, target, index)
    if target.action == "env":
        return VariableBinding(activation, target, index)
    if target.action == "module":
        return ModuleBinding(activation, target, index)
    if target.action == "stub":
        return StubBinding(activation, target, index)
    kind = AttributeBinding
    if target.action == "edit":
        from registry._binding.targets.edit import EditBinding  # only edits pay for the parser

        kind = EditBinding
    if is_pattern(target.path):
        return PatternBinding(activation, target, index, kind)
    return kind(activation, target, index)
