"""The entries of whatever `write` is given, taken without changing it or trusting its index arrays."""

import numpy as np

from numsparse.errors import FormatError
from numsparse.io.header import COMPLEX, INTEGER, REAL, UNSIGNED, Field
from numsparse.runtime.compat import SparseArray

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
        coords, values = _compressed_entries(data)
    else:
        coo = data if data.format == "coo" else data.tocoo()
        coords, values = tuple(coo.coords), coo.data
    if len(coords) != data.ndim or any(axis.shape != (values.size,) for axis in (*coords, values)):
        raise FormatError("data has coordinate and value arrays of different lengths")
    for axis, size in zip(coords, data.shape, strict=True):
        _check_coordinates(axis, size)
    return coords, values


def _check_coordinates(axis: np.ndarray, size: int) -> None:
    if axis.size and (axis.dtype.kind not in "iu" or axis.min() < 0 or int(axis.max()) >= size):
        raise FormatError(f"data has coordinates that are not integers from 0 to {size - 1}")


def _compressed_entries(data: SparseArray) -> tuple[Coordinates, np.ndarray]:
    # SciPy's `tocoo` writes out of bounds when `indptr` is corrupt.
    height, width = data.blocksize if data.format == "bsr" else (1, 1)
    slices = 1 if data.ndim == 1 else data.shape[data.format == "csc"] // height
    indptr = data.indptr.astype(np.int64)
    if (
        indptr.shape != (slices + 1,)
        or indptr[0] != 0
        or (indptr[1:] < indptr[:-1]).any()
        or indptr[-1] > min(len(data.indices), len(data.data))
    ):
        raise FormatError("data has an indptr that does not match its shape and entries")
    outer = np.repeat(np.arange(slices), np.diff(indptr))
    inner, values = data.indices[: indptr[-1]], data.data[: indptr[-1]]
    if data.format == "bsr":
        _check_coordinates(inner, data.shape[1] // width)
        rows, columns = np.indices((height, width)).reshape(2, -1)
        outer = (outer[:, None] * height + rows).ravel()
        inner = (inner.astype(np.int64)[:, None] * width + columns).ravel()
        values = values.ravel()
    return ((inner,) if data.ndim == 1 else (inner, outer) if data.format == "csc" else (outer, inner)), values
