"""How far two numbers, or two arrays, are apart, in units of what rounding explains."""

import cmath
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from registry._tools.audit.isolation import imported
from registry._tools.audit.objects import is_array, is_tensor

# The share of its scale by which a number may be off. A kernel for a short type computes in a
# wider one and is off by a rounding or two. For the long types, the order of a sum counts.
_ROUNDING = {
    "float8_e4m3": 2**-3,
    "float8": 2**-2,
    "bfloat16": 2**-6,
    "float16": 2**-9,
    "float32": 2e-5,
    "float64": 1e-9,
    "complex32": 2**-9,
    "complex64": 2e-5,
    "complex128": 1e-9,
}
_FILL = 1e4  # a number of this size that both arrays have is taken for a mask's fill
_LINE = 16  # numbers that a row or a column needs for its mean to say something
_BLOCK = 2**20  # numbers that are measured at a time: the weights of experts take gigabytes


class Tolerance(NamedTuple):
    rounding: float  # that of the coarsest dtype which the call computes in
    given: Mapping[str, float]  # the manifest's `rtol` and `atol`, which hold instead


class Distance(NamedTuple):
    """`worst`, `worst_line` and `mean` are multiples of the tolerance: up to 1 is within it."""

    error: float = 0  # the largest absolute one among finite numbers
    worst: float = 0  # of one number
    worst_line: float = 0  # the mean of one row, or of one column
    mean: float = 0
    words: str = ""  # what to say of it after its path, if it is too far


def rounding_of(dtypes: Iterable[object]) -> float:
    """That of a computation with these dtypes. Numbers are stored in float8, but not summed."""
    return min(max(map(_own_rounding, dtypes), default=0), _ROUNDING["bfloat16"])


def _own_rounding(dtype: object) -> float:
    """It is 0 for integers."""
    name = str(dtype).removeprefix("torch.")
    return next((share for start, share in _ROUNDING.items() if name.startswith(start)), 0)


def distance(found: Any, expected: Any, tolerance: Tolerance, before: Any = None) -> Distance:
    """`before` is what an array held before the call wrote to it."""
    if not is_array(expected):
        return _between_numbers(found, expected, tolerance)
    if getattr(expected.dtype, "kind", "f") not in "biufc":  # NumPy's text and objects
        unequal = int((found != expected).sum())
        return Distance(worst=math.inf if unequal else 0, words=f"differs in {unequal} elements")

    own = _own_rounding(expected.dtype)
    if own:  # integers are exact, whatever else the call computes in
        tolerance = tolerance._replace(rounding=max(own, tolerance.rounding))
    else:
        tolerance = tolerance._replace(rounding=0)
    parts = []
    for block in _blocks([found, expected] if before is None else [found, expected, before]):
        part = _between_blocks(tolerance, *block)
        if part.words:
            return part
        parts.append(part)
    if not parts:
        return Distance()
    error = max(part.error for part in parts)
    return Distance(
        error,
        worst=max(part.worst for part in parts),
        worst_line=max(part.worst_line for part in parts),
        mean=sum(part.mean for part in parts) / len(parts),
        words=f"is off by up to {error:.3g}",
    )


def _between_numbers(found: Any, expected: Any, tolerance: Tolerance) -> Distance:
    if found == expected or repr(found) == repr(expected):  # NaN is not equal to itself
        return Distance()
    words = f"has the value {found}, and the original's {expected}"
    if not (cmath.isfinite(found) and cmath.isfinite(expected)):
        return Distance(worst=math.inf, words=words)
    if tolerance.given:
        allowed = tolerance.given.get("atol", 0) + tolerance.given.get("rtol", 0) * abs(expected)
    elif isinstance(expected, int):
        allowed = 0
    else:
        allowed = max(_ROUNDING["float64"], tolerance.rounding) * abs(expected)
    error = float(abs(found - expected))
    share = error / allowed if allowed else math.inf
    return Distance(error, worst=share, mean=share, words=words)


