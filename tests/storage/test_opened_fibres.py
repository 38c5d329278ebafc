"""A call that opens a few fibres of a matrix checks those, and reads nothing of the others."""

import numpy as np
import pytest
import scipy.sparse as sp
from support.guard_pages import guarded
from support.unjitted import unjitted

import numsparse as ns
from numsparse import CSC, CSR, Dense, SparseVector, sparse_kernel

i, j = ns.indices("i j")
SIDE, PICKED = 2000, np.array([7, 1999, 3, 7])


@sparse_kernel
def take(A: CSR, rows: Dense[i]) -> CSR[i, j]:
    return A[rows[i], j]


@sparse_kernel
def doubled(A: CSR, rows: Dense[i]) -> CSR[i, j]:
    return 2 * A[rows[i], j]


@sparse_kernel
def row_peaks(A: CSR, rows: Dense[i]) -> Dense[i]:
    return ns.max(A[rows[i], j], over=j)


@sparse_kernel
def entries(A: CSR, rows: Dense[i], columns: Dense[i]) -> Dense[i]:
    return A[rows[i], columns[i]]


@sparse_kernel
def times_sparse(C: CSC[i, j], v: SparseVector[j]) -> Dense[i]:
    return C * v


@sparse_kernel
def inner_part(A: CSR) -> CSR[i, j]:
    return A[2 * i + 1, j + 2]


def picking(A):
    return times_sparse(A.T, sp.coo_array(([1.0, 1, 1], ([3, 7, 1999],)), (SIDE,)))


CALLS = {
    "rows": (lambda A: take(A, PICKED).toarray(), lambda M: M[PICKED]),
    "mapped rows": (lambda A: doubled(A, PICKED).toarray(), lambda M: 2 * M[PICKED]),
    "reduced rows": (lambda A: row_peaks(A, PICKED), lambda M: M[PICKED].max(1)),
    "points": (lambda A: entries(A, PICKED, PICKED), lambda M: M[PICKED, PICKED]),
    "sparse vector": (picking, lambda M: M[[3, 7, 1999]].sum(0)),
}


def band():
    return sp.diags_array([1.0, 2.0, 3.0], offsets=(-1, 0, 1), shape=(SIDE, SIDE), format="csr")


@pytest.mark.parametrize("name", CALLS)
def test_only_the_rows_that_are_read_are_checked(name):
    (call, expected), A = CALLS[name], band()
    wanted = expected(A.toarray())
    A.indices[A.indptr[500]] = -1
    with unjitted() as log:
        assert (call(A) == wanted).all()
    assert log.reads < 300


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize(
    ("array", "place", "value"), [("indices", 21, SIDE), ("indices", 20, -1), ("indptr", 8, 2**30)]
)
def test_corruption_in_a_row_that_is_read_is_named(name, array, place, value):
    A = band()
    getattr(A, array)[place] = value
    with unjitted(), pytest.raises(ns.FormatError, match=array):
        CALLS[name][0](A)


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("row", [[8, 7, 6], [7, 7, 8], [6, 6, 7]])
def test_an_untidy_row_that_is_read_counts_as_its_sum(name, row):
    (call, expected), A = CALLS[name], band()
    A.indices[20:23] = row
    with unjitted():
        assert (call(A) == expected(A.toarray())).all()


def test_a_hub_that_is_met_again_and_again_is_searched():
    A = sp.csr_array(sp.vstack([np.ones((1, SIDE)), sp.csr_array((20 * SIDE, SIDE))]))
    with unjitted() as log:
        assert entries(A, np.zeros(SIDE, int), np.arange(SIDE)).sum() == SIDE
    assert log.reads < 50 * SIDE


@pytest.mark.parametrize(("dtype", "index_type"), [("f8", "i4"), ("c16", "i8"), ("i1", "i4")])
def test_compiled_tiles_on_rows_of_each_length(dtype, index_type):
    """The last row ends at an inaccessible page."""
    M = np.zeros((600, 600), dtype)
    M[-40:] = np.tril(np.arange(1, 601) % 9 + 1)[:40][np.r_[20:40, :20]]
    A, rows = sp.csr_array(M), np.r_[599:550:-1, 599]
    A.indptr, A.indices, A.data = A.indptr.astype(index_type), guarded(A.indices.astype(index_type)), guarded(A.data)
    assert (take(A, rows).toarray() == M[rows]).all()
    if dtype == "f8":
        assert (inner_part(A).toarray() == M[1::2, 2:]).all()
        for column in (0, 7, 8, 19, 39, 599):
            assert (entries(A, rows, np.full(len(rows), column)) == M[rows, column]).all()
    for place in range(-20, 0):
        for value in (600, -1):
            old, A.indices[place] = A.indices[place], value
            with pytest.raises(ns.FormatError):
                take(A, rows)
            A.indices[place] = old
        A.indices[place], old = A.indices[max(place - 1, -20)], A.indices[place]
        assert take(A, rows[:1]).has_canonical_format and (np.diff(take(A, rows).indices[:19]) > 0).all()
        A.indices[place] = old
