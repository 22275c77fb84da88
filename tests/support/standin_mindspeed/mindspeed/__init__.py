"""A stand-in for MindSpeed 0.15.3, written from its behaviour. It needs the stand-in apex.

It has the two faults that the `npu-megatron` profile cures, and patches Megatron the way MindSpeed
does. It computes no attention.
"""
