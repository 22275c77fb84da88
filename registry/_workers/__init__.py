"""Giving other processes the same patches, and checking that they have them."""
