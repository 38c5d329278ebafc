"""Whether two results are the same up to rounding, in memory that follows their stored entries."""

import math
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from numsparse.formats.format import COO
from numsparse.storage.checking import canonical
from numsparse.storage.packed import Packed, convert, dense_array, entries, pack
from numsparse.storage.tensor import as_packed_view


def _aligned(first: Packed, second: Packed) -> tuple[np.ndarray, np.ndarray]:
    """The values of both, wherever either has an entry."""
    if first.format.is_dense or second.format.is_dense:
        return dense_array(first).ravel(), dense_array(second).ravel()
    listed = COO.of_rank(len(first.shape))
    (here, left), (there, right) = (entries(convert(tensor, listed)) for tensor in (first, second))
    if all(map(np.array_equal, here, there)):
        return left, right
    # Each gets a zero at the other's entries, and packing sums what falls together.
    columns = [np.concatenate(pair) for pair in zip(here, there, strict=True)]
    padded = np.pad(left, (0, len(right))), np.pad(right, (len(left), 0))
    left, right = (pack(listed, first.shape, columns, values, np.int32).values for values in padded)
    return left, right


def _value_difference(found: np.ndarray, expected: np.ndarray) -> str | None:
    rounding = [float(np.finfo(values.dtype).eps) for values in (found, expected) if values.dtype.kind in "fc"]
    with np.errstate(all="ignore"):
        if rounding:
            # Sums in another order cancel differently, so the error is held against the largest value.
            scale = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
            same = np.isclose(found, expected, rtol=0, atol=math.sqrt(max(rounding)) * scale, equal_nan=True)
        else:
            same = found == expected
    if same.all():
        return None
    first = int(np.argmin(same))
    return f"{len(same) - same.sum():,} of {len(same):,} values differ, such as {found[first]} for {expected[first]}"


def difference(found: object, expected: object) -> str | None:
    """How two results, or tuples, lists or dicts of them, differ; None if they agree. Absent entries count as zeros."""
    if isinstance(found, dict) and isinstance(expected, dict):
        same_keys = found.keys() == expected.keys()
        return difference(tuple(found.values()), tuple(map(expected.get, found))) if same_keys else "the keys differ"
    if isinstance(found, list) and isinstance(expected, list):
        return difference(tuple(found), tuple(expected))
    if isinstance(found, str | None) or isinstance(expected, str | None):
        return None if type(found) is type(expected) and found == expected else f"{found!r:.40} is not {expected!r:.40}"
    if isinstance(found, tuple) or isinstance(expected, tuple):
        if not (isinstance(found, tuple) and isinstance(expected, tuple) and len(found) == len(expected)):
            return "the number of results differs"
        return next(filter(None, map(difference, found, expected)), None)
    if isinstance(found, np.matrix) and np.ndim(cast(ArrayLike, expected)) == 1:
        found = found.A1
    try:
        first, second = (canonical(as_packed_view(value, "the result"), "the result") for value in (found, expected))
    except TypeError as error:
        return str(error)
    if first.shape != second.shape:
        return f"the shape is {first.shape}, not {second.shape}"
    return _value_difference(*_aligned(first, second))
