"""A stand-in for Megatron-LM, which hides the installed megatron-core."""
