"""The fast way into a kernel: for each common argument type, a key to look the call up by, and the host's buffers.

A probe trusts nothing. A key finds only what the general path prepared for equal shapes and dtypes, and compiled code
refuses arrays of any other layout, which sends the call back to the general path.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from numsparse.calls.binding import fields_of
from numsparse.runtime.compat import SparseArray, shape_of
from numsparse.storage.tensor import Tensor

# What a probe raises for something unusual.
PROBE_ERRORS = (KeyError, AttributeError, TypeError, IndexError, OverflowError, MemoryError)
Probed = tuple[object, tuple[Any, ...]]  # the buffers are whatever a foreign object holds


def _ndarray(array: np.ndarray) -> Probed:
    return (array.shape, array.dtype), (array.ravel(),)


def _compressed(matrix: SparseArray) -> Probed:
    pos, crd, values = matrix.indptr, matrix.indices, matrix.data
    count = len(values)
    key = (
        type(matrix), shape_of(matrix), len(pos), count == len(crd), count.bit_length(),
        pos.dtype, crd.dtype, values.dtype, type(values),
    )  # fmt: skip
    return key, (pos, crd, values, False)


def _blocks(matrix: SparseArray) -> Probed:
    key, (pos, crd, values, checked) = _compressed(matrix)
    return (key, values.shape[1:]), (pos, crd, values.ravel(), checked)


def _coordinates(matrix: SparseArray) -> Probed:
    coords, values = matrix.coords, matrix.data
    count = len(values)
    columns = tuple([(column.dtype, column.shape == values.shape) for column in coords])
    key = type(matrix), shape_of(matrix), count.bit_length(), values.dtype, values.ndim, type(values), columns
    return key, (np.array((0, count), coords[0].dtype), *coords, values, False)


def _tensor(tensor: Tensor) -> Probed:
    if tensor.probed is None:
        packed = tensor.packed
        view = tuple((axis.extent, axis.stride > 0) for axis in packed.view)
        dtypes = (array.dtype for array in (*packed.arrays, packed.values))
        kind = repr(packed.format), packed.format.host.value, *dtypes
        tensor.probed = (*kind, packed.shape, len(packed.values).bit_length(), view), fields_of(packed)
    return tensor.probed


def _number(value: complex) -> Probed:
    return type(value), (value,)


def _integer(value: int) -> Probed:
    if not -(2**63) <= value < 2**63:
        raise OverflowError
    return type(value), (int(value),)


PROBES: dict[type, Callable[..., Probed]] = {
    np.ndarray: _ndarray,
    Tensor: _tensor,
    **dict.fromkeys((sp.csr_array, sp.csr_matrix, sp.csc_array, sp.csc_matrix), _compressed),
    **dict.fromkeys((sp.bsr_array, sp.bsr_matrix), _blocks),
    **dict.fromkeys((sp.coo_array, sp.coo_matrix), _coordinates),
    **dict.fromkeys((float, complex, bool, np.float64, np.float32), _number),
    **dict.fromkeys((int, np.int64, np.int32), _integer),
}
