"""Which releases the tests run on. `make test-stacks` runs them on older ones too."""

from importlib.metadata import version

import pytest
from packaging.specifiers import SpecifierSet
from packaging.version import Version


def has(package, specifier):
    return Version(version(package)).base_version in SpecifierSet(specifier)


def needs(package, specifier, reason):
    """A mark that skips a test on other releases of the package."""
    return pytest.mark.skipif(not has(package, specifier), reason=reason)
