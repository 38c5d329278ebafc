"""Giving a BSR or DIA result the blocks or diagonals of an operand, so that their `data` line up."""

import numpy as np
import scipy.sparse as sp

from numsparse.runtime.compat import SparseArray
from numsparse.runtime.sorting import row_numbers

PADDED_CLASSES = sp.bsr_array, sp.bsr_matrix, sp.dia_array, sp.dia_matrix


def _block_numbers(matrix: SparseArray) -> np.ndarray:
    return row_numbers(matrix.indptr, np.int64) * (matrix.shape[1] // matrix.blocksize[1]) + matrix.indices


def stored_like(result: SparseArray, operand: object) -> SparseArray:
    """A result that has no entry beyond the operand's. It stays as it is unless that is tidy and of its format."""
    if not isinstance(operand, SparseArray) or operand.format != result.format:
        return result
    data = np.zeros(operand.data.shape, result.dtype)
    if result.format == "dia":
        places, width = operand.offsets.tolist(), min(data.shape[1], result.data.shape[1])
        data[list(map(places.index, result.offsets)), :width] = result.data[:, :width]
        return type(result)((data, operand.offsets.copy()), shape=result.shape)
    blocks = _block_numbers(operand)
    if operand.blocksize != result.blocksize or (np.diff(blocks) <= 0).any():
        return result
    data[np.searchsorted(blocks, _block_numbers(result))] = result.data
    return type(result)((data, operand.indices.copy(), operand.indptr.copy()), shape=result.shape)
