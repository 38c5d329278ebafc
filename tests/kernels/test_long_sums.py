"""Float32 and complex64 sums keep five digits at any length, wherever their terms are added up."""

import numpy as np
import pytest
import scipy.sparse as sp

import numsparse as ns
from numsparse import COO, CSR, Dense, Scalar, Sparse, sparse_kernel

i, j, k, g, p = ns.indices("i j k g p")
N = 300_000  # a plain float32 loop is off by 0.3% here


@sparse_kernel
def total(A: Sparse[i, j]) -> Scalar:
    return A


@sparse_kernel
def product(A: Sparse[i, j], X: Dense[j, k]) -> Dense[i, k]:
    return A * X


@sparse_kernel
def column_sums(A: Sparse[i, j]) -> Dense[j]:
    return A


@sparse_kernel
def sparse_product(A: Sparse[i, j], B: CSR[j, k]) -> CSR[i, k]:
    return A * B


@sparse_kernel
def sampled(S: CSR[i, j], U: Dense[i, k], V: Dense[j, k]) -> CSR[i, j]:
    return S * ns.sum(U * V, over=k)


@sparse_kernel
def dot(x: Dense[i], y: Dense[i]) -> Scalar:
    return x * y


@sparse_kernel
def merged(A: CSR[i, j], B: CSR[i, j]) -> Dense[i]:
    return A * B


@sparse_kernel
def by_group(x: Dense[i], label: Dense[i]) -> Sparse[g]:
    return ns.select(x, label == g)


@sparse_kernel
def to_dense(A: COO[i, j]) -> Dense[i, j]:
    return A


@sparse_kernel
def absolute(A: COO[i, j]) -> Dense[i, j]:
    return abs(A)


def tenths(*shape, dtype="f4"):
    return np.full(shape, 0.1, dtype)


def row(format="csr", dtype="f4"):
    return sp.csr_array(tenths(1, N, dtype=dtype)).asformat(format)


def ones(*shape):
    return np.ones(shape, "f4")


def repeated():
    return sp.coo_array((tenths(N), (np.zeros(N, "i4"),) * 2), shape=(1, 1))


CASES = {
    "a row": lambda: total(row()),
    "a complex row": lambda: total(row(dtype="c8")),
    "many rows": lambda: total(row("csc")),
    "a grid": lambda: total.with_options(grid={i: 20_000})(row().T.tocsr()),
    "lanes": lambda: product(row(), ones(N, 19)),
    "lanes in memory": lambda: product(row("csc"), ones(N, 19)),
    "rows in any order": lambda: product(row("coo"), ones(N, 19)),
    "rows in turn": lambda: product.with_options(loop_order=(i, j, k))(row(), ones(N, 19)),
    "complex columns": lambda: product(row(dtype="c8"), ones(N, 3)),
    "a scatter": lambda: column_sums(row().T.tocsr()),
    "a workspace": lambda: sparse_product(row(), sp.csr_array(ones(N, 2))),
    "a dense axis": lambda: sampled(sp.csr_array(ones(1, 1)), tenths(1, N), ones(1, N)),
    "a dot product": lambda: dot(tenths(N), ones(N)),
    "a merge": lambda: merged(row(), sp.csr_array(ones(1, N))),
    "sorted runs": lambda: by_group(tenths(N), np.full(N, 2**39), sizes={g: 2**40}).data,
    "duplicates": lambda: to_dense(repeated()),
    "duplicates, summed first": lambda: absolute(repeated()),
}


@pytest.mark.parametrize("case", CASES)
def test_a_long_sum_keeps_its_digits(case):
    result = CASES[case]()
    assert result.dtype in (np.float32, np.complex64)
    np.testing.assert_allclose(result.toarray() if sp.issparse(result) else result, N / 10, rtol=2e-6)


@pytest.mark.parametrize("length", [127, 128, 129, 256, 257])
def test_a_blocked_sum_loses_no_term_and_no_infinity(length):
    A, X = sp.csr_array(ones(100, length)), ones(length, 19)
    X[0, :3] = np.inf, np.nan, -np.inf
    np.testing.assert_array_equal(product(A, X), np.tile([np.inf, np.nan, -np.inf] + [length] * 16, (100, 1)))


def test_a_window_is_known_to_be_short_and_needs_no_wide_totals():
    @sparse_kernel
    def blur(I: CSR[i, j], F: Dense[p]) -> Dense[i, j]:
        return ns.pad(I)[i, j + p - 1] * F

    image = sp.random_array((900, 900), density=0.01, format="csr", dtype="f4", rng=0)
    assert "float64" not in blur.explain(image, ones(3)).source
