"""An attribute of an object that `registry.patched` was handed, and that may have no name."""

from registry._binding.core.authors import defining_module
from registry._binding.core.locate import Locator
from registry._binding.core.locations import Found, Location
from registry._binding.targets.attribute import AttributeBinding
from registry._modules import ABSENT, namespace


class OwnedBinding(AttributeBinding):
    def find(self, locator: Locator) -> Location:
        owner, name = self.target.owner, self.names[-1]
        found = locator.attribute(owner, name, namespace(owner).get(name, ABSENT))
        if not isinstance(found, Found):
            return found
        return found._replace(module=defining_module(owner) or type(owner).__module__)

    def warnings_for(self, found: Found) -> list[str]:
        return []
