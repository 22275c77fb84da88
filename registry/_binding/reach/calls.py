"""Whether a call of one object's method gets to a patch on one of the object's classes."""

from functools import partial
from types import FunctionType
from typing import Any

from registry._binding.core.binding import Role
from registry._binding.core.places import Attribute, Place
from registry._binding.core.records import Records
from registry._binding.reach.shell import held_methods
from registry._binding.reach.wrapping import ways_to
from registry._modules import ABSENT, inherited, namespace


def obstacles(objects: list[Any], place: Place, records: Records) -> dict[str, int]:
    """What keeps these objects' calls from a class's member, with how many objects each stops."""
    by_class: dict[type, str | None] = {}
    found: dict[str, int] = {}
    for one in objects:
        if type(one) not in by_class:
            by_class[type(one)] = _obstacle_in_classes(type(one), place, records)
        if obstacle := by_class[type(one)] or _obstacle_in_object(one, place.name):
            found[obstacle] = found.get(obstacle, 0) + 1
    return found


def _obstacle_in_classes(cls: type, place: Place, records: Records) -> str | None:
    """A subclass's real override is none: the object does not have the patched member at all."""
    if place.owner not in cls.__mro__:
        return "they are not among those that it was applied on, or have another class now"
    slot = records.by_place.get(place.key)
    member = Attribute(place.owner, place.name).read()
    for heir in cls.__mro__[: cls.__mro__.index(place.owner)]:
        above = records.by_place.get((id(heir), place.name))
        if above and above.layers and (lowest := next(iter(above.layers))).role is not Role.WRAPS:
            return f"patch {lowest.activation.patch.id!r} replaces it for them"
        override = vars(heir).get(place.name)
        if slot and not above and is_around(override, slot.base):
            if not is_around(override, member) and not ways_to(member, override):
                return "their class was made around the original, before the patch"
    return None


def _obstacle_in_object(instance: Any, name: str) -> str | None:
    own = namespace(instance).get(name, ABSENT)
    member = inherited(type(instance).__mro__, name)
    if own is ABSENT or hasattr(type(member), "__set__"):
        return None
    held = [method for _, method in held_methods(instance, member)]
    is_hooked = bool(held) and isinstance(own, partial)  # as Accelerate's hooks do it
    if is_hooked or any(own is method for method in held) or ways_to(member, own):
        return None
    return f"they keep a `{name}` of their own"


def is_around(override: Any, member: Any) -> bool:
    """Whether a subclass's member only wraps its base's, as in the classes that FSDP2 makes."""
    for _ in range(100):  # a function can be made to wrap itself
        if type(override) is not FunctionType:
            break
        override = vars(override).get("__wrapped__")
        if override is member:
            return True
    return False


def describe_obstacles(path: str, found: dict[str, int]) -> str:
    return "; ".join(f"{path} does not reach {n} of the objects: {why}" for why, n in found.items())
