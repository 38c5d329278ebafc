"""The entries of whatever `write` is given, taken without changing it or trusting its index arrays."""

import copy

import numpy as np

from numsparse.errors import FormatError
from numsparse.io.header import COMPLEX, INTEGER, REAL, UNSIGNED, Field
from numsparse.runtime.compat import SparseArray
from numsparse.storage.arrays import index_array
from numsparse.storage.checking import check_range, check_structure
from numsparse.storage.scipy_formats import from_scipy

Coordinates = tuple[np.ndarray, ...]


def field_for(values: np.ndarray) -> Field:
    """The kind of value that holds these exactly."""
    dtype = values.dtype
    if dtype.kind in "biu":
        return UNSIGNED if dtype.kind == "u" and dtype.itemsize == 8 else INTEGER
    if dtype.kind not in "fc":
        raise TypeError(f"data must hold numbers, not {dtype}")
    field = REAL if dtype.kind == "f" else COMPLEX
    if dtype.itemsize > field.dtype.itemsize:
        with np.errstate(all="ignore"):
            if not np.array_equal(values.astype(field.dtype), values, equal_nan=True):
                raise TypeError(f"data has {dtype} values that {field.dtype} cannot hold; convert it with astype")
    return field


def dense_entries(array: np.ndarray) -> tuple[Coordinates, np.ndarray]:
    """Every element but the plain zeros."""
    kept = array != 0
    if array.dtype.kind in "fc":
        kept |= np.signbit(array.real) | np.signbit(array.imag)
    return kept.nonzero(), array[kept]


def sparse_entries(data: SparseArray) -> tuple[Coordinates, np.ndarray]:
    if data.format in ("csr", "csc", "bsr"):
        # SciPy's `tocoo` writes out of bounds if these are corrupt. The values may be of a dtype that kernels lack.
        pattern = copy.copy(data)
        pattern.data = np.empty(data.data.shape, bool)
        check_structure(from_scipy(pattern, "data"), "data")
        pattern.indptr, count = data.indptr.astype(np.int64), int(data.indptr[-1])
        pattern.indices, pattern.data, data = data.indices[:count].astype(np.int64), data.data[:count], pattern
    coo = data.tocoo(copy=False)
    if len(coo.coords) != data.ndim or any(axis.shape != (coo.data.size,) for axis in (*coo.coords, coo.data)):
        raise FormatError("data has coordinate and value arrays of different lengths")
    for number, (axis, size) in enumerate(zip(coo.coords, data.shape, strict=True)):
        check_range(index_array(axis, f"data.coords[{number}]"), size, f"data.coords[{number}]")
    return tuple(coo.coords), coo.data
