"""Who else holds a patched object: aliases, objects on the heap, mocks and wrappers."""
