"""Stand-in for MindSpeed's patch manager, with the habits that matter to another patcher.

It remembers the first original and what it last bound. It takes a function for a decorator by its
name. It follows aliases of the same name only. It removes a binding only while that is its own,
and binds over whatever it finds.
"""

import pkgutil
import sys


class _Slot:
    def __init__(self, path):
        owner, _, self.name = path.rpartition(".")
        self.owner = pkgutil.resolve_name(owner)
        self.original = getattr(self.owner, self.name, None)
        self.replacement, self.decorators, self.bound = None, [], None

    def holders(self, value):
        owners = [self.owner, *sys.modules.values()]
        return [
            owner
            for owner in owners
            if getattr(owner, "__dict__", {}).get(self.name, self) is value
        ]

    def bind(self):
        value = self.replacement or self.original
        for decorator in self.decorators:
            value = decorator(value)
        for owner in [self.owner, *self.holders(getattr(self.owner, self.name, self.owner))]:
            setattr(owner, self.name, value)
        self.bound = value

    def unbind(self):
        for owner in self.holders(self.bound):
            if "mindspeed" not in owner.__name__:
                setattr(owner, self.name, self.original)
        self.replacement, self.decorators, self.bound = None, [], None


_slots = {}


class MindSpeedPatchesManager:
    @staticmethod
    def register_patch(path, function):
        if path not in _slots:
            _slots[path] = _Slot(path)
        slot = _slots[path]
        if function.__name__.endswith(("wrapper", "decorator")):
            slot.decorators.append(function)
        elif slot.replacement is None:
            slot.replacement = function
        else:
            raise RuntimeError(f"{path} has a replacement already")

    @staticmethod
    def apply_patches():
        for slot in _slots.values():
            if slot.bound is None and (slot.replacement or slot.decorators):
                slot.bind()

    @staticmethod
    def remove_patches():
        for slot in _slots.values():
            if slot.bound is not None:
                slot.unbind()
