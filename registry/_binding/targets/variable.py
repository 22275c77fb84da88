"""An environment variable."""

import os

from registry._binding.core.binding import Activation, Binding, Outcome, Role
from registry._binding.core.locate import Locator
from registry._binding.core.locations import Found
from registry._binding.core.places import Place
from registry._binding.targets.shared.outcomes import outcome_in_slot
from registry._model import Target


class VariableBinding(Binding):
    def __init__(self, activation: Activation, target: Target, index: int) -> None:
        super().__init__(activation, target, index)
        if target.optional:  # as `{default: ...}` is
            self.role = Role.YIELDS

    def locate(self, locator: Locator) -> Found:
        place = Place(os.environ, self.target.path)
        return Found(place, place.read(), module="")

    def state(self, locator: Locator) -> Outcome:
        # Programs set variables all the time, so that is nothing to warn of at exit.
        return outcome_in_slot(self)._replace(loss="")
