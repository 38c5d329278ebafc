"""Whether a matrix's entries are sorted and unique, without telling SciPy.

SciPy keeps the answer in the matrix, and trusts it even after the user has changed the indices. So a jitted function
must leave no such flag that the plain one would not.
"""

import functools
import weakref

import numpy as np

from numsparse.lazy.memory import Matrix
from numsparse.runtime.compat import drop_order_flags, has_order_flags, peek_canonical
from numsparse.storage.checking import is_canonical
from numsparse.storage.tensor import as_packed_view

_MANY = 2**16  # entries, from which our own check is faster than SciPy's
_tidy: dict[int, weakref.ref[np.ndarray]] = {}  # index arrays by their ids, while they live


def is_tidy(matrix: Matrix, indices: tuple[np.ndarray, ...]) -> bool:
    """Of CSR, CSC, BSR or COO, with its index arrays. For COO, False may mean that nobody knows."""
    if id(indices[0]) in _tidy and id(indices[-1]) in _tidy:
        return True
    if matrix.format == "coo":
        return matrix.has_canonical_format
    is_long = len(indices[-1]) >= _MANY and matrix.format != "bsr" and not has_order_flags(matrix)
    if found := (is_long and is_canonical(as_packed_view(matrix, "a matrix"))) or peek_canonical(matrix):
        _remember(indices)
    return found


def _remember(indices: tuple[np.ndarray, ...]) -> None:
    for array in indices:
        _tidy[id(array)] = weakref.ref(array, functools.partial(_tidy.pop, id(array)))


def without_flags(result: Matrix) -> None:
    """Take them from a kernel's result, which is tidy."""
    _remember(result.coords if result.format == "coo" else (result.indptr, result.indices))
    drop_order_flags(result)
    if result.format == "coo":
        result.has_canonical_format = False


def doubt(written: np.ndarray) -> None:
    """It may hold indices, and is about to change."""
    if written.dtype.kind == "i":
        _tidy.pop(id(written), None)
        _tidy.pop(id(written.base), None)
