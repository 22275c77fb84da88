from functools import wraps


def get_batch_wrapper(get_batch_fn):
    return wraps(get_batch_fn)(lambda *args: f"spans:{get_batch_fn(*args)}")
