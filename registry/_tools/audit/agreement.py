"""Whether a replacement's result is the original's, but for rounding."""

import cmath
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from registry._modules import ABSENT, inherited
from registry._tools.audit.isolation import (
    Incomparable,
    attributes,
    card_types,
    imported,
    is_a,
    is_its_attributes,
)

# The share of a result's magnitude by which it may be off. A kernel for a short type computes in
# a wider one and is off by a rounding or two. For the long types, the order of a sum counts.
_TOLERANCES = {"bfloat16": 2**-6, "float16": 2**-9, "float32": 2e-5, "float64": 1e-9}
_TOLERANCES |= {"complex32": 2**-9, "complex64": 2e-5, "complex128": 1e-9}
_FLOAT8 = 2**-2
_FILL = 1e4  # a number of this size that both results have is taken for a mask's fill
_ARRAYS = (("torch", "Tensor"), ("numpy", "ndarray"), ("numpy", "number"))


def is_array(value: object) -> bool:
    return any(is_a(value, *kind) for kind in _ARRAYS)


def _rounding(dtype: object) -> float:
    return _TOLERANCES.get(str(dtype).removeprefix("torch."), 0)


def rounding_of(arguments: Iterable[Any]) -> float:
    """A result is no more exact than the coarsest of the arguments, or than autocast's dtype."""
    dtypes = [value.dtype for value in arguments if is_array(value)]
    if torch := imported("torch"):
        casting = filter(torch.is_autocast_enabled, ("cpu", *card_types()))
        dtypes += map(torch.get_autocast_dtype, casting)
    return max(map(_rounding, dtypes), default=0)


class Judge:
    """Compares the results of one call. `given` are the manifest's tolerances, if it has any."""

    def __init__(self, given: Mapping[str, float], rounding: float) -> None:
        self.max_error: float | None = None  # among the finite numbers
        self._given = given
        self._rounding = rounding
        self._seen: dict[tuple[int, int], object] = {}

    def differences(self, found: Any, expected: Any, path: str) -> Iterator[str]:
        if (id(found), id(expected)) in self._seen:
            return
        self._seen[id(found), id(expected)] = found, expected
        kind = type(expected)
        if is_a(found, "torch", "Tensor") and is_a(expected, "torch", "Tensor"):
            yield from self._arrays(found, expected, path)  # a Parameter is as good as a Tensor
        elif type(found) is not kind:
            yield _unlike(path, "type", type(found).__name__, kind.__name__)
        elif is_array(expected):
            yield from self._arrays(found, expected, path)
        elif isinstance(expected, int | float | complex):
            yield from self._numbers(found, expected, path)
        elif isinstance(expected, Mapping):
            if found.keys() != expected.keys():
                yield _unlike(path, "keys", list(found), list(expected))
                return
            for key in expected:
                yield from self.differences(found[key], expected[key], f"{path}[{key!r}]")
        elif isinstance(expected, list | tuple | deque):
            if len(found) != len(expected):
                yield _unlike(path, "length", len(found), len(expected))
                return
            for index, pair in enumerate(zip(found, expected, strict=True)):
                yield from self.differences(*pair, f"{path}[{index}]")
        elif found is not expected:
            yield from self._objects(found, expected, path)

    def _objects(self, found: Any, expected: Any, path: str) -> Iterator[str]:
        has_equality = inherited(type(expected).__mro__[:-1], "__eq__") is not ABSENT
        with suppress(Exception):  # a dataclass of tensors cannot say
            if has_equality and (found == expected) is True:
                return
        if is_its_attributes(expected) and not isinstance(expected, Iterator):
            ours, theirs = attributes(found), attributes(expected)
            if ours.keys() != theirs.keys():
                yield _unlike(path, "attributes", sorted(ours), sorted(theirs))
                return
            for name in theirs:
                yield from self.differences(ours[name], theirs[name], f"{path}.{name}")
            if theirs or not has_equality:
                return
        if not has_equality:
            raise Incomparable(f"{path} is a {type(expected).__name__}")
        yield _unlike(path, "value", repr(found), repr(expected))

    def _numbers(self, found: Any, expected: Any, path: str) -> Iterator[str]:
        if isinstance(expected, int) or (cmath.isfinite(found) and cmath.isfinite(expected)):
            rounding = 0 if isinstance(expected, int) else _TOLERANCES["float64"]
            self._note(abs(found - expected))
            if abs(found - expected) <= self._allowed(abs(expected), abs(expected), rounding):
                return
        elif repr(found) == repr(expected):
            return
        yield _unlike(path, "value", found, expected)

    def _arrays(self, found: Any, expected: Any, path: str) -> Iterator[str]:
        for name in ("shape", "dtype", "device", "placements"):
            ours, theirs = getattr(found, name, None), getattr(expected, name, None)
            if ours != theirs:
                yield _unlike(path, name, ours, theirs)
                return
        is_float8 = "float8" in str(expected.dtype)
        rounding = _FLOAT8 if is_float8 else _rounding(expected.dtype)
        library = imported("torch" if is_a(expected, "torch", "Tensor") else "numpy")
        found, expected = _on_host(found, is_float8), _on_host(expected, is_float8)
        if 0 in expected.shape or (found == expected).all():
            self._note(0)
            return
        if not rounding and not self._given:
            yield f"{path} differs in {int((found != expected).sum())} of its elements"
        if getattr(expected.dtype, "kind", "f") not in "biufc":  # NumPy's text and objects
            return
        found, expected = _widened(found, rounding), _widened(expected, rounding)
        finite = library.isfinite(found) & library.isfinite(expected)
        if not (finite | (found == expected) | ((found != found) & (expected != expected))).all():
            yield f"{path} has NaN or infinity in other places than the original's"
        found, expected = library.where(finite, found, 0), library.where(finite, expected, 0)
        error, size = abs(found - expected), abs(expected)
        self._note(error.max())
        # A small number may be what is left of two large ones, so each is held against the
        # largest in its row. A mask's fill is no magnitude, and a short row says little.
        usual = library.where((size < _FILL) | (error > 0), size, 0)
        magnitude = library.maximum(library.amax(usual, -1)[..., None], usual.mean())
        if (error > self._allowed(size, library.maximum(magnitude, size), rounding)).any():
            yield f"{path} is off by up to {float(error.max()):.3g}"

    def _allowed(self, size: Any, magnitude: Any, rounding: float) -> Any:
        if self._given:
            return self._given.get("atol", 0) + self._given.get("rtol", 0) * size
        return magnitude * max(rounding, self._rounding) if rounding else 0

    def _note(self, error: Any) -> None:
        if cmath.isfinite(error):
            self.max_error = max(self.max_error or 0.0, float(error))


def _unlike(path: str, what: str, found: object, expected: object) -> str:
    return f"{path} has the {what} {found!s:.80}, and the original's {expected!s:.80}"


def _on_host(array: Any, is_float8: bool) -> Any:
    """With one dimension or more. Of a sharded tensor, this rank's part."""
    if not is_a(array, "torch", "Tensor"):
        return imported("numpy").atleast_1d(array)
    local = array.to_local() if hasattr(array, "to_local") else array
    host = imported("torch").atleast_1d(local.detach().cpu().to_dense())
    return host.float() if is_float8 else host


def _widened(array: Any, rounding: float) -> Any:
    """In a dtype in which a difference is neither rounded away nor wraps around."""
    library = imported("torch" if is_a(array, "torch", "Tensor") else "numpy")
    dtype = library.promote_types(array.dtype, library.float32 if rounding else library.float64)
    return library.asarray(array, dtype=dtype)
