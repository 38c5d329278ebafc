"""The kernels that `python -m numsparse` shows, each with its arguments and SciPy's way to the same result."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from numsparse.formats.format import COO, CSR, MAX_RANK, Dense, Scalar
from numsparse.frontend.traced import indices

i, j, k = indices("i j k")
_AXIS_NAMES = "ijklmnopqrst"[:MAX_RANK]
_WIDTH = 16


class Example(NamedTuple):
    title: str
    function: Callable[..., object]
    arguments: tuple[object, ...]
    scipy: Callable[[], object]


# mypy: disable-error-code="valid-type, misc, name-defined, operator"
def spmv(A: CSR[i, j], x: Dense[j]) -> Dense[i]:
    return A * x  # j is not in the result, so it is summed


def spmm(A: CSR[i, j], X: Dense[j, k]) -> Dense[i, k]:
    return A * X


def add(A: CSR[i, j], B: CSR[i, j]) -> CSR[i, j]:
    return A + B


def row_norms(A: CSR[i, j]) -> Dense[i]:
    return abs(A)


def _for_matrix(A: sp.csr_array) -> list[Example]:
    rng, columns = np.random.default_rng(0), A.shape[1]
    x, X = rng.random(columns), rng.random((columns, _WIDTH))
    B = A[:, np.roll(np.arange(columns), 1)].sorted_indices()
    return [
        Example("A @ x", spmv, (A, x), lambda: A @ x),
        Example(f"A @ X, {_WIDTH} columns", spmm, (A, X), lambda: A @ X),
        Example("A + B, B shifted a column", add, (A, B), lambda: A + B),
        Example("abs(A).sum(axis=1)", row_norms, (A,), lambda: abs(A).sum(axis=1)),
    ]


def _for_any_rank(T: sp.coo_array) -> list[Example]:
    axes = indices(" ".join(_AXIS_NAMES[: T.ndim]))
    x = np.random.default_rng(0).random(T.shape[-1])

    def weighted_sum(T: COO[axes], x: Dense[axes[-1]]) -> Scalar:
        return T * x  # all indices are summed

    def norm(T: COO[axes]) -> Scalar:
        return abs(T)

    return [
        Example("(T * x).sum()", weighted_sum, (T, x), lambda: (T.data * x[T.coords[-1]]).sum()),
        Example("abs(T).sum()", norm, (T,), lambda: abs(T).sum()),
    ]


def examples_for(data: sp.coo_array) -> list[Example]:
    """A few kernels that suit a matrix, a vector or a tensor."""
    if data.ndim > MAX_RANK:
        raise ValueError(f"the tensor has {data.ndim} axes; the limit is {MAX_RANK}")
    data.sum_duplicates()
    return _for_matrix(data.tocsr()) if data.ndim == 2 else _for_any_rank(data)
