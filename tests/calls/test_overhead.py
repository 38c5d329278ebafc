"""A call runs its loops once, copies nothing that it can read in place, and refuses a non-array without reading it."""

import collections
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from support.unjitted import unjitted

import numsparse as ns
from numsparse import CSR, Dense, Scalar, Sparse, sparse_kernel
from numsparse.calls import size_estimates

i, j, k = ns.indices("i j k")
M = np.array([[1.0, 0, 2], [0, 0, 0], [5, 3, 4]])


@sparse_kernel
def spmv(A: Sparse[i, j], x: Dense[j]) -> Dense[i]:
    return A * x


@pytest.mark.parametrize("error", [ValueError, TypeError, KeyError, MemoryError, ZeroDivisionError])
@pytest.mark.parametrize("out", [None, np.zeros(3)])
def test_a_function_that_raises_is_launched_once(error, out):
    @ns.elementwise
    def picky(value):
        if value > 9:
            raise error("too large")
        return value

    @sparse_kernel
    def sums(A: CSR[i, j]) -> Dense[i]:
        return picky(A)

    with unjitted() as log:
        sums(sp.csr_array(M), out=out)
        with pytest.raises(error, match="too large"):
            sums(sp.csr_array(2 * M), out=out)
    assert len(log.launches) == 2


def test_a_gather_out_of_range_is_tested_once():
    @sparse_kernel
    def pick(x: Dense, places: Dense[i]) -> Dense[i]:
        return x[places[i]]

    with unjitted() as log:
        pick(M[0], np.array([0, 2]))
        log.launches.clear()
        with pytest.raises(IndexError, match="of length 3"):
            pick(M[0], np.array([0, 3]))
    assert len(log.launches) == 1


def test_a_plan_is_refused_for_sizes_that_contradict_its_facts(monkeypatch):
    @sparse_kernel
    def spmm(A: CSR[i, j], X: Dense[j, k]) -> Dense[i, k]:
        return A * X

    facts = size_estimates.facts
    monkeypatch.setattr(size_estimates, "facts", lambda rules, sizes: facts(rules, sizes | {"k": 2048}))
    monkeypatch.setattr(size_estimates, "is_small", lambda *_: False)
    with pytest.raises(AssertionError, match="k = 4097"):
        spmm(sp.eye_array(10, format="csr"), np.ones((10, 4097)))


def with_widths(matrix, first, second):
    if matrix.format == "coo":
        matrix.coords = matrix.coords[0].astype(first), matrix.coords[1].astype(second)
    else:
        matrix.indptr, matrix.indices = matrix.indptr.astype(first), matrix.indices.astype(second)
    return matrix


@pytest.mark.parametrize("widths", [("i8", "i4"), ("i4", "i8")])
@pytest.mark.parametrize("format", ["csr", "csc", "coo", "bsr"])
def test_index_arrays_of_two_widths_are_read_in_place(format, widths):
    A, x = with_widths(sp.csr_array(np.ones((400, 600))).asformat(format), *widths), np.ones(600)
    spmv(A, x)
    tracemalloc.start()
    result, (_, peak) = spmv(A, x), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (result == 600).all() and peak < 40_000


@pytest.mark.parametrize("widths", [("i8", "i4"), ("i4", "i8"), ("u4", "i4")])
@pytest.mark.parametrize("format", ["csr", "csc", "coo"])
def test_index_arrays_of_two_widths_give_results_of_one(format, widths):
    @sparse_kernel
    def several(A: Sparse) -> tuple[CSR[i, j], CSR[i, j], CSR[i, j], Scalar]:
        return 2 * A[i, j], A[i, j] + A[j, i], A[i, k] * A[k, j], A[i, j] * A[i, k] * A[k, j]

    A = with_widths(sp.csr_array(M).asformat(format), *widths)
    with unjitted():
        *results, total = several(A)
    results.append(ns.tensor(A, CSR).to_scipy())
    for result, expected in zip(results, (2 * M, M + M.T, M @ M, M), strict=True):
        assert (result.toarray() == expected).all() and result.indptr.dtype == result.indices.dtype == np.int64
    assert total == (M * (M @ M)).sum()


def test_odd_arguments_fare_the_same_after_an_ordinary_call():
    pandas = pytest.importorskip("pandas")
    A = sp.csr_array(M)
    expected = spmv(A, M[0])
    A.indices = pandas.Series(A.indices)
    assert (spmv(A, M[0]) == expected).all()
    with pytest.raises(MemoryError, match=r"spmv: .* are available"):
        spmv(sp.csr_array(M), np.broadcast_to(1, 2**45))  # integers are copied


class Rows:
    """A container whose items are containers like itself."""

    reads = 0

    def __len__(self):
        return 10**6

    def __getitem__(self, key):
        Rows.reads += 1
        return type(self)()


class Annotated(Rows):
    shape, X = (10**6, 3), M


@pytest.mark.parametrize(
    "value,message",
    [(Annotated(), "is .* Annotated.* pass A.X"), (Rows(), "is .* Rows"), ([Annotated()], "holds .* Annotated")],
)
def test_an_object_that_is_no_array_is_refused_unread(value, message):
    Rows.reads = 0
    with pytest.raises(TypeError, match=message):
        spmv(value, M[0])
    assert Rows.reads < 20


def test_any_sequence_of_numbers_is_still_an_array():
    class Numbers:
        def __len__(self):
            return 3

        def __getitem__(self, place):
            return (0, 1, 2)[place]

    for x in (Numbers(), range(3), collections.deque(range(3)), memoryview(np.arange(3))):
        assert spmv(sp.csr_array(M), x).tolist() == [4, 0, 11]


@pytest.mark.parametrize("format", ["csr", "csc", "coo"])
def test_a_first_small_call_runs_the_plan_made_at_decoration(format):
    @sparse_kernel
    def product(A: getattr(ns, format.upper())[i, j], x: Dense[j]) -> Dense[i]:
        return A * x

    assert product.variant_for(sp.eye_array(5, format=format), np.ones(5))[0] is product.representative
