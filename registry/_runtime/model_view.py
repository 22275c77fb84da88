"""For `status(on=model)`: which targets concern one model."""

import sys
from typing import Any

from registry import _patterns
from registry._binding.core.binding import Binding
from registry._binding.core.places import Place, globals_of
from registry._binding.core.records import Records
from registry._binding.core.scope import Scope
from registry._binding.reach.calls import describe_obstacles, obstacles
from registry._binding.reach.shell import shell_of
from registry._model import split_path
from registry._modules import module_of, namespace
from registry._runtime.report import PatchReport, TargetReport


class ModelView:
    """A model has the members of its objects' classes, and the globals of their modules."""

    def __init__(self, scope: Scope) -> None:
        self._ids = set(map(id, scope.objects()))
        self._objects_by_class: dict[type, list[Any]] = {}
        for cls, objects in scope.by_class().items():
            for base in cls.__mro__[:-1]:
                self._objects_by_class.setdefault(base, []).extend(objects)
        self._modules = {cls.__module__ for cls in self._objects_by_class}

    def overlaps(self, scope: Scope) -> bool:
        return not self._ids.isdisjoint(map(id, scope.objects()))

    def has(self, binding: Binding) -> bool:
        if binding.slots:
            slot = binding.slots[-1]
            places = [slot.places[binding], *(claim.place for claim in slot.claims.values())]
            return any(map(self._has_place, places))
        return self.has_path(binding.target.path)

    def _has_place(self, place: Place) -> bool:
        if place.classes:
            return place.owner in self._objects_by_class
        return module_of(globals_of(place)) in self._modules or id(place.owner) in self._ids

    def has_path(self, path: str) -> bool:
        """For a target that is not bound: whether its path or pattern fits, going by names."""
        pattern = ".".join(split_path(path)[0])
        for cls in self._objects_by_class:
            for rest in _patterns.inside(pattern, cls.__module__):
                if len(rest) == 2 and _patterns.fits(rest[0], cls.__name__):
                    if any(_patterns.fits(rest[1], name) for name in dir(cls)):
                        return True
        for module in self._modules:
            if _patterns.matches_a_global(pattern, module, namespace(sys.modules.get(module))):
                return True
        return False

    def misses(self, binding: Binding, records: Records) -> str:
        """Why a patch of a class does not run in all of the model's objects of that class."""
        if not binding.is_bound():
            return ""
        place = binding.slots[-1].places[binding]
        if not place.classes:
            return ""
        # Of a patch with `on=`, the class is the one below its shell. The model may have gained
        # objects of that since, as PEFT copies the layers that it is to train.
        cls = place.owner.__bases__[0] if shell_of(place.owner) else place.owner
        objects = self._objects_by_class.get(cls, [])
        if cls is not place.owner:
            objects = [
                one for one in objects if type(one) is cls or place.owner in type(one).__mro__
            ]
        return describe_obstacles(binding.target.path, obstacles(objects, place, records))


def condensed(patches: list[PatchReport]) -> list[PatchReport]:
    """Each target by its own name, and as skipped only once, and only if no patch binds it."""
    settled = {t.target for patch in patches for t in patch.targets if t.state != "skipped"}
    kept = []
    for patch in patches:
        targets = []
        for target in patch.targets:
            if target.state == "skipped" and patch.state != "skipped":
                if target.target in settled:
                    continue
                settled.add(target.target)
            targets.append(TargetReport(*target).having(**{**vars(target), "pattern": None}))
        kept.append(patch._replace(targets=tuple(targets)))
    return kept
