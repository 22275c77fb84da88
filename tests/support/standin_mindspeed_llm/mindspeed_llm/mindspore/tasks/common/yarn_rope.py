def yarn_linear_ramp_mask(min_, max_, dim):
    return __name__
