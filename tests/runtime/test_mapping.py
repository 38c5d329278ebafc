"""Each iteration runs once, on the processor that the formula gives."""

import numpy as np
import pytest
import scipy.sparse as sp
from support.unjitted import unjitted

import numsparse as ns
from numsparse import CSC, CSR, Dense, sparse_kernel

i, j, k = ns.indices("i j k")
X = np.arange(1.0, 1 + 13 * 7).reshape(13, 7)


@sparse_kernel
def double(X: Dense[i, j]) -> Dense[i, j]:
    return 2 * X


def processors(workers=2, **options):
    """Which chunk wrote each element of the result."""
    with unjitted(workers) as log:
        log.stores = []
        np.testing.assert_array_equal(double.with_options(loop_order=(i, j), **options)(X), 2 * X)
    assert sorted(position for _, position, _ in log.stores) == list(range(X.size))
    return np.array([chunk for _, _, chunk in sorted(log.stores)]).reshape(X.shape)


ROW, COLUMN = np.indices(X.shape)


@pytest.mark.parametrize(
    "options,expected",
    [
        ({"grid": {i: 3}}, ROW % 3),
        ({"grid": {i: (2, 3)}}, ROW % 6),
        ({"grid": {j: 2}, "tile": {j: 3}}, COLUMN // 3 % 2),
        ({"grid": {i: (2, 2), j: 3}, "tile": {i: 2}}, ROW // 2 % 4 * 3 + COLUMN % 3),
        ({"grid": {i: 2, j: 2}, "tile": {i: 4, j: 3}}, ROW // 4 % 2 * 2 + COLUMN // 3 % 2),
        ({"grid": {i: 40}}, ROW),
        ({"partition": "cyclic"}, ROW % 2),
        ({"partition": "cyclic", "tile": {i: 5}}, ROW // 5 % 2),
        ({"partition": "block"}, ROW >= 6),
        ({"partition": "block", "tile": {j: 2}}, ROW >= 6),
    ],
)
def test_iterations_go_where_the_formula_says(options, expected):
    np.testing.assert_array_equal(processors(**options), expected)


def test_balanced_chunks_follow_the_entries():
    @sparse_kernel
    def sums(A: CSR[i, j]) -> Dense[i]:
        return A

    lopsided = sp.csr_array(np.vstack([np.ones((4, 100)), np.zeros((36, 100))]))
    with unjitted(2) as log:
        sums(lopsided)
    assert log.launches[0][1][-2] in (2, 3)


@pytest.mark.parametrize("parallel", ["any-storage-outer-loop", "dense-any-loop"])
def test_a_threaded_scatter_gives_the_same_bits_each_time(parallel):
    @sparse_kernel(parallel=parallel)
    def spmv(A: CSC[i, j], x: Dense[j]) -> Dense[i]:
        return A * x

    A, x = sp.random_array((300, 40000), density=0.02, format="csc", rng=0), np.random.default_rng(0).random(40000)
    first = spmv(A, x)
    np.testing.assert_allclose(first, A @ x)
    assert all(np.array_equal(first, spmv(A, x)) for _ in range(20))
