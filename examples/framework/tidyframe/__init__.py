"""A framework that patches the standard library as it is imported."""

import registry

# A registry of its own, so that a user's `registry.revert()` leaves the framework working.
patches = registry.Registry()
patches.apply(manifest="tidyframe:patches.yaml")
