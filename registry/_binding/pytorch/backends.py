"""The modules that rebind torch's functions as they are imported. Patches go on top of theirs."""

from functools import cache

from registry._modules import is_loading

backends: set[str] = set()  # empty until a patch has a target in torch


@cache
def find_backends() -> None:
    from importlib.metadata import entry_points

    for entry in entry_points(group="torch.backends"):
        backends.add(entry.module.partition(".")[0])
    # Older releases of torch_npu declare nothing. Its second module is imported apart, and later.
    backends.update(["torch_npu", "torch_npu.contrib.transfer_to_npu"])


def unfinished_import() -> str | None:
    """Torch or a device backend, while its import may yet rebind torch's functions."""
    return next(filter(is_loading, ("torch", *backends)), None)
