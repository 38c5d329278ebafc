"""Whether a matrix's entries are sorted and unique, without telling SciPy.

SciPy keeps the answer in the matrix, and trusts it even after the user has changed the indices. So a jitted function
must leave no such flag that the plain one would not.
"""

import copy
import functools
import weakref

import numpy as np

from numsparse.lazy.memory import Matrix

_tidy: dict[int, weakref.ref[np.ndarray]] = {}  # index arrays by their ids, while they live


def _indices(matrix: Matrix) -> tuple[np.ndarray, ...]:
    return matrix.__dict__.get("coords") or (matrix.indptr, matrix.indices)


def is_tidy(matrix: Matrix) -> bool:
    """Of CSR, CSC, BSR or COO. For COO, False may mean that nobody knows."""
    indices = _indices(matrix)
    if id(indices[0]) in _tidy and id(indices[-1]) in _tidy:
        return True
    if matrix.format == "coo":
        return matrix.has_canonical_format
    if found := copy.copy(matrix).has_canonical_format:
        _remember(indices)
    return found


def _remember(indices: tuple[np.ndarray, ...]) -> None:
    for array in indices:
        _tidy[id(array)] = weakref.ref(array, functools.partial(_tidy.pop, id(array)))


def without_flags(result: Matrix) -> None:
    """Take them from a kernel's result, which is tidy."""
    _remember(_indices(result))
    result.__dict__.pop("_has_canonical_format", None)
    result.__dict__.pop("_has_sorted_indices", None)
    if result.format == "coo":
        result.has_canonical_format = False


def doubt(written: np.ndarray) -> None:
    """It may hold indices, and is about to change."""
    if written.dtype.kind == "i":
        _tidy.pop(id(written), None)
        _tidy.pop(id(written.base), None)
