"""What others have laid over a place without cutting out what it held: a mock, or a wrapper.

A write then goes to where they keep that value, so that their cover stays on top.
"""

from functools import cached_property
from types import FunctionType
from typing import NamedTuple

from registry._binding.core.authors import author
from registry._binding.core.descriptors import unwrap
from registry._binding.core.locations import Found
from registry._binding.core.places import Attribute, Key, Place, describe_place, globals_of
from registry._binding.core.records import Records
from registry._binding.core.slot import Claim, Slot, is_made_for_slot
from registry._binding.reach import mocks
from registry._binding.reach.inner_places import Unwrapped
from registry._binding.reach.provenance import Provenance
from registry._binding.reach.wrapping import ways_to
from registry._model import same
from registry._modules import ABSENT, finishing, inherited, module_of, package_of


class Whereabouts(NamedTuple):
    """Where what we wrote to a place is now. Nowhere, if someone has overwritten it."""

    places: list[Place]
    is_in_wrapper: bool = False


class Covers:
    """Answers for one change, as it searches the heap for mocks only once."""

    def __init__(self, records: Records) -> None:
        self._records = records

    @cached_property
    def _saved(self) -> dict[Key, list[Place]]:
        return mocks.saved_places()

    def seen_through(self, found: Found) -> Found:
        """The same place, with the value that lies beneath its cover."""
        place = found.place
        slot = self._records.by_place.get(place.key)
        if slot and (claim := slot.claims.get(place.key)):
            is_intact = self.whereabouts(slot, claim).places
            return found._replace(value=claim.after) if is_intact else found
        if not isinstance(place, Attribute) or _is_at_home(place) or place.key not in self._saved:
            return found
        beneath = mocks.lowest(self._saved[place.key])
        value = beneath.read()
        if value is ABSENT:
            value = inherited(place.classes[1:], place.name)
        return found if value is ABSENT else found._replace(value=value, beneath=beneath)

    def whereabouts(self, slot: Slot, claim: Claim) -> Whereabouts:
        if same(claim.place.read(), claim.after):
            return Whereabouts([claim.place])
        for saved in self._saved.get(claim.place.key, ()):
            if same(saved.read(), claim.after):
                return Whereabouts([saved])
        provenance = Provenance(self._records)
        # The wrapper may have taken the replacement by its own name, and then is to keep it. Of a
        # global, its module's code tells. Of a closure, we assume so within one package.
        packages = {package_of(author(one)) for one in (claim.after, claim.place.read())}
        is_their_own = len(packages) == 1 and not is_made_for_slot(slot.layers)
        places = []
        for way in ways_into_patch(claim):
            is_global = module_of(globals_of(way))
            if provenance.is_copy(slot, way) if is_global else not is_their_own:
                is_raw = way.read() is claim.after
                places.append(way if is_raw else Unwrapped(way, claim.after))
        return Whereabouts(places, is_in_wrapper=True)


def ways_into_patch(claim: Claim) -> list[Place]:
    """Where someone's wrapper in a claimed place keeps what we had put there."""
    owner = claim.place.owner if claim.place.classes else None
    return ways_to(claim.after, claim.place.read(), owner)


def _is_at_home(place: Place) -> bool:
    """Whether a place plainly has no mock, which spares a search of the heap.

    That is so if it is empty, or its owner's package has defined its value under its name, or its
    module is just being imported.
    """
    definition = unwrap(place.read())
    name = describe_place(place)
    if definition is ABSENT or any(name.startswith(f"{module}.") for module in list(finishing)):
        return True
    if type(definition) is not FunctionType and not issubclass(type(definition), type):
        return False
    return package_of(author(definition)) == package_of(name) and definition.__name__ == place.name
