"""Tiny values on which NumPy and SciPy show what they would do."""

import numpy as np

from numsparse.lazy.kinds import Kind, Value
from numsparse.lazy.memory import Matrix

_LENGTH = 4


def specimen(kind: Kind, example: Value) -> Value:
    """A tiny value of a kind. A number keeps the sign of the `example`, as SciPy refuses or warns by that."""
    if not kind.ndim:
        return kind.cls(max(-1, min(int(example), 2))) if kind.dtype.kind in "iu" else example
    dense = np.ones([1 if unit else _LENGTH for unit in kind.units], kind.dtype, "F" if kind.fortran else "C")
    if not kind.format:
        return dense.view(kind.cls)
    found = kind.cls(dense)
    if kind.format == "dia":
        return found
    times, index = 1 + kind.untidy, np.int64 if kind.wide else np.int32
    found.data = np.repeat(found.data, times, axis=0)
    if kind.format == "coo":
        found.coords = tuple(np.repeat(axis, times).astype(index) for axis in found.coords)
    else:
        found.indices, found.indptr = np.repeat(found.indices, times).astype(index), times * found.indptr.astype(index)
    found.has_canonical_format = not kind.untidy
    return found


def is_untidy(matrix: Matrix) -> bool:
    """Whether the entries of a specimen are in fact out of order, or repeated."""
    if matrix.format == "coo":
        return bool((np.diff(np.ravel_multi_index(matrix.coords, matrix.shape)) <= 0).any())
    return matrix.format != "dia" and not matrix.copy().has_canonical_format
