"""An unfinished import that a binding has to wait for."""

import sys
from typing import NamedTuple

from registry._binding.core.authors import homes
from registry._modules import is_loading, namespace, package_of


class Blocker(NamedTuple):
    """An import in progress that has to get further: to this name, or else to its end."""

    module: str
    name: str | None = None

    def is_cleared(self) -> bool:
        if not is_loading(self.module):
            return True
        return self.name is not None and is_settled(self.module, self.name)


def is_settled(module: str, name: str) -> bool:
    """Whether an unfinished module has the name, and not just as an import that it may redefine."""
    names = namespace(sys.modules.get(module))
    if name not in names:
        return False
    definers = homes(names[name], None) if callable(names[name]) else set()
    return not definers or any(package_of(str(one)) == package_of(module) for one in definers)
