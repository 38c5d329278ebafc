"""`foreach` over any format."""

import numba
import numpy as np
import pytest
from support.operands import MATRICES, P

import numsparse as ns


@numba.njit
def note(row, column, value, seen, count):
    seen[row, column] += value
    count[0] += 1


@pytest.mark.parametrize(
    ("tensor", "array", "visits"),
    [
        (MATRICES["duplicates"](), P, 6),
        (MATRICES["blocks"](), P, 6),
        (ns.tensor(P, ns.DCSC)[::-1, 1:], P[::-1, 1:], 4),
        (P.T, P.T, 16),
    ],
    ids=["duplicates", "blocks", "view", "dense"],
)
def test_each_stored_entry_is_visited_once(tensor, array, visits):
    seen, count = np.zeros(array.shape), np.zeros(1)
    ns.foreach(note, tensor, seen, count)
    np.testing.assert_array_equal(seen, array)
    assert count == visits


@pytest.mark.parametrize("rank", [0, 3])
def test_coordinates_are_int64_at_any_rank(rank):
    def widths(*entry):
        entry[-1][:] = np.array(entry[:-2] + (np.int8(0),)).itemsize, entry[-2]

    found = np.zeros(2)
    ns.foreach(widths, ns.tensor(np.full((1,) * rank, 7, np.int8), ns.COO if rank else None), found)
    assert found.tolist() == [8 if rank else 1, 7]


def test_mistakes_are_named():
    with pytest.raises(ns.KernelError, match=r"note for 2 coordinates.*0 more arguments"):
        ns.foreach(note, P)
    for function in (P, print):
        with pytest.raises(TypeError, match="function first"):
            ns.foreach(function, P)
