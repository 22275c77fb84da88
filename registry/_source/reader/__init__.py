"""What a dotted name stands for, read from source without importing any of it, for `check`."""
