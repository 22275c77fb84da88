"""`migrate`: a manifest from the registration calls in source that is never run."""
