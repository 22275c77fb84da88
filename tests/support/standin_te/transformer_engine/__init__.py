"""A stand-in for Transformer Engine, which does not import without CUDA.

It has the names that Accelerate uses, and records what reaches them. It computes nothing in FP8.
"""
