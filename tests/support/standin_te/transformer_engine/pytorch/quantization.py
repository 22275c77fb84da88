from contextlib import contextmanager

compute_capability = (9, 0)  # of the card that it pretends to have
_recipes = [None]


def check_fp8_support():
    supported = compute_capability >= (8, 9)
    return supported, "" if supported else "FP8 needs compute capability 8.9"


def check_mxfp8_support():
    supported = (10, 0) <= compute_capability < (12, 0)
    return supported, "" if supported else "MXFP8 needs compute capability 10.0"


def current_recipe():
    return _recipes[-1]


class FP8GlobalStateManager:
    @staticmethod
    def is_fp8_enabled():
        return current_recipe() is not None


@contextmanager
def fp8_autocast(enabled=True, fp8_recipe=None):
    supported, reason = check_fp8_support()
    assert supported or not enabled, reason
    _recipes.append(fp8_recipe if enabled else None)
    try:
        yield
    finally:
        _recipes.pop()