def _blocks(arrays: list[Any]) -> Iterator[list[Any]]:
    """The same rows of each array, on the host. A row runs along the last dimension."""
    library = _library(arrays[0])
    if is_tensor(arrays[0]):
        from registry._tools.audit.tensors import on_host

        arrays = [on_host(array) for array in arrays]
    arrays = [library.atleast_1d(array) for array in arrays]
    if 0 in arrays[0].shape:
        return
    width = arrays[0].shape[-1]
    tables = [array.reshape(-1, width) for array in arrays]
    rows = len(tables[0])
    count = math.ceil(rows / max(_BLOCK // width, _LINE))
    height = math.ceil(rows / count)  # so that the last block is as large as the others, or nearly
    for top in range(0, rows, height):
        yield [table[top : top + height] for table in tables]


def _between_blocks(
    tolerance: Tolerance, found: Any, expected: Any, before: Any = None
) -> Distance:
    """It has `words` only for a difference that no tolerance allows."""
    library = _library(expected)
    dtype = expected.dtype
    if "float8" in str(dtype):  # torch computes little in it
        found, expected = found.float(), expected.float()
    if (found == expected).all():
        return Distance()
    is_exact = not (tolerance.rounding or tolerance.given)
    unequal = int((found != expected).sum()) if is_exact else 0

    found, expected = _widened(found), _widened(expected)
    finite = library.isfinite(found) & library.isfinite(expected)
    both_nan = library.isnan(found) & library.isnan(expected)
    if not (finite | both_nan | (found == expected)).all():
        words = "has NaN or infinity in other places than the original's"
        return Distance(worst=math.inf, words=words)
    found = library.where(finite, found, 0)
    expected = library.where(finite, expected, 0)
    error = abs(found - expected)
    size = abs(expected)
    if is_exact:
        return Distance(
            float(error.max()), math.inf, words=f"differs in {unequal} elements or more"
        )

    if tolerance.given:
        allowed = tolerance.given.get("atol", 0) + tolerance.given.get("rtol", 0) * size
    elif before is None:
        allowed = tolerance.rounding * _scale(size, error)
    else:
        # An optimizer's step is far smaller than the weight, and a wrong one must still show. So
        # the change is what may be off, beyond the rounding of the sum.
        change = library.fmin(abs(expected - _widened(before)), size)
        allowed = tolerance.rounding * _scale(change, error) + library.finfo(dtype).eps * size
    shares = error / library.where(allowed > 0, allowed, 1)
    shares = library.where((allowed > 0) | (error == 0), shares, math.inf)
    lines = [shares.mean(axis=axis).max() for axis in (0, 1) if shares.shape[axis] >= _LINE]
    worst_line = float(max(lines, default=0))
    return Distance(float(error.max()), float(shares.max()), worst_line, float(shares.mean()))


def _scale(size: Any, error: Any) -> Any:
    """The magnitude against which each number's error is held.

    A small number may be what is left of two large ones, so its scale is at least what is typical
    for its row and its column. That is their geometric mean, which a few huge numbers hardly move.
    """
    library = _library(size)
    counts = (size > 0) & ((size < _FILL) | (error > 0))
    if not counts.any():
        return size
    logarithms = library.log(library.where(counts, size, 1))
    overall = logarithms.sum() / counts.sum()

    def above_overall(axis: int) -> Any:
        """How many times larger than the whole block each row or column is, and at least 1."""
        count = counts.sum(axis=axis, keepdims=True)
        excess = logarithms.sum(axis=axis, keepdims=True) - overall * count
        return library.exp((excess / count.clip(min=1)).clip(min=0))

    # For normally distributed numbers, twice the geometric mean is about the standard deviation.
    typical = library.exp(overall) * above_overall(1) * above_overall(0).clip(min=2)
    return library.maximum(size, library.minimum(typical, size.max()))


def _widened(array: Any) -> Any:
    """In a dtype in which a difference is neither rounded away nor wraps around."""
    library = _library(array)
    if "float8" in str(array.dtype):
        return array.float()
    at_least = library.float32 if rounding_of([array.dtype]) else library.float64
    dtype = library.promote_types(array.dtype, at_least)
    return array.to(dtype) if is_tensor(array) else array.astype(dtype)


def _library(array: Any) -> Any:
    return imported("torch" if is_tensor(array) else "numpy")
