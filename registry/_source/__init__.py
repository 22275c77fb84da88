"""Python as text, which is never imported: for edits, for `like`, and for `check`."""
