recomputes = False  # the stand-in's `checkpoint` enters the autocast, and so has no need to set it


def in_fp8_activation_recompute_phase():
    return recomputes
