def apply_llama3_scaling(freqs):
    return __name__
