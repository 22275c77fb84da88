"""From patches to live objects. `binder.py` is the way in, and docs/architecture.md the guide."""
