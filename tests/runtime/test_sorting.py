"""Counting sorts and strided copies, against NumPy and SciPy."""

import numpy as np
import pytest
import scipy.sparse as sp
from support.unjitted import unjitted

import numsparse as ns
from numsparse.runtime import counting, strided

RNG = np.random.default_rng(0)
ORDERS = {
    "random": lambda rows, columns: np.arange(len(rows)),
    "sorted": lambda rows, columns: np.lexsort((columns, rows)),
    "by column": lambda rows, columns: np.argsort(columns, kind="stable"),
    "by row": lambda rows, columns: np.argsort(rows, kind="stable"),
}


def listed(shape, count, order="random", dtype=float):
    rows, columns = ((size * RNG.random(count) ** 3).astype(np.int32) for size in shape)
    at = ORDERS[order](rows, columns)
    return sp.coo_array((RNG.integers(0, 3, count).astype(dtype), (rows[at], columns[at])), shape=shape)


def same_arrays(found, expected):
    expected.sum_duplicates()
    names = ("indptr", "indices", "data")
    return found.dtype == expected.dtype and all(np.array_equal(getattr(found, n), getattr(expected, n)) for n in names)


@pytest.mark.parametrize("workers", [None, 3])
@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(("shape", "count"), [((30, 20), 500), ((300, 2**30), 90), ((5, 7), 0), ((1, 1), 9)])
def test_a_list_in_any_order_becomes_sorted_rows(shape, count, order, workers, monkeypatch):
    monkeypatch.setattr(counting, "_ROWS_BLOCK", 7)
    A = listed(shape, count, order)
    with unjitted(workers):
        assert same_arrays(ns.tensor(A, ns.CSR).to_scipy(), A.tocsr())
        assert same_arrays(ns.tensor(A, ns.COO).to_scipy().tocsr(), A.tocsr())


@pytest.mark.parametrize("workers", [None, 2, 3])
@pytest.mark.parametrize("block", [1, 5, 2048])
def test_a_lone_duplicate_is_found_wherever_blocks_and_chunks_end(block, workers, monkeypatch):
    monkeypatch.setattr(counting, "_ROWS_BLOCK", block)
    pos = np.array([0, 0, 6, 6, 6, 12, 18, 24, 24], np.int32)
    for place in [place for place in range(24) if place % 6]:
        crd = np.tile(np.arange(6, dtype=np.int32), 4)
        crd[place] -= 1
        A = sp.csr_array((np.arange(24.0), crd, pos), shape=(8, 6))
        with unjitted(workers):
            assert same_arrays(ns.tensor(A, ns.CSC).to_scipy(), A.tocsc())


@pytest.mark.parametrize("dtype", [bool, np.int8, np.complex64])
def test_duplicates_add_in_their_own_dtype(dtype):
    A = listed((2, 2), 2000, "sorted", dtype)
    assert same_arrays(ns.tensor(A, ns.CSR).to_scipy(), A.tocsr())


def test_adding_duplicates_keeps_a_negative_zero_and_the_precision_of_a_long_sum():
    values = np.array([-0.0, 1, *[2**-25] * 1024], np.float32)
    A = sp.coo_array((values, (np.zeros(1026, np.int32), np.minimum(np.arange(1026, dtype=np.int32), 1))))
    first, second = ns.tensor(A, ns.CSR).to_scipy().data
    assert np.signbit(first) and second == 1 + 2**-15


@pytest.mark.parametrize("bad", [-1, 2**30])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("width", [20, 2**30])
def test_a_coordinate_out_of_range_is_named(width, order, axis, bad):
    A, place = listed((30, width), 50, order), 0 if bad < 0 else 49  # where it leaves the order as it is
    A.coords[axis][place] = bad
    with pytest.raises(ns.FormatError, match=rf"coords\[{axis}\]\[{place}\] is {bad}"):
        ns.tensor(A, ns.CSR)


VIEWS = [np.s_[:, :, 0], np.s_[::-1, 2, ::-2], np.s_[:, :, 1:3], np.s_[::2], np.s_[1, :, :], np.s_[:, ::2, ::2]]


@pytest.mark.parametrize("workers", [None, 3])
@pytest.mark.parametrize("dtype", [float, np.complex128])
def test_a_strided_copy_is_numpys(dtype, workers, monkeypatch):
    monkeypatch.setattr(strided, "_FEWEST_BLOCKED", 1)
    whole = RNG.random((70, 35, 5)).astype(dtype)
    views = [whole, *(whole[cut] for cut in VIEWS), np.broadcast_to(whole[:, 0, 0], (3, 70)), whole.transpose(2, 0, 1)]
    with unjitted(workers):
        for view in (*views, *(view.T for view in views)):
            copy = strided.flat_copy(view)
            assert np.array_equal(copy, view.ravel()) and not np.may_share_memory(copy, whole)
