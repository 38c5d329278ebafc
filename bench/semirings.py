"""SpMV and SpMM in other semirings and dtypes. SciPy has few of these, so its ways serve only to check ours."""

import functools
import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import numsparse as ns
from bench import kernels
from bench.jobs_scipy import Array, Matrix
from bench.operands import as_complex, as_integers
from numsparse import CSR, Dense

i, j, k = ns.indices("i j k")


class Semiring(NamedTuple):
    """`operands` converts the arguments of the float product."""

    title: str
    spmv: Callable[..., object]
    spmm: Callable[..., object]
    reference: Callable[[Matrix, Array], Array]
    operands: Callable[..., tuple[object, ...]] = lambda *operands: operands


def _products(reduced: Callable[..., object]) -> tuple[Callable[..., object], Callable[..., object]]:
    def spmv(A: CSR[i, j], x: Dense[j]) -> Dense[i]:
        return reduced(A, x)

    def spmm(A: CSR[i, j], X: Dense[j, k]) -> Dense[i, k]:
        return reduced(A, X)

    return spmv, spmm


def _by_rows(add: np.ufunc, multiply: np.ufunc, of_nothing: float, A: Matrix, X: Array) -> Array:
    terms, filled = multiply(X[A.indices].T, A.data).T, np.diff(A.indptr) > 0
    result = np.full((A.shape[0], *X.shape[1:]), of_nothing, terms.dtype)
    result[filled] = add.reduceat(terms, A.indptr[:-1][filled])
    return result


SEMIRINGS = [
    Semiring(
        "max-times",
        *_products(lambda A, x: ns.max(A * x, over=j)),
        functools.partial(_by_rows, np.maximum, np.multiply, 0),
    ),
    Semiring(
        "min-plus",
        *_products(lambda A, x: ns.min(A + x, over=j, where=ns.stored(A))),
        functools.partial(_by_rows, np.minimum, np.add, np.inf),
    ),
    Semiring(
        "or-and",
        *_products(lambda A, x: ns.any(A & x, over=j)),
        operator.matmul,
        lambda A, x: (A.astype(bool), x > 0.9),
    ),
    Semiring("int64", kernels.spmv, kernels.spmm, operator.matmul, as_integers),
    Semiring("complex128", kernels.spmv, kernels.spmm, operator.matmul, as_complex),
]
