"""What PyTorch needs, so that it runs what is bound, once, and not what was there before."""
