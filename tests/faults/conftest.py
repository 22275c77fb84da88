import os
import sys

import pytest


@pytest.fixture
def snapshot():
    """The identity of every binding in some modules and their classes, and the process's tables."""

    def take(*prefixes):
        bindings = {}
        for name, module in list(sys.modules.items()):
            if name.startswith(prefixes):
                for key, value in vars(module).items():
                    bindings[name, key] = id(value), value
                    if issubclass(type(value), (type, dict)) and not key.startswith("__"):
                        members = value if isinstance(value, dict) else vars(value)
                        bindings.update(((name, key, m), (id(v), v)) for m, v in members.items())
        return bindings, dict(sys.modules), list(sys.meta_path), dict(os.environ)

    return take
