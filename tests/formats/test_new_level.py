"""A new level is one class: nothing else needs to know its name, or those of its arrays."""

import pickle

import numba
import numpy as np
import pytest
from support.checks import P, Q, both, dense, i, j, k

import numsparse as ns
from numsparse import CSR, Dense, sparse_kernel
from numsparse.formats.level import LEVELS, Level, Packing


@pytest.fixture(scope="module", autouse=True)
def counted_level():
    class CountedLevel(Level):
        """Under parent `p` lie the `counts[p]` coordinates in `labels` from `firsts[p]` on."""

        kind = "counted"
        arrays = ("firsts", "counts", "labels")

        def positions(self, arrays, start, stop):
            return arrays["firsts"][start], arrays["firsts"][start] + arrays["counts"][start]

        def pack(self, parents, count, columns, size, index_type):
            nodes, positions = np.unique(np.stack([parents, *columns]), axis=1, return_inverse=True)
            counts = np.bincount(nodes[0], minlength=count)
            arrays = np.cumsum(counts) - counts, counts, nodes[1]
            return Packing(tuple(array.astype(index_type) for array in arrays), positions.ravel(), nodes.shape[1])

        def spans(self, arrays, parents, size):
            firsts, counts, _ = arrays
            return firsts[parents], firsts[parents] + counts[parents]

    yield
    del LEVELS["counted"]


@pytest.fixture(params=[("dense", "counted"), ("counted", "counted"), ("counted", "compressed")], ids="-".join)
def format(request):
    return ns.Format(*request.param)


def test_it_is_packed_converted_viewed_and_pickled(format):
    held = ns.tensor(P, format)
    assert held.nnz == np.count_nonzero(P)
    for found in (held, ns.tensor(held, CSR), pickle.loads(pickle.dumps(held))):
        np.testing.assert_array_equal(found.toarray(), P)
    np.testing.assert_array_equal(held[1:, ::2].toarray(), P[1:, ::2])


def test_kernels_walk_merge_and_write_it(format):
    @sparse_kernel
    def combine(A: format[i, j], B: CSR[i, j]) -> format[i, j]:
        return A * B + A

    assert "A_counts" in combine.source
    for result in both(combine, ns.tensor(P, format), ns.tensor(Q, CSR)):
        assert result.format == format
        np.testing.assert_allclose(dense(result), P * Q + P)
    assert "counted" in str(combine.explain(ns.tensor(P, format), ns.tensor(Q, CSR)))


def test_kernels_search_and_transpose_it(format):
    @sparse_kernel
    def gram(A: format[i, j], B: format[k, j]) -> CSR[i, k]:
        return A * B

    for result in both(gram, ns.tensor(P, format), ns.tensor(Q, format)[::-1]):
        np.testing.assert_allclose(dense(result), P @ Q[::-1].T)


def test_compiled_callers_take_it():
    format = ns.Format("dense", "counted")

    @sparse_kernel
    def row_sums(A: format[i, j]) -> Dense[i]:
        return A

    np.testing.assert_allclose(numba.njit(lambda A: row_sums(A))(ns.tensor(P, format)), P.sum(axis=1))
