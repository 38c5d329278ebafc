"""`ns.median` and `ns.quantile`, against NumPy's."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from support.checks import both
from support.unjitted import unjitted

import numsparse as ns
from numsparse import CSR, Dense, Scalar, Sparse, sparse_kernel
from numsparse.runtime.intrinsics.quantiles import quantile

i, j, k = ns.indices("i j k")
RNG = np.random.default_rng(0)
M = RNG.integers(-4, 6, (8, 30)) * (RNG.random((8, 30)) < np.linspace(0, 1, 8)[:, None])
A = sp.csr_array(M)


@pytest.fixture(autouse=True)
def in_python():
    with unjitted():
        yield


def gives(kernel, args, expected):
    for found in both(kernel, *args):
        np.testing.assert_allclose(found, expected, atol=1e-12)


@sparse_kernel
def quantiles(A: Sparse[i, j], q: float) -> tuple[Dense[i], Dense[j], Scalar]:
    return ns.quantile(A, q, over=j), ns.quantile(A, q, over=i), ns.quantile(A, q)


@pytest.mark.parametrize("q", [0.0, 0.1, 0.5, 0.93, 1.0])
def test_absent_points_are_zeros(q):
    for found in both(pickle.loads(pickle.dumps(quantiles)), A, q):
        for own, axis in zip(found, (1, 0, None), strict=True):
            np.testing.assert_allclose(own, np.quantile(M, q, axis), atol=1e-12)


def test_where_leaves_points_out_and_none_give_nan():
    @sparse_kernel
    def of_stored(A: CSR[i, j]) -> Dense[i]:
        return ns.median(A, over=j, where=ns.stored(A))

    @sparse_kernel
    def of_earlier(A: CSR[i, j]) -> Dense[i]:
        return ns.median(A, over=j, where=j < 3 * i)

    gives(of_stored, (A,), [np.nan, *(np.median(row[row != 0]) for row in M[1:])])
    gives(of_earlier, (A,), [np.nan, *(np.median(M[n, : 3 * n]) for n in range(1, 8))])


def test_absent_points_may_have_another_value_and_q_an_index():
    @sparse_kernel
    def deviations(A: CSR[i, j], q: Dense[k]) -> Dense[i, k]:
        return ns.quantile(abs(A - ns.mean(A, over=j)), q, over=j)

    gives(deviations, (A, [0.25, 0.5]), np.quantile(abs(M - M.mean(1)[:, None]), [0.25, 0.5], 1).T)


def test_a_huge_axis_costs_its_entries():
    @sparse_kernel
    def largest(A: CSR[i, j]) -> Dense[i]:
        return ns.quantile(A, 1, over=j)

    assert largest(sp.csr_array((A.data, A.indices, A.indptr), shape=(8, 2**60))).tolist() == M.max(1).tolist()


def test_nan_wins_and_infinities_are_values():
    rows = np.array([[1, np.nan, 0, 0], [1, 2, np.inf, np.inf], [-np.inf, 1, 3, np.inf]], np.float32)
    found, *_ = quantiles(rows, 0.5)
    np.testing.assert_array_equal(found, np.median(rows, axis=1), strict=True)


def test_bad_levels_and_values_are_refused():
    with pytest.raises(ValueError, match="between 0 and 1, but q is 50"):
        quantiles(A, 50.0)
    with pytest.raises(TypeError, match="real values"):
        quantiles(1j * A, 0.5)


@pytest.mark.parametrize("values", [np.arange(999.0), np.ones(999), np.arange(999.0) % 3, RNG.random(999)])
def test_selection(values):
    for q in (0.0, 0.3337, 1.0):
        expected = np.quantile([*values, *[0.5] * 100], q)
        assert quantile(values.copy(), 999, q, 1099.0, 0.5) == pytest.approx(expected)
