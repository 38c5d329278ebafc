"""What each format takes and gives back."""

import numba
import numpy as np
import pytest
import scipy.sparse as sp
from support.checks import P, Q, X, both, coo, csr, dense, gives, i, j, k, over_matrices, with_stored_zero
from support.unjitted import unjitted

import numsparse as ns
from numsparse import BSR, COO, CSC, CSF, CSR, DCSC, DCSR, Dense, Sparse, SparseVector, sparse_kernel

CUBE = np.stack([P, Q])
BY_COLUMNS = ns.Format("compressed", "dense", order=(1, 0))


def doubling(format, rank=2):
    axes = (i, j, k)[:rank]

    @sparse_kernel
    def double(A: format[axes]) -> format[axes]:
        return 2 * A

    return double


@pytest.mark.parametrize(
    ("format", "data", "kind"),
    [
        (Dense, CUBE, np.ndarray),
        (CSR, P, sp.csr_array),
        (CSC, P, sp.csc_array),
        (COO, P, sp.coo_array),
        (COO, CUBE, sp.coo_array),
        (SparseVector, P[0], sp.coo_array),
        (BSR(3, 2), P, sp.bsr_array),
        (DCSR, P, ns.Tensor),
        (DCSC, P, ns.Tensor),
        (CSF, CUBE, ns.Tensor),
        (BY_COLUMNS, P, ns.Tensor),
        (ns.Format("dense", "loose_compressed"), P, ns.Tensor),
        (ns.Format("dense", "compressed(nonordered)"), P, ns.Tensor),
        (ns.Format("compressed(nonunique)", "singleton"), P, ns.Tensor),
        (Sparse, P, sp.csr_array),
        (Sparse, CUBE, sp.coo_array),
        (Sparse, P[0], sp.coo_array),
    ],
    ids=lambda value: getattr(value, "__name__", None) or str(getattr(value, "ndim", value)),
)
def test_the_type_of_a_result(format, data, kind):
    for result in both(doubling(format, data.ndim), ns.tensor(data, format)):
        assert type(result) is kind and np.array_equal(dense(result), 2 * data)


def test_a_bare_bsr_takes_the_blocks_of_its_argument():
    for result in both(doubling(BSR), sp.bsr_array(P, blocksize=(1, 2))):
        assert result.blocksize == (1, 2) and np.array_equal(result.toarray(), 2 * P)


@pytest.mark.parametrize("name", ["csr", "csc", "coo", "bsr", "dia", "lil", "dok"])
def test_sparse_takes_every_scipy_format_without_a_warning(name):
    gives(doubling(Sparse), [csr(P).asformat(name)], 2 * P)


def test_another_format_is_converted_with_one_warning():
    with unjitted(), pytest.warns(ns.EfficiencyWarning) as caught:
        result = doubling(CSR)(sp.csc_array(P))
    assert np.array_equal(result.toarray(), 2 * P)
    assert len(caught) == 1 and caught[0].filename == __file__
    assert all(word in str(caught[0].message).lower() for word in ("csr", "csc", "sparse"))


def test_matrices_come_back_only_if_all_scipy_arguments_are_matrices():
    add = over_matrices(lambda A, B: A + B)
    assert {type(result) for result in both(add, sp.csr_matrix(P), sp.csr_matrix(Q))} == {sp.csr_matrix}
    assert {type(result) for result in both(add, sp.csr_matrix(P), ns.tensor(Q, CSR))} == {sp.csr_matrix}
    assert {type(result) for result in both(add, sp.csr_matrix(P), csr(Q))} == {sp.csr_array}


@pytest.mark.parametrize("vector", [X.tolist(), X[None].view(np.matrix), X[:, None].view(np.matrix)], ids=range(3))
def test_lists_and_thin_matrices_serve_as_vectors(vector):
    gives(doubling(Dense, 1), [vector], 2 * X)


def test_duplicates_are_summed_first_and_the_result_is_canonical_and_its_own():
    A = csr(([3.0, 1, -4], [2, 0, 2], [0, 3]), shape=(1, 3))
    for result in both(over_matrices(lambda A: abs(A)), A):
        assert (result.indices.tolist(), result.data.tolist()) == ([0, 2], [1, 1]) and result.has_canonical_format
    assert (A.indices.tolist(), A.data.tolist()) == ([2, 0, 2], [3, 1, -4])
    clean = csr(P)
    for result in both(over_matrices(lambda A: A), clean):
        assert not any(np.shares_memory(getattr(result, name), getattr(clean, name)) for name in ("data", "indices"))


def test_a_tensor_owns_its_data_and_drops_only_the_zeros_of_dense_arrays():
    A = with_stored_zero()
    T = ns.tensor(A, DCSC)
    A.data[:] = 9
    assert (T.shape, T.nnz, T.dtype, T.format) == ((3, 4), 5, np.float64, DCSC)
    assert np.array_equal(T.toarray(), P) and T.to_scipy().nnz == 5
    assert ns.tensor(P, DCSC).nnz == ns.tensor(P).nnz == 4


@pytest.mark.parametrize("format", [CSR, CSC, COO, DCSR, BY_COLUMNS, BSR(3, 2), Dense], ids=str)
def test_a_view_copies_nothing_and_goes_where_its_tensor_goes(format):
    T = ns.tensor(P + Q, format)
    assert np.shares_memory(T[::2, 1:].packed.values, T.packed.values)
    gives(doubling(Dense if format is Dense else Sparse), [T[::2, 1:]], 2 * (P + Q)[::2, 1:])


@pytest.mark.parametrize("format", [BSR(3, 2), BY_COLUMNS], ids=str)
def test_fill_is_not_stored(format):
    @sparse_kernel
    def scaled(A: format[i, j], factor: float) -> tuple[Dense[i], Dense[i, j]]:
        return ns.stored(A), A * factor

    gives(scaled, [ns.tensor(P, format), np.nan], ([2, 0, 2], np.where(P != 0, np.nan, 0)))
    assert ns.tensor(ns.tensor(P, format), CSR).nnz == 4


def test_foreach_visits_each_stored_entry_with_its_coordinates():
    @numba.njit
    def visit(plane, row, column, value, seen):
        seen[plane, row, column] += value + 100

    seen = np.zeros(CUBE.shape)
    ns.foreach(visit, coo(CUBE), seen)
    assert np.array_equal(seen, np.where(CUBE != 0, CUBE + 100, 0))
