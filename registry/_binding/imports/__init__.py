"""Hearing of imports, and importing a replacement in the middle of one."""
