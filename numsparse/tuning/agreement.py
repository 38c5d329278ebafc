"""Whether two results are the same up to rounding, in memory that follows their stored entries."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from numsparse.formats.format import COO
from numsparse.runtime.sorting import run_starts
from numsparse.storage.checking import canonical
from numsparse.storage.packed import Packed, convert, dense_array, entries
from numsparse.storage.tensor import as_packed_view


def _aligned(first: Packed, second: Packed) -> tuple[np.ndarray, np.ndarray]:
    """The values of both, at each place where either has an entry."""
    if first.format.is_dense or second.format.is_dense:
        return dense_array(first).ravel(), dense_array(second).ravel()
    listed = COO.of_rank(len(first.shape))
    (here, left), (there, right) = (entries(convert(tensor, listed)) for tensor in (first, second))
    if all(map(np.array_equal, here, there)):
        return left, right
    columns = [np.concatenate(pair) for pair in zip(here, there, strict=True)]
    order = np.lexsort(columns)
    starts = run_starts([column[order] for column in columns])
    padded = (
        np.concatenate((left, np.zeros_like(right, left.dtype))),
        np.concatenate((np.zeros_like(left, right.dtype), right)),
    )
    return np.add.reduceat(padded[0][order], starts), np.add.reduceat(padded[1][order], starts)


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


def difference(found: object, expected: Any) -> str | None:
    """How two results, or tuples of results, differ; None if they agree. Absent entries count as zeros."""
    if isinstance(found, tuple) or isinstance(expected, tuple):
        if not (isinstance(found, tuple) and isinstance(expected, tuple) and len(found) == len(expected)):
            return "the number of results differs"
        return next(filter(None, map(difference, found, expected)), None)
    if isinstance(found, np.matrix) and np.ndim(expected) == 1:
        found = found.A1
    try:
        first, second = (canonical(as_packed_view(value, "the result"), "the result") for value in (found, expected))
    except TypeError as error:
        return str(error)
    if first.shape != second.shape:
        return f"the shape is {first.shape}, not {second.shape}"
    return _value_difference(*_aligned(first, second))
