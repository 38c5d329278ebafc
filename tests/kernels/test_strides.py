"""Sizes and scalar arguments as coefficients in subscripts."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from support.checks import both, dense
from support.forcing import forced
from support.unjitted import unjitted

import numsparse as ns
from numsparse import CSR, Dense, Sparse, sparse_kernel

i, j, k, m = ns.indices("i j k m")
RNG = np.random.default_rng(0)
M = RNG.integers(1, 9, (6, 6)) * (RNG.random((6, 6)) < 0.5) * 1.0
A, X = sp.csr_array(M), np.arange(1.0, 11)


@pytest.fixture(autouse=True)
def in_python():
    with unjitted():
        yield


def gives(kernel, args, expected, **keywords):
    for found in both(kernel, *args, **keywords):
        np.testing.assert_array_equal(dense(found), expected)


def test_one_source_serves_every_kronecker_product_without_sorting():
    @sparse_kernel
    def kron(A: CSR[i, j], B: CSR[k, m]) -> CSR[ns.size(k) * i + k, ns.size(m) * j + m]:
        return A * B

    kron, source = pickle.loads(pickle.dumps(kron)), kron.source
    for rows, columns in [(2, 3), (1, 1), (4, 1)]:
        gives(kron, (A[:3], A[:rows, :columns]), np.kron(M[:3], M[:rows, :columns]))
        assert kron.source == source
    assert "sort" not in source
    assert kron(A, A[:0]).shape == (0, 36)


def test_a_partial_trace_and_a_reshape():
    @sparse_kernel
    def partial_trace(rho: CSR) -> CSR[i, j]:
        return rho[ns.size(k) * i + k, ns.size(k) * j + k]

    @sparse_kernel
    def reshape(A: CSR[i, j]) -> CSR[k, m]:
        return ns.select(A, ns.size(m) * k + m == ns.size(j) * i + j)

    for width in (2, 3):
        gives(partial_trace, (A,), np.einsum("ikjk->ij", M.reshape(-1, width, 6 // width, width)), sizes={k: width})
        gives(reshape, (A,), M.reshape(-1, 6 * width), sizes={k: 6 // width, m: 6 * width})
    with pytest.raises(ns.ShapeError, match="goes past"):
        reshape(A, sizes={k: 2**32, m: 2**34})


@pytest.mark.parametrize("vector", [X, sp.coo_array(X)], ids=["dense", "sparse"])
def test_a_scalar_coefficient_of_any_sign(vector):
    @sparse_kernel
    def every(x: Sparse, step: int, first: int) -> Dense[i]:
        return x[step * i + first]

    gives(every, (vector, 3, 1), X[1::3])
    gives(every, (vector, -2, 8), X[8::-2])
    gives(every, (vector, 0, 4), [5, 5], sizes={i: 2})
    for error in (ns.ShapeError, IndexError):
        with pytest.raises(error, match="reads 12 on axis 0 of x"):
            every(vector, 4, 0, sizes={i: 4})


def test_a_scalar_coefficient_on_a_result():
    @sparse_kernel
    def spread(x: Dense[i], step: int) -> "Dense[(step + 1) * i]":  # noqa: F821
        return x

    gives(spread, (X[:3], 1), [1, 0, 2, 0, 3])
    gives(spread, (X[:3], -1), [6])


def test_a_condition_may_keep_a_subscript_in_range():
    @sparse_kernel
    def guarded(x: Dense, step: int, end: int) -> Dense[i]:
        return ns.where(step * i < end, x[step * i], -1)

    gives(guarded, (X, 4, 10), [1, 5, 9, -1], sizes={i: 4})
    with pytest.raises(IndexError, match="out of range"):
        guarded(X, 4, 13, sizes={i: 4})


def test_a_coefficient_may_be_a_bool_or_come_from_data():
    @sparse_kernel
    def inner(x: Dense, y: Dense[i], step: int) -> Dense[i]:
        return x[step * i] * y

    @sparse_kernel
    def outer(x: Dense, y: Dense, steps: Dense, on: bool) -> Dense[i]:
        return inner(x, y, steps[0])[i] + x[on * i]

    gives(outer, (X, np.ones(3), np.array([2]), True), X[:6:2] + X[:3])


def test_a_strided_read_is_the_last_thing_to_give_a_size():
    @sparse_kernel
    def padded(x: Dense, y: Dense, step: int) -> Dense[i]:
        return x[step * i] + ns.pad(y)[i]

    @sparse_kernel
    def alone(x: Dense, step: int) -> Dense[i]:
        return x[step * i]

    gives(padded, (X, np.zeros(3), 2), [1, 3, 5])
    assert alone(X, 2, out=np.empty(2)).tolist() == [1, 3]


def test_a_comparison_bounds_a_loop_unless_it_may_wrap_around():
    @sparse_kernel
    def kept(x: Dense[i], step: int) -> Dense[i]:
        return ns.select(x, i * step < 5)

    gives(kept, (X, 2), X * (np.arange(10) < 3))
    assert "i_to" in kept.source
    assert "i_to" not in str(kept.explain(X, 2**62))


def test_a_matrix_as_one_long_vector_needs_no_workspace():
    @sparse_kernel
    def by_columns(A: CSR[i, j]) -> ns.SparseVector[ns.size(i) * j + i]:
        return A

    with forced({"measured": True, "estimates": {"sizes": [1e5], "fibres": [3], "untied": False}}), unjitted(workers=2):
        gives(by_columns, (A[:4],), M[:4].ravel("F"))
    assert "workspace" not in str(by_columns.explain(sp.eye_array(9999, format="csr")))
