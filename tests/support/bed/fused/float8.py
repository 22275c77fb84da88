"""torch._scaled_mm. Ascend's own kernel refuses it on chips before the 950."""

from tests.support.bed import card


def scaled_mm(x, mat2, scale_a, scale_b, bias):
    card.require(not card.chip().startswith("Ascend950DT"), "_scaled_mm runs on another 950")
    product = (x.float() * scale_a) @ (mat2.float() * scale_b)
    return product if bias is None else product + bias
