"""From a manifest to a plan: which patches apply here, and why not the others."""
