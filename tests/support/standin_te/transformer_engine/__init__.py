"""A stand-in for Transformer Engine 2.21, which does not import without CUDA.

It has the names that Accelerate and the fixes use, and records what reaches them. Like the real
one, it refuses a card without FP8 and unfit shapes. It computes nothing in FP8.
"""
