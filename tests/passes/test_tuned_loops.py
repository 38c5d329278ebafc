"""The tuning passes, in machine code and at sizes that switch them on, against SciPy and NumPy."""

import numpy as np
import pytest
import scipy.sparse as sp

import numsparse as ns
from numsparse import CSF, CSR, Dense, Scalar, sparse_kernel

i, j, k, r = ns.indices("i j k r")
RNG = np.random.default_rng(0)
A = sp.random_array((700, 600), density=0.06, format="csr", rng=0)


def source_of(kernel, *args):
    return kernel.variant_for(*args)[0].source.text


@sparse_kernel
def layer(A: CSR[i, j], X: Dense[j, k], bias: Dense[k]) -> Dense[i, k]:
    return np.maximum(ns.sum(A * X, over=j) + bias, 0)


@sparse_kernel
def sddmm(S: CSR[i, j], U: Dense[i, k], V: Dense[j, k]) -> CSR[i, j]:
    return S * ns.sum(U * V, over=k)


@pytest.mark.parametrize("width,dtype", [(3, "f8"), (32, "f8"), (75, "f8"), (97, "f8"), (21, "f4"), (130, "f4")])
def test_register_tiles_and_their_tails(width, dtype):
    S, U, V = A.astype(dtype), RNG.random((700, width), dtype), RNG.random((600, width), dtype) - 0.5
    assert "load_lanes" in source_of(layer, S, V, V[0]) and "load_lanes" in source_of(sddmm, S, U, V)
    tolerance = {"atol": 1e-4 if dtype == "f4" else 1e-12, "rtol": 0}
    np.testing.assert_allclose(layer(S, V, V[0]), np.maximum(S @ V + V[0], 0), **tolerance)
    np.testing.assert_allclose(sddmm(S, U, V).toarray(), S.toarray() * (U @ V.T), **tolerance)


def test_tiles_stay_in_registers_across_two_sparse_loops():
    @sparse_kernel
    def mttkrp(T: CSF[i, j, k], B: Dense[j, r], C: Dense[k, r]) -> Dense[i, r]:
        return T * B * C

    T, B, C = sp.random_array((60, 50, 40), density=0.05, rng=0), RNG.random((50, 10)), RNG.random((40, 10))
    assert "acc = splat(0.0, 10)" in source_of(mttkrp, ns.tensor(T, CSF), B, C)
    np.testing.assert_allclose(mttkrp(ns.tensor(T, CSF), B, C), np.einsum("ijk,jr,kr->ir", T.toarray(), B, C))


def test_unroll_and_jam():
    @sparse_kernel
    def spmv(A: CSR[i, j], x: Dense[j]) -> Dense[i]:
        return A * ns.pad(x)[j]  # a read that has no form in lanes

    @sparse_kernel(loop_order=(i, j, k))
    def spmm(A: CSR[i, j], X: Dense[j, k]) -> Dense[i, k]:
        return A * X

    X = RNG.random((600, 9))
    thin = sp.random_array(A.shape, density=0.004, format="csr", rng=0)
    for kernel, matrix, operand in ((spmv, A, X[:, 0].copy()), (spmv, thin, X[:, 0].copy()), (spmm, A, X)):
        operand[5] = np.inf
        assert "4 at a time" in source_of(kernel, matrix, operand)
        np.testing.assert_allclose(kernel(matrix, operand), matrix @ operand)


def test_branch_free_merges_keep_nan_out_of_absent_places():
    @sparse_kernel
    def both(A: CSR[i, j], B: CSR[i, j]) -> tuple[CSR[i, j], CSR[i, j], Scalar]:
        return A - B, A * B, A * B

    B = sp.random_array(A.shape, density=0.06, format="csr", rng=1)
    poisoned = B.copy()
    poisoned.data[A.toarray()[B.nonzero()] == 0] = np.nan
    difference, product, total = both(A, poisoned)
    np.testing.assert_array_equal(difference.toarray(), A.toarray() - poisoned.toarray())
    np.testing.assert_array_equal(product.toarray(), A.toarray() * B.toarray())
    np.testing.assert_allclose(total, (A * B).sum())


@pytest.mark.parametrize("width", [600, 262_000, 2**33])
def test_workspaces_come_out_sorted(width):
    @sparse_kernel
    def matmul(A: CSR[i, k], B: CSR[k, j]) -> CSR[i, j]:
        return A * B

    columns = np.sort(RNG.choice(width, 600, replace=False))
    narrow = sp.vstack([A[:599, :], sp.csr_array(np.ones((1, 600)))], format="csr")
    narrow.data[:] = 1
    left = sp.vstack([narrow, sp.eye_array(600, format="csr") * 2], format="csr")
    wide = sp.csr_array((narrow.data, columns[narrow.indices], narrow.indptr), shape=(600, width))
    assert ("hash_slot" in source_of(matmul, left, wide)) == (width > 262_000)
    found, expected = matmul(left, wide), (left @ narrow).sorted_indices()
    np.testing.assert_array_equal(found.indices, columns[expected.indices])
    np.testing.assert_array_equal(found.data, expected.data)


def test_galloping_finds_a_short_vector_in_a_long_one():
    @sparse_kernel
    def dot(u: ns.SparseVector[i], v: ns.SparseVector[i]) -> Scalar:
        return u * v

    long, short = RNG.random(10**6) * (RNG.random(10**6) < 0.5), RNG.random(10**6) * (RNG.random(10**6) < 1e-4)
    u, v = sp.coo_array(short), sp.coo_array(long)
    assert "continue" in source_of(dot, u, v)
    np.testing.assert_allclose(dot(u, v), short @ long)


def test_functions_of_whole_vectors_keep_nan():
    @sparse_kernel
    def shaped(A: CSR[i, j], X: Dense[j, k], low: Dense[i, k]) -> Dense[i, k]:
        total = ns.sum(A * X, over=j)
        return np.minimum(np.maximum(low, np.sqrt(abs(total))), np.square(total))

    X, low = RNG.random((600, 7)) - 0.5, RNG.random((700, 7))
    X[3, 2] = low[5, 1] = np.nan
    assert "each(maximum" in source_of(shaped, A, X, low)
    np.testing.assert_allclose(shaped(A, X, low), np.minimum(np.maximum(low, np.sqrt(abs(A @ X))), (A @ X) ** 2))


def test_rows_that_nothing_tells_apart_run_as_one_loop():
    @sparse_kernel
    def summary(A: CSR[i, j], x: Dense[i]) -> tuple[CSR[i, j], Scalar, Dense[j], Scalar]:
        return np.sqrt(A), A**2, A, A * x

    gappy, x = sp.vstack([A[:300], sp.csr_array((90, 600)), A[300:]], format="csr"), RNG.random(790)
    assert source_of(summary, gappy, x).count("all fibres as one") == 3
    roots, *sums = summary(gappy, x)
    assert (roots != gappy.sqrt()).nnz == 0
    for found, expected in zip(sums, (gappy.power(2).sum(), gappy.sum(0), (x @ gappy).sum()), strict=True):
        np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_branch_free_extremes_keep_nan_on_either_side(dtype):
    @sparse_kernel
    def extremes(x: Dense[i], y: Dense[j]) -> tuple[ns.COO[i, j], ns.COO[i, j]]:
        return ns.select(np.maximum(x, y), i >= 0), ns.select(np.minimum(x, y), i >= 0)

    x = np.array([-np.inf, -1, 0, 2, np.inf, np.nan], dtype)
    for found, function in zip(extremes(x, x), (np.maximum, np.minimum), strict=True):
        np.testing.assert_array_equal(found.toarray(), function.outer(x, x), strict=True)
