"""Who holds which patches, and what they are told. The state of the process lives here."""
