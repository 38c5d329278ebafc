"""The fast way into a kernel: for each common argument type, a key to look the call up by, and the host's buffers.

A probe trusts nothing. A key finds only what the general path prepared for equal types, and compiled code
refuses arrays of any other layout, which sends the call back to the general path.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from numsparse.calls.binding import fields_of
from numsparse.calls.size_estimates import entry_count
from numsparse.runtime.compat import SparseArray, shape_of
from numsparse.storage.scipy_formats import diagonal_arrays, suits_loops
from numsparse.storage.strided import FEWEST_IN_PLACE, as_it_lies
from numsparse.storage.tensor import Tensor

# What a probe raises for something unusual.
PROBE_ERRORS = (KeyError, AttributeError, TypeError, ValueError, IndexError, OverflowError, MemoryError)
Key = tuple[Any, ...]  # a shape, a count of entries, and then the kind: all else, which must also decide the rank
Probed = tuple[Key, tuple[Any, ...]]  # the buffers are whatever a foreign object holds


def _ndarray(array: np.ndarray) -> Probed:
    if array.size >= FEWEST_IN_PLACE and (held := as_it_lies(array)):
        signs = tuple([(axis.stride > 0) - (axis.stride < 0) for axis in held.view])
        return (array.shape, 0, array.dtype, held.format.order, signs), fields_of(held)
    return (array.shape, 0, array.dtype, array.ndim), (array.ravel(),)


def _compressed(by_rows: bool) -> Callable[[SparseArray], Probed]:
    def probe(matrix: SparseArray) -> Probed:
        rows, columns = shape = shape_of(matrix)
        pos, crd, values = matrix.indptr, matrix.indices, matrix.data
        count = len(values)
        if len(pos) != (rows if by_rows else columns) + 1 or len(crd) != count:
            raise ValueError
        return (shape, count, type(matrix), pos.dtype, crd.dtype, values.dtype, type(values)), (pos, crd, values, False)

    return probe


def _blocks(matrix: SparseArray) -> Probed:
    rows, columns = shape = shape_of(matrix)
    pos, crd, values = matrix.indptr, matrix.indices, matrix.data
    count, height, width = values.shape
    if (len(pos) - 1) * height != rows or not width or columns % width or len(crd) != count:
        raise ValueError
    key = shape, values.size, type(matrix), pos.dtype, crd.dtype, values.dtype, type(values), height, width
    return key, (pos, crd, values.ravel(), False)


def _diagonals(matrix: SparseArray) -> Probed:
    shape, offsets, values = shape_of(matrix), matrix.offsets, matrix.data
    arrays = diagonal_arrays(offsets.tobytes(), offsets.dtype, values.shape, shape)
    kind = type(matrix), arrays[0].dtype, offsets.ndim, values.dtype, type(values), suits_loops(shape, values)
    return (shape, values.size, *kind), (*arrays, values.ravel(), True)


def _coordinates(matrix: SparseArray) -> Probed:
    shape, coords, values = shape_of(matrix), matrix.coords, matrix.data
    count = len(values)
    columns = tuple([(column.dtype, column.shape == values.shape) for column in coords])
    key = shape, count, len(shape), type(matrix), values.dtype, values.ndim, type(values), columns
    return key, (np.array((0, count), coords[0].dtype), *coords, values, False)


def _tensor(tensor: Tensor) -> Probed:
    if tensor.probed is None:
        packed = tensor.packed
        view = tuple(axis.stride > 0 for axis in packed.view)
        dtypes = (array.dtype for array in (*packed.arrays, packed.values))
        kind = repr(packed.format), packed.format.host.value, len(packed.shape), *dtypes
        tensor.probed = (packed.shape, entry_count(packed), *kind, view), fields_of(packed)
    return tensor.probed


def _number(value: complex) -> Probed:
    return ((), 0, type(value)), (value,)


def _integer(value: int) -> Probed:
    if not -(2**63) <= value < 2**63:
        raise OverflowError
    return ((), 0, type(value)), (int(value),)


PROBES: dict[type, Callable[..., Probed]] = {
    np.ndarray: _ndarray,
    Tensor: _tensor,
    **dict.fromkeys((sp.csr_array, sp.csr_matrix), _compressed(by_rows=True)),
    **dict.fromkeys((sp.csc_array, sp.csc_matrix), _compressed(by_rows=False)),
    **dict.fromkeys((sp.bsr_array, sp.bsr_matrix), _blocks),
    **dict.fromkeys((sp.dia_array, sp.dia_matrix), _diagonals),
    **dict.fromkeys((sp.coo_array, sp.coo_matrix), _coordinates),
    **dict.fromkeys((float, complex, bool, np.float64, np.float32), _number),
    **dict.fromkeys((int, np.int64, np.int32), _integer),
}
