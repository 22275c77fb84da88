"""What a dotted name stands for, read from Python source without importing any of it."""
